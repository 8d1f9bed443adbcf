"""Reads qrels and runs: TREC's, BEIR's and MS MARCO's columns, or JSON."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from listwise.errors import UsageError
from listwise.files.records import add, as_id, is_json
from listwise.files.requests import json_records
from listwise.files.tables import UNUSED, TableFormat, read_table
from listwise.storage import FilePath, lines, name_of

Qrels = dict[str, dict[str, int]]
Run = dict[str, dict[str, float]]
"""For each query, its documents' scores, best first."""

_IDS = {
    "query": ("qid", "queryid", "topicid", "questionid", "topic", "query", "_id", "id"),
    "document": (
        *("docid", "corpusid", "documentid", "docno", "pid", "passageid", "did"),
        *("doc", "document", "passage", "_id", "id"),
    ),
}
_QRELS = TableFormat(
    headings=_IDS | {"grade": ("relevance", "rel", "grade", "label", "judgment", "score")},
    layouts=[("query", UNUSED, "document", "grade"), ("query", "document", "grade")],
    shape="Every row needs 'query 0 document grade', or every row 'query document grade'. For "
    "other columns, name them in a header.",
    required=[["query"], ["document"], ["grade"]],
)
_PRESUMED_RANK = "presumed rank"
_RUN = TableFormat(
    headings=_IDS | {"score": ("score", "similarity", "sim"), "rank": ("rank", "position")},
    layouts=[
        ("query", UNUSED, "document", "rank", "score", UNUSED),
        ("query", "document", _PRESUMED_RANK),
    ],
    shape="Every row needs 'query Q0 document rank score name', or every row 'query document "
    "rank'. For other columns, name them in a header.",
    required=[["query"], ["document"], ["score", "rank"]],
)


def read_qrels(path: FilePath) -> Qrels:
    """Grades by query and document."""
    qrels: Qrels = defaultdict(dict)
    for place, row in _rows(path, _QRELS, "grade"):
        grade = _number(row["grade"], place, "grade")
        if not grade.is_integer():
            raise UsageError(f"{place}: the grade {row['grade']!r} is not a whole number.")
        add(qrels[row["query"]], row["document"], int(grade), place, "grade")
    return dict(qrels)


def read_run(path: FilePath) -> Run:
    """Ties go to the rank column. Where there are only ranks, the nth document scores 1/n."""
    run: Run = defaultdict(dict)
    ranks: defaultdict[str, array[float]] = defaultdict(lambda: array("d"))
    row: dict[str, Any] = {}
    for place, row in _rows(path, _RUN, "score"):
        if "score" in row:
            score, rank = _number(row["score"], place, "score"), _float(row.get("rank"))
        else:
            rank = _number(row.get("rank", row.get(_PRESUMED_RANK)), place, "rank")
            score = -rank
        scores, known = run[row["query"]], len(ranks[row["query"]])
        add(scores, row["document"], score, place, "rank or score")
        if len(scores) > known:  # trec_eval never reads the rank, so it may be anything
            ranks[row["query"]].append(math.inf if math.isnan(rank) else rank)
    if _PRESUMED_RANK in row:
        _check_are_ranks(list(ranks.values()), path)
    for query_id, scores in run.items():  # one at a time, so that the run is never held twice
        rows = zip(scores.items(), ranks.pop(query_id), strict=True)
        best_first = sorted(rows, key=lambda each: (-each[0][1], each[1]))
        run[query_id] = {
            doc_id: score if "score" in row else 1 / position
            for position, ((doc_id, score), _) in enumerate(best_first, 1)
        }
    return dict(run)


def _check_are_ranks(columns: "list[array[float]]", path: FilePath) -> None:
    """Scores taken for ranks would turn every ranking upside down."""
    are_places = all(
        len(set(each)) == len(each) and all(rank >= 0 and rank.is_integer() for rank in each)
        for each in columns
    )
    falls = {a > b for each in columns for a, b in pairwise(each)}
    if not are_places or falls == {True}:
        raise UsageError(
            f"{name_of(path)}: the third column does not look like ranks. Say what it is with the "
            "header 'qid docid score' or 'qid docid rank'."
        )


def _rows(path: FilePath, table: TableFormat, value: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if is_json(path):
        yield from _from_json(path, table, value)
        return
    for place, row in read_table(path, lines(path), table):
        if not (row["query"] and row["document"]):
            raise UsageError(f"{place}: an ID is empty.")
        yield place, row


def _from_json(
    path: FilePath, table: TableFormat, value: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    """`{query: {document: value}}` as ranx and pytrec_eval have it, or an object for each row."""
    for place, record in json_records(path):
        fields: dict[str, Any] = record if isinstance(record, dict) else {"": None}
        if all(isinstance(each, dict) for each in fields.values()):
            for query_id, values in fields.items():
                where = f"{name_of(path)}, query {query_id[:80]!r}"
                for doc_id, each in values.items():
                    yield where, {"query": query_id, "document": as_id(doc_id, where), value: each}
            continue
        row = {column: fields[key] for key, column in table.columns_of(fields).items()}
        if table.lacking(row):
            raise UsageError(
                f'{place}: expected {{"QUERY": {{"DOCUMENT": {value}}}}}, or an object with '
                f"query_id, doc_id and {value}."
            )
        yield place, row | {column: as_id(row[column], place) for column in _IDS}


def _float(value: Any) -> float:
    try:
        return float(value)
    except (ValueError, TypeError, OverflowError):
        return math.nan


def _number(value: Any, place: str, what: str) -> float:
    if not math.isfinite(number := _float(value)):
        raise UsageError(f"{place}: the {what} {str(value)[:40]!r} is not a number.")
    return number
