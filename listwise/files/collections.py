"""Reads the parts of a test collection, in TREC's and BEIR's formats."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

from listwise.errors import UsageError, checking
from listwise.files.requests import json_records
from listwise.storage import FilePath, lines, name_of
from listwise.types.request import Candidate, Query

T = TypeVar("T")

Qrels = dict[str, dict[str, int]]
Run = dict[str, dict[str, float]]
"""For each query, its documents' scores, best first."""

_ID_KEYS = ("_id", "id", "docid", "doc_id", "qid", "query_id")
_TEXT_KEYS = ("text", "contents", "query")
_ID_HEADINGS = {*_ID_KEYS, "query-id", "pid", "topic"}
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


class Topic(NamedTuple):
    query: Query
    tags: dict[str, str]


def read_corpus(path: FilePath, wanted: Container[str] | None = None) -> dict[str, Candidate]:
    """Documents by ID. Only the `wanted` are kept, so a corpus need not fit in memory."""
    corpus: dict[str, Candidate] = {}
    for place, doc_id, text, rest in _texts(path):
        if wanted is None or doc_id in wanted:
            known = {key: rest.pop(key) for key in rest.keys() & Candidate.model_fields.keys()}
            if isinstance(metadata := known.pop("metadata", None) or {}, dict):
                metadata = rest | metadata
            with checking(place):
                document = Candidate(**known | {"id": doc_id, "text": text, "metadata": metadata})
            _add(corpus, doc_id, document, place, "text")
    return corpus


def read_queries(path: FilePath) -> dict[str, Topic]:
    """Queries by ID. In JSON Lines, plain values under `tags` or `metadata` become tags."""
    topics: dict[str, Topic] = {}
    for place, query_id, text, rest in _texts(path):
        known = {key: rest[key] for key in rest.keys() & Query.model_fields.keys()}
        with checking(place):
            query = Query(**known | {"id": query_id, "text": text})
        tags = {
            name: str(value)
            for group in (rest.get("metadata"), rest.get("tags"))
            if isinstance(group, dict)
            for name, value in group.items()
            if isinstance(value, str | int | float)
        }
        _add(topics, query_id, Topic(query, tags), place, "text")
    return topics


def read_qrels(path: FilePath) -> Qrels:
    """Grades, from rows of `query 0 document grade` (TREC) or `query document grade` (BEIR)."""
    qrels: Qrels = defaultdict(dict)
    width = None
    for place, row in _rows(path):
        width = width or len(row)
        if len(row) != width or width not in (3, 4):
            raise UsageError(
                f"{place}: {len(row)} columns. Every row needs 'query 0 document grade', or "
                "every row 'query document grade'."
            )
        grade = _number(row[-1], place, "grade")
        if not grade.is_integer():
            raise UsageError(f"{place}: the grade {row[-1]!r} is not a whole number.")
        _add(qrels[row[0]], row[-2], int(grade), place, "grade")
    return dict(qrels)


def read_run(path: FilePath) -> Run:
    """Scores, from rows of `query Q0 document rank score name`. Ties go to the rank column."""
    found: defaultdict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
    for place, row in _rows(path):
        if len(row) < 6:
            raise UsageError(
                f"{place}: {len(row)} columns. A row is 'query Q0 document rank score name'."
            )
        key = (-_number(row[4], place, "score"), _number(row[3], place, "rank"))
        _add(found[row[0]], row[2], key, place, "rank or score")
    return {
        query_id: {doc_id: -keys[doc_id][0] for doc_id in sorted(keys, key=keys.__getitem__)}
        for query_id, keys in found.items()
    }


def _texts(path: FilePath) -> Iterator[tuple[str, str, Any, dict[str, Any]]]:
    """Each record's place, ID, text and other fields, from JSON or from `ID<tab>text` rows."""
    if not {".json", ".jsonl", ".ndjson"} & {suffix.lower() for suffix in PurePath(path).suffixes}:
        for place, row in _rows(path, text_last=True):
            if len(row) != 2:
                raise UsageError(
                    f"{place}: {len(row)} columns. A row is an ID, a tab and a text, on one line."
                )
            yield place, row[0], row[1], {}
        return
    for place, record in json_records(path):
        if not isinstance(record, dict):
            raise UsageError(f"{place}: expected an object with an ID and a text.")
        record_id, text = (_pop_any(record, keys, place) for keys in (_ID_KEYS, _TEXT_KEYS))
        if type(record_id) not in (str, int):
            raise UsageError(f"{place}: an ID must be a string or a whole number.")
        yield place, str(record_id), text, record


def _pop_any(record: dict[str, Any], keys: tuple[str, ...], place: str) -> Any:
    for key in keys:
        if key in record:
            return record.pop(key)
    raise UsageError(f"{place}: the object has none of the keys {', '.join(keys)}.")


def _rows(path: FilePath, *, text_last: bool = False) -> Iterator[tuple[str, list[str]]]:
    """Rows split at tabs or spaces, less blank lines, comments and a header."""
    by_tabs = None
    for number, line in lines(path):
        if not line.strip() or line.split(maxsplit=1)[0] == "#":
            continue
        place, is_first = f"{name_of(path)}:{number}", by_tabs is None
        if is_first:
            # In a row of text, or of BEIR's three columns, tabs let an ID hold spaces.
            by_tabs = "\t" in line if text_last else line.strip().count("\t") == 2
            if line.lstrip().startswith("{"):
                raise UsageError(f"{place}: this looks like JSON, where columns were expected.")
            if "\t" not in line and re.search("[,;]", line.split()[0]):
                raise UsageError(f"{place}: separate columns by tabs, not by commas or semicolons.")
        if by_tabs:
            row = _unquoted([cell.strip() for cell in line.split("\t") if cell.strip()])
        else:
            row = line.strip().split(maxsplit=1 if text_last else -1)
        if not (is_first and row[0].lower() in _ID_HEADINGS):
            yield place, row


def _unquoted(row: list[str]) -> list[str]:
    """Undo a spreadsheet's quoting. A text that is merely "a phrase" is left as it was typed."""
    quotes_all = _QUOTED.fullmatch(row[0])
    return [
        cell[1:-1].replace('""', '"')
        if _QUOTED.fullmatch(cell) and (quotes_all or '""' in cell)
        else cell
        for cell in row
    ]


def _number(text: str, place: str, what: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise UsageError(f"{place}: the {what} {text[:40]!r} is not a number.")
    return number


def _add(found: dict[str, T], key: str, value: T, place: str, what: str) -> None:
    if found.setdefault(key, value) != value:
        raise UsageError(f"{place}: {key!r} appears again, with another {what}.")
