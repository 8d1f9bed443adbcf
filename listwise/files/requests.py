"""Reads requests: JSON Lines, one JSON array or object, or rank_llm's format."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

from listwise.errors import UsageError, checking
from listwise.storage import FilePath, lines, name_of, parse_json
from listwise.types.request import Name, Request

_RANK_LLM_TEXT_KEYS = ("text", "segment", "contents", "content", "body", "passage")


class RequestLine(Request):
    """A request as a file holds it. Only evaluation reads `judgments` and `tags`."""

    judgments: dict[Name, int] | None = None
    tags: dict[str, str | int | float | bool] = {}


def read_requests(path: FilePath) -> Iterator[tuple[str, RequestLine]]:
    """Yield each request with its place in the file. JSON Lines are read as they are needed."""
    for place, record in json_records(path):
        if not isinstance(record, dict):
            raise UsageError(f"{place}: expected an object with 'query' and 'candidates'.")
        with checking(place):
            request = RequestLine.model_validate(_from_rank_llm(_present(record), place))
        yield place, request


def without_nan(fields: dict[str, Any]) -> dict[str, Any]:
    """NaN is how pandas writes an empty cell."""
    return {k: v for k, v in fields.items() if not (isinstance(v, float) and math.isnan(v))}


def _present(record: dict[str, Any]) -> dict[str, Any]:
    inner = {key for key in ("query", "tags", "judgments") if isinstance(record.get(key), dict)}
    return without_nan(record) | {key: without_nan(record[key]) for key in inner}


def json_records(path: FilePath) -> Iterator[tuple[str, Any]]:
    """The values of a JSON Lines file, or the items of a file that is one JSON document."""
    numbered = lines(path)
    first_number, first = next((each for each in numbered if each[1].strip()), (0, ""))
    if not first:
        return
    if first.lstrip().startswith("[") or first.rstrip().endswith(("{", "[", ",")):
        document = parse_json(
            first + "".join(line for _, line in numbered), path, first_number, nan=True
        )
        for number, record in enumerate(document if isinstance(document, list) else [document], 1):
            yield f"{name_of(path)}, item {number}", record
        return
    for number, line in chain([(first_number, first)], numbered):
        if line.strip():
            yield f"{name_of(path)}:{number}", parse_json(line, path, number, nan=True)


def _from_rank_llm(record: dict[str, Any], place: str) -> dict[str, Any]:
    query, candidates = record.get("query"), record.get("candidates")
    if not (isinstance(query, dict) and "qid" in query and isinstance(candidates, list)):
        return record
    # Everything else is passed on, so that an access field is enforced or refused, never lost.
    rest = {
        key: value for key, value in record.items() if not key.endswith(("_history", "_summary"))
    }
    return rest | {
        "query": {("id" if key == "qid" else key): value for key, value in query.items()},
        "candidates": [_rank_llm_candidate(each, place) for each in candidates],
    }


def _rank_llm_candidate(candidate: Any, place: str) -> Any:
    if not (isinstance(candidate, dict) and "docid" in candidate and "doc" in candidate):
        return candidate
    rest = dict(candidate)
    doc = rest.pop("doc")
    doc = dict(doc) if isinstance(doc, dict) else {"text": doc}
    text_key = next((key for key in _RANK_LLM_TEXT_KEYS if key in doc), None)
    if text_key is None:
        raise UsageError(f"{place}: a doc has none of the keys {', '.join(_RANK_LLM_TEXT_KEYS)}.")
    ours = {"id": rest.pop("docid"), "text": doc.pop(text_key), "title": doc.pop("title", None)}
    return ours | {"metadata": doc} | rest
