"""Cohere's rerank protocol, versions 1 and 2. Jina's clients use the first."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from listwise.errors import REMEDIES, UsageError, checking
from listwise.types.access import access_field_like
from listwise.types.request import MAX_CANDIDATES, Request, as_request
from listwise.types.result import Item, Result, Usage


class CohereRequest(BaseModel):
    """Other fields, `model` among them, are accepted and ignored: the operator has chosen."""

    model_config = ConfigDict(extra="ignore", hide_input_in_errors=True)

    query: str
    documents: list[str | dict[str, Any]] = Field(max_length=MAX_CANDIDATES, fail_fast=True)
    top_n: int | None = None
    rank_fields: list[str] | None = Field(None, max_length=32)
    return_documents: bool | None = None

    @classmethod
    def parse(cls, body: object) -> "CohereRequest":
        with checking("Bad request"):
            return cls.model_validate(body)

    def request(self) -> Request:
        candidates = [self._candidate(each, index) for index, each in enumerate(self.documents)]
        return as_request({"query": self.query, "candidates": candidates, "top_n": self.top_n})

    def _candidate(self, document: str | dict[str, Any], index: int) -> str | dict[str, Any]:
        if isinstance(document, str):
            return document
        names = list(dict.fromkeys(self.rank_fields or ["text"]))
        if any(access_field_like(name) in ("tenant", "allowed_groups") for name in names):
            raise UsageError("rank_fields cannot name a field that controls access.")
        values = [str(document[name]) for name in names if document.get(name) is not None]
        if not values:
            raise UsageError(f"Document {index} has none of the fields {', '.join(names)}.")
        # As metadata, a restriction is refused for want of an identity instead of being ignored.
        return {"text": "\n".join(values), "metadata": document}

    def response(self, result: Result, version: int) -> dict[str, Any]:
        # Jina returns documents by default and Cohere does not; a client that gets more is happy.
        with_documents = version == 1 and self.return_documents is not False
        results, used = [], Usage.of(result.every_call, 0)
        for item, score in self._scored(result):
            entry: dict[str, Any] = {"index": item.index, "relevance_score": score}
            if with_documents:
                given = self.documents[item.index]
                entry["document"] = {"text": item.candidate.text} | (
                    given if isinstance(given, dict) else {}
                )
            results.append(entry)
        return {
            "id": result.trace_id,
            "model": (
                result.backups[-1] if result.ordered_by == "backup" else result
            ).revisions.model,
            "results": results,
            "status": result.status,
            "reason": result.reason,
            "usage": {"total_tokens": used.input_tokens + used.output_tokens},
            "meta": {"api_version": {"version": str(version)}, "warnings": _warnings(result)},
        }

    def _scored(self, result: Result) -> list[tuple[Item, float]]:
        """A caller who asks for every document may pair the scores with its own by position."""
        scored = [(item, item.score) for item in result.items]
        if (result.budgets.top_n or MAX_CANDIDATES) >= len(self.documents):
            scored += [(item, 0.0) for item in result.dropped]
        return scored


def _warnings(result: Result) -> list[str]:
    warnings = []
    if result.reason:
        warnings.append(f"{result.status}: {result.reason}. {REMEDIES[result.reason]}")
    if result.ordered_by == "backup":
        warnings.append("The order is that of a backup model.")
    if result.budgets.depth < result.budgets.eligible:
        warnings.append(f"Only the first {result.budgets.depth} documents were reranked.")
    if cut := sum(item.truncated for item in result.items):
        warnings.append(f"{cut} of the documents returned were cut to fit the model.")
    if result.dropped:
        warnings.append(f"Policies dropped {len(result.dropped)} of the documents.")
    if filtered := sum(result.filtered.values()):
        warnings.append(f"Hard filters removed {filtered} of the documents.")
    if result.insufficient_evidence:
        warnings.append("No document reached the threshold.")
    return warnings
