"""Other services' rerank protocols. Their requests differ little, so one model reads them all."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, NonNegativeInt

from listwise.errors import REMEDIES, UsageError, checking
from listwise.text.cutting import Cutter
from listwise.text.safety import for_terminal, join_fields
from listwise.text.tokens import load_tokenizer
from listwise.types.access import access_field_like
from listwise.types.request import MAX_CANDIDATES, as_request
from listwise.types.result import Result, Usage

_DOCUMENTS_PER_SEARCH_UNIT = 100  # as Cohere counts them
_MOST_FIELDS_NAMED = 10


class HttpReply(NamedTuple):
    body: object
    headers: Mapping[str, str] = {}


class Dialect(NamedTuple):
    """What sets one route's replies apart."""

    version: str
    document_form: Literal["object", "string"] | None
    documents_by_default: bool = False


DIALECTS = {
    # Jina returns documents by default and Cohere does not; a client that gets more is happy.
    "/v1/rerank": Dialect("1", "object", documents_by_default=True),
    "/v2/rerank": Dialect("2", "object"),
    # litellm sends the same request to vLLM and to Infinity. It fails on a string from the one,
    # and on an object from the other, but neither has to return the documents.
    "/rerank": Dialect("1", None),
    "/infinity/rerank": Dialect("1", "string"),
}


class _Body(BaseModel):
    model_config = ConfigDict(extra="allow", hide_input_in_errors=True)

    query: str
    instruction: str | None = Field(None, validation_alias=AliasChoices("instruction", "instruct"))
    documents: list[str | dict[str, Any]] = Field(
        validation_alias=AliasChoices("documents", "texts"),
        max_length=MAX_CANDIDATES,
        fail_fast=True,
    )
    top_n: NonNegativeInt | None = None
    top_k: NonNegativeInt | None = None
    max_tokens_per_doc: NonNegativeInt | None = None
    rank_fields: list[str] | None = Field(None, max_length=32)
    return_documents: bool | None = Field(
        None, validation_alias=AliasChoices("return_documents", "return_text")
    )


class ForeignCall:
    """A caller's body as our `request`, and the way from our result back to its protocol.

    `shown` is the reranker's `fields`: what its scorers read of a candidate.
    """

    def __init__(self, body: Any, dialect: Dialect, shown: Sequence[str]) -> None:
        with checking("Bad request"):
            self._body = asked = _Body.model_validate(body)
        self._dialect, self._is_tei = dialect, "documents" not in body
        self._texts = [self._text(each, index) for index, each in enumerate(asked.documents)]
        # As metadata, a restriction is refused for want of an identity instead of being ignored.
        whole = [
            {"text": text, "metadata": each if isinstance(each, dict) else {}}
            for text, each in zip(self._texts, asked.documents, strict=True)
        ]
        limit = asked.max_tokens_per_doc
        candidates = [_within(limit, each, shown) for each in whole] if limit else whole
        self._cut = sum(before != after for before, after in zip(whole, candidates, strict=True))
        top_n = asked.top_k if asked.top_n is None else asked.top_n
        if top_n == 0:  # all, as in vLLM; it is also the length of an empty retrieval
            top_n = len(candidates) or None
        query = {"text": asked.query, "instruction": asked.instruction}
        self.request = as_request({"query": query, "candidates": candidates, "top_n": top_n})

    def _text(self, document: str | dict[str, Any], index: int) -> str:
        if isinstance(document, str):
            return document
        names = list(dict.fromkeys(self._body.rank_fields or ["text"]))
        if any(access_field_like(name) in ("tenant", "allowed_groups") for name in names):
            raise UsageError("rank_fields cannot name a field that controls access.")
        values = [str(document[name]) for name in names if document.get(name) is not None]
        if not values:
            raise UsageError(f"Document {index} has none of the fields {', '.join(names)}.")
        return "\n".join(values)

    def reply(self, result: Result) -> HttpReply:
        scored = [(item.index, item.score) for item in result.items]
        # A caller who asks for every document may pair the scores with its own by position.
        if (result.budgets.top_n or MAX_CANDIDATES) >= len(self._texts):
            scored += [(item.index, 0.0) for item in result.dropped]
        warnings = [*_shortfalls(result), *self._remarks(result)]
        return (
            self._tei(scored, warnings) if self._is_tei else self._cohere(scored, warnings, result)
        )

    def _tei(self, scored: list[tuple[int, float]], warnings: list[str]) -> HttpReply:
        results = [
            {"index": index, "score": score}
            | ({"text": self._texts[index]} if self._body.return_documents else {})
            for index, score in scored
        ]
        return HttpReply(results, {"x-listwise-warnings": json.dumps(warnings)} if warnings else {})

    def _cohere(
        self, scored: list[tuple[int, float]], warnings: list[str], result: Result
    ) -> HttpReply:
        used = Usage.of(result.every_call, 0)
        body = {
            "id": result.trace_id,
            "model": _model_of(result),
            "results": [
                {"index": index, "relevance_score": score} | self._document(index)
                for index, score in scored
            ],
            "status": result.status,
            "reason": result.reason,
            "score_kind": result.score_kind,
            "usage": {
                "prompt_tokens": used.input_tokens,
                "total_tokens": used.input_tokens + used.output_tokens,
            },
            "meta": {
                "api_version": {"version": self._dialect.version},
                "billed_units": {
                    "search_units": math.ceil(len(self._texts) / _DOCUMENTS_PER_SEARCH_UNIT)
                },
                "tokens": {"input_tokens": used.input_tokens, "output_tokens": used.output_tokens},
                "warnings": warnings,
            },
        }
        return HttpReply(body)

    def _document(self, index: int) -> dict[str, Any]:
        form, wanted = self._dialect.document_form, self._body.return_documents
        if not form or not (self._dialect.documents_by_default if wanted is None else wanted):
            return {}
        text, given = self._texts[index], self._body.documents[index]
        if form == "string":
            return {"document": text}
        return {"document": {"text": text} | (given if isinstance(given, dict) else {})}

    def _remarks(self, result: Result) -> Iterator[str]:
        """What became of the caller's options."""
        asked = self._body
        if self._cut:
            yield f"{self._cut} of the documents were cut to max_tokens_per_doc."
        if asked.return_documents and not (self._is_tei or self._dialect.document_form):
            yield "return_documents has no effect here; use /v1/rerank or /infinity/rerank."
        if ignored := self._ignored(result):
            names = [for_terminal(name, 40) for name in ignored[:_MOST_FIELDS_NAMED]]
            more = f" and {len(ignored) - len(names)} more" if len(ignored) > len(names) else ""
            yield f"These fields have no effect: {', '.join(names)}{more}."

    def _ignored(self, result: Result) -> list[str]:
        asked = self._body
        done_anyway = {
            "model": _model_of(result),
            "raw_scores": False,
            "truncate": True,
            "truncation": True,
        }
        names = [
            name
            for name, value in (asked.model_extra or {}).items()
            if value not in (None, done_anyway.get(name))
        ]
        if asked.top_n is not None and asked.top_k not in (None, asked.top_n):
            names.append("top_k")
        if asked.rank_fields and {type(each) for each in asked.documents} == {str}:
            names.append("rank_fields")
        return names


def _within(tokens: int, candidate: dict[str, Any], shown: Sequence[str]) -> dict[str, Any]:
    """Keep the first tokens of what is shown. No scorer sees the rest, whatever its kind."""
    cutter = Cutter(load_tokenizer(), join_fields)
    metadata = dict(candidate["metadata"])
    for key in (name.removeprefix("metadata.") for name in shown if name.startswith("metadata.")):
        if metadata.get(key) is not None:
            kept = cutter.shorten(text := str(metadata[key]), tokens, "head")
            tokens -= cutter.count(kept)
            if kept != text:
                metadata[key] = kept
    return {"text": cutter.shorten(candidate["text"], tokens, "head"), "metadata": metadata}


def _model_of(result: Result) -> str:
    return (result.backups[-1] if result.ordered_by == "backup" else result).revisions.model


def _shortfalls(result: Result) -> Iterator[str]:
    if result.reason:
        yield f"{result.status}: {result.reason}. {REMEDIES[result.reason]}"
    if result.ordered_by == "backup":
        yield "The order is that of a backup model."
    if result.budgets.depth < result.budgets.eligible:
        yield f"Only the first {result.budgets.depth} documents were reranked."
    if cut := sum(item.truncated for item in result.items):
        yield f"{cut} of the documents returned were cut to fit the model."
    if result.dropped:
        yield f"Policies dropped {len(result.dropped)} of the documents."
    if filtered := sum(result.filtered.values()):
        yield f"Hard filters removed {filtered} of the documents."
    if result.instruction_read is False:
        yield "No model read the instruction."
    if result.insufficient_evidence:
        yield "No document reached the threshold."
