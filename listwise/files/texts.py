"""Reads a collection's documents and queries: JSON Lines, TSV, or TREC's topics."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from listwise.errors import UsageError, checking
from listwise.files.records import add, as_id, is_json
from listwise.files.requests import json_records, without_nan
from listwise.files.tables import TableFormat, other_cells, read_table
from listwise.storage import FilePath, lines, name_of
from listwise.types.request import Candidate, Query

_QUERY_IDS = ("qid", "queryid", "topicid", "questionid", "topic", "num", "number")
_DOCUMENT_IDS = ("docid", "corpusid", "documentid", "docno", "pid", "passageid")
_DOCUMENT_TEXTS = ("text", "contents", "body", "content", "segment", "passage", "query")
_QUERY_TEXTS = ("text", "contents", "query", "querytext", "question", "title")
_RIGHTS = ("tenant", "allowed_groups")


def _table(ids: Sequence[str], texts: Sequence[str]) -> TableFormat:
    return TableFormat(
        headings={"id": ids, "text": texts},
        layouts=[("id", "text")],
        shape="A row is an ID, a tab and a text, on one line. For more columns, or for tabs in "
        "most texts, name the columns in a header.",
        required=[["id"], ["text"]],
    )


_CORPUS = _table(("_id", "id", *_DOCUMENT_IDS, *_QUERY_IDS), _DOCUMENT_TEXTS)
_QUERIES = _table(("_id", "qid", "queryid", "id", *_QUERY_IDS, *_DOCUMENT_IDS), _QUERY_TEXTS)

_Record = tuple[str, str, Any, dict[str, Any]]
"""Its place, ID, text and other fields."""


class Topic(NamedTuple):
    query: Query
    tags: dict[str, str]


def read_corpus(path: FilePath, wanted: Container[str] | None = None) -> dict[str, Candidate]:
    """Documents by ID. Only the `wanted` are kept, so a corpus need not fit in memory."""
    corpus: dict[str, Candidate] = {}
    for place, document in documents(path, wanted):
        add(corpus, document.id, document, place, "text")
    return corpus


def documents(
    path: FilePath, wanted: Container[str] | None = None
) -> Iterator[tuple[str, Candidate]]:
    """A corpus as a stream, with each document's place in the file."""
    records = _from_json(path, _CORPUS) if is_json(path) else _from_rows(path, lines(path), _CORPUS)
    for place, doc_id, text, rest in records:
        if wanted is None or doc_id in wanted:
            known = {key: rest.pop(key) for key in rest.keys() & Candidate.model_fields.keys()}
            if isinstance(metadata := without_nan(known).get("metadata") or {}, dict):
                metadata = rest | metadata
            with checking(place):
                document = Candidate(**known | {"id": doc_id, "text": text, "metadata": metadata})
            yield place, document


def read_queries(path: FilePath) -> dict[str, Topic]:
    """Queries by ID. Plain values under `tags` or `metadata`, and further columns, become tags."""
    topics: dict[str, Topic] = {}
    for place, query_id, text, fields in _queries(path):
        rest = without_nan(fields)
        known = {key: rest[key] for key in rest.keys() & Query.model_fields.keys()}
        with checking(place):
            query = Query(**known | {"id": query_id, "text": text})
        tags = {
            name: str(value)
            for group in (rest.get("metadata"), rest.get("tags"))
            if isinstance(group, dict)
            for name, value in without_nan(group).items()
            if isinstance(value, str | int | float)
        }
        add(topics, query_id, Topic(query, tags), place, "text")
    return topics


def _queries(path: FilePath) -> Iterator[_Record]:
    if is_json(path):
        yield from _from_json(path, _QUERIES)
        return
    numbered = list(lines(path))
    first = next((line.strip().lower() for _, line in numbered if line.strip()), "")
    if first.startswith(("<top", "<?xml")):
        yield from _from_trec_topics(path, "".join(line for _, line in numbered))
        return
    for place, query_id, text, rest in _from_rows(path, numbered, _QUERIES):
        tags = {name: cell for name, cell in rest.items() if name not in Query.model_fields}
        yield place, query_id, text, rest | {"tags": tags}


def _from_rows(
    path: FilePath, numbered: Iterable[tuple[int, str]], table: TableFormat
) -> Iterator[_Record]:
    for place, row in read_table(path, numbered, table):
        others = {_field_name(heading): cell for heading, cell in other_cells(row).items()}
        # An empty cell is no value, but must not open a document to everyone.
        rest = {k: cell for k, cell in others.items() if cell or k in _RIGHTS}
        yield place, as_id(row["id"], place), row["text"], rest


def _field_name(heading: str) -> str:
    """A column headed `Tenant` or `Valid until` must be enforced as that field."""
    name = re.sub("[ -]", "_", heading.lower())
    return name if name in Candidate.model_fields or name in Query.model_fields else heading


def _from_json(path: FilePath, table: TableFormat) -> Iterator[_Record]:
    keys: tuple[str, ...] | None = None
    for place, record in json_records(path):
        if not isinstance(record, dict):
            raise UsageError(f"{place}: expected an object with an ID and a text.")
        if keys != tuple(record):  # most files have the same keys throughout
            keys = tuple(record)
            id_key, text_key = _id_and_text_keys(keys, table, place)
        yield place, as_id(record.pop(id_key), place), record.pop(text_key), record


def _id_and_text_keys(keys: Sequence[str], table: TableFormat, place: str) -> tuple[str, str]:
    usual_case = table.columns_of(key for key in keys if key.islower())
    named = [*table.columns_of(keys).items(), *usual_case.items()]
    found = {column: key for key, column in named}
    if lacking := table.lacking(found):
        usual = ", ".join(table.headings[lacking[0]])
        raise UsageError(f"{place}: the object has none of the keys {usual}.")
    if "id" in keys:  # a row number is a habit of tables, not of JSON
        found["id"] = "_id" if "_id" in keys else "id"
    # In MS MARCO v2, a passage's `docid` is that of the document that it comes from.
    is_passage = (found["id"], found["text"]) == ("docid", "passage") and "pid" in keys
    return "pid" if is_passage else found["id"], found["text"]


def _from_trec_topics(path: FilePath, text: str) -> Iterator[_Record]:
    """The title is the query. A field runs to the next tag, since most are never closed."""
    before, *topics = re.split("<top>", text, flags=re.IGNORECASE)
    if not topics:
        raise UsageError(f"{name_of(path)}: this is XML with no <top>; save the queries as TSV.")
    line = 1 + before.count("\n")
    for topic in topics:
        place, line = f"{name_of(path)}:{line}", line + topic.count("\n")
        number = _field(topic, "num", "Number:", place)
        # The first topics are numbered 051 and so on, where their qrels say 51.
        query_id = re.sub(r"^0+(?=\d+$)", "", number)
        yield place, query_id, _field(topic, "title", "Topic:", place), {}


def _field(topic: str, tag: str, label: str, place: str) -> str:
    found = re.search(rf"<{tag}>\s*(?:{label})?(.*?)(?=</?\w+>|\Z)", topic, re.I | re.S)
    if not (found and found[1].strip()):
        raise UsageError(f"{place}: this topic has no <{tag}>.")
    return " ".join(found[1].split())
