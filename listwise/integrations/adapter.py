"""What the framework adapters share: from a framework's documents to a request, and back."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, field_serializer

from listwise.errors import UsageError, checking
from listwise.reranker import Reranker
from listwise.settings import Settings
from listwise.text.safety import without_controls
from listwise.types.access import ACCESS_FIELDS, PUBLISHED_STATUSES, access_field_like
from listwise.types.request import MAX_NAME_CHARS, Candidate, Identity, IdentityLike, as_candidate
from listwise.types.result import Item, Result
from listwise.types.retrieved import is_missing
from listwise.types.values import as_count, digest

ADDED_KEYS = ("retrieval_score", "rerank_status", "rerank_reason")

_MAPPABLE_FIELDS = (*ACCESS_FIELDS, "title", "heading_path", "source_id", "source_revision")
# Fewer than the filters withhold, since a ticket may be "archived" or "expired" and still be shown.
_UNPUBLISHED_STATUSES = ("draft", "unpublished", "deleted")

MetadataKeys = Mapping[str, str | None]


@dataclass(frozen=True)
class _Scope:
    identity: Identity | None = None
    deadline: float | None = None
    trace_id: str | None = None
    instruction: str | None = None
    results: list[Result] = field(default_factory=list)


# Frameworks hand a reranker only a query and documents, so the rest travels beside them.
_scope: ContextVar[_Scope | None] = ContextVar("listwise_scope", default=None)


@contextmanager
def request_scope(
    *,
    identity: IdentityLike | None = None,
    deadline: float | None = None,
    trace_id: str | None = None,
    instruction: str | None = None,
) -> Iterator[list[Result]]:
    """Give these arguments to every adapter that runs in the block, and collect the results.

    Each thread and each task has its own scope. An inner one inherits nothing from an outer one.
    """
    scope = _Scope(_as_identity(identity), deadline, trace_id, instruction)
    token = _scope.set(scope)
    try:
        yield scope.results
    finally:
        _scope.reset(token)


class Retrieved(NamedTuple):
    """A framework's document, in whatever state its retriever left it."""

    id: object
    text: str | None
    score: object
    metadata: Mapping[Any, Any]
    source: object = None
    """What it is a part of, by its framework's convention."""


class Adapter:
    """The arguments that every adapter takes. It holds nothing that belongs to one request.

    Args:
        reranker: By default, the local cross-encoder.
        top_n: How many documents to return; by default as many as the reranker does.
        metadata_keys: The key that holds a candidate's field, as in `{"tenant": "org"}`, or None
            to leave a field unset. The access fields are read from keys of their own names.
    """

    reranker: Reranker
    top_n: int | None
    metadata_keys: MetadataKeys

    def __init__(
        self,
        reranker: Reranker | None = None,
        *,
        top_n: int | None = None,
        metadata_keys: MetadataKeys | None = None,
    ) -> None:
        if not isinstance(reranker, Reranker | None):
            raise UsageError(f"Expected Reranker(...), not {type(reranker).__name__}.")
        for name, key in (metadata_keys or {}).items():
            if name not in _MAPPABLE_FIELDS or not isinstance(key, str | None):
                raise UsageError(
                    f"metadata_keys cannot map {name!r} to {key!r}. It maps one of "
                    f"{', '.join(_MAPPABLE_FIELDS)} to the name of your key, or to None."
                )
        self.reranker = reranker or Reranker()
        self.top_n = None if top_n is None else as_count("top_n", top_n)
        self.metadata_keys = dict(metadata_keys or {})

    def _rerank(self, request: Mapping[str, Any]) -> Result:
        with _explaining():
            return _collected(self.reranker.rerank(**request))

    async def _arerank(self, request: Mapping[str, Any]) -> Result:
        with _explaining():
            return _collected(await self.reranker.arerank(**request))

    def _rerank_many(self, requests: Iterable[Mapping[str, Any]]) -> Iterator[Result]:
        with _explaining():
            yield from map(_collected, self.reranker.rerank_many(requests))

    def _request(
        self,
        query: str,
        documents: Iterable[Retrieved],
        top_n: int | None = None,
        identity: IdentityLike | None = None,
    ) -> dict[str, Any]:
        scope, documents = _scope.get() or _Scope(), list(documents)
        identity = _as_identity(identity)
        if identity and scope.identity and identity != scope.identity:
            raise UsageError("The identity passed differs from that of the request_scope.")
        with _explaining():
            candidates = [as_candidate(self._fields(each), n) for n, each in enumerate(documents)]
        return {
            "query": {"text": query, "instruction": scope.instruction},
            "candidates": _with_ids(candidates, documents),
            "top_n": self.top_n if top_n is None else top_n,
            "identity": identity or scope.identity,
            "deadline": scope.deadline,
            "trace_id": scope.trace_id,
        }

    def _fields(self, document: Retrieved) -> dict[str, Any]:
        metadata = {str(key): value for key, value in document.metadata.items()}
        keys = {name: name for name in ACCESS_FIELDS} | dict(self.metadata_keys)
        fields: dict[str, object] = (
            {} if "source_id" in keys else {"source_id": _source_id(document)}
        )
        fields |= {
            name: _as_field(name, metadata[key])
            for name, key in keys.items()
            if key is not None and metadata.get(key) is not None
        }
        if "status" in fields and not self._status_is_declared():
            # The key is as likely to hold a ticket's state or an HTTP code as a publication's.
            status = str(fields.pop("status")).strip().lower()
            if status in _UNPUBLISHED_STATUSES or status in PUBLISHED_STATUSES:
                fields["status"] = status
        # The filters refuse access data left in metadata, and a model could be shown it there.
        read = {key for name, key in keys.items() if access_field_like(name)}
        declined = {name for name, key in keys.items() if key is None}
        return fields | {
            "text": document.text,
            "score": _finite(document.score),
            "metadata": {
                key: value
                for key, value in metadata.items()
                if key not in read
                and (key if key == "status" else access_field_like(key)) not in declined
            },
        }

    def _status_is_declared(self) -> bool:
        statuses = self.reranker.settings.filters.statuses
        return "status" in self.metadata_keys or statuses not in (None, PUBLISHED_STATUSES)


class ModelAdapter(Adapter, BaseModel):
    """For a framework whose components are pydantic models. In JSON, `reranker` is its settings."""

    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")

    def __init__(self, reranker: Reranker | Mapping[str, Any] | None = None, **fields: Any) -> None:
        if isinstance(reranker, Mapping):
            reranker = Settings.from_table(reranker).build()
        ours = {name: fields.pop(name, None) for name in ("top_n", "metadata_keys")}
        with checking(type(self).__name__):
            BaseModel.__init__(self, **vars(Adapter(reranker, **ours)), **fields)

    @field_serializer("reranker", when_used="json")
    def _as_settings(self, reranker: Reranker) -> dict[str, Any]:
        return Settings.of(reranker).as_table()


def annotated(metadata: Mapping[Any, Any], item: Item, result: Result) -> dict[Any, Any]:
    """A copy with `ADDED_KEYS`. After an earlier reranker, the retriever's score is already in."""
    outcome = {"rerank_status": result.status, "rerank_reason": result.reason}
    return {"retrieval_score": item.first_stage.score, **metadata, **outcome}


def _collected(result: Result) -> Result:
    if scope := _scope.get():
        scope.results.append(result)
    return result


@contextmanager
def _explaining() -> Iterator[None]:
    """The core's messages speak of candidates' fields, which an adapter's user never sees."""
    try:
        yield
    except UsageError as error:
        if re.search(r"Candidate \d", str(error)) and not hasattr(error, "__notes__"):
            error.add_note(
                "Through an adapter, the identity comes from `with request_scope(identity=...)`, "
                "and fields from a document's metadata: metadata_keys={FIELD: KEY} names the key "
                "to read, and {FIELD: None} reads none."
            )
        raise


def _as_identity(identity: IdentityLike | None) -> Identity | None:
    with checking("Bad identity"):
        return None if identity is None else Identity.model_validate(identity)


def _with_ids(candidates: Sequence[Candidate], documents: Sequence[Retrieved]) -> list[Candidate]:
    """The documents' own IDs if those tell them apart, and otherwise their positions.

    Copies of one document get one ID, so that the core counts them once. Different chunks that
    share their document's ID are no copies.
    """
    own = ["" if document.id is None else str(document.id) for document in documents]
    firsts: dict[object, str] = {}
    positions = [
        firsts.setdefault((key or _described(candidate), candidate.text_and_access), candidate.id)
        for key, candidate in zip(own, candidates, strict=True)
    ]
    usable = {each for each in own if 0 < len(each) <= MAX_NAME_CHARS}
    ids = own if len(usable) == len(firsts) else positions
    return [each.model_copy(update={"id": key}) for each, key in zip(candidates, ids, strict=True)]


def _described(candidate: Candidate) -> str:
    """What tells apart documents that have no ID. Each retriever leaves a score of its own."""
    return repr({key: each for key, each in candidate.metadata.items() if "score" not in key})


def _source_id(document: Retrieved) -> str | None:
    """Nobody asked for it to be read, so no form of it is an error."""
    source = document.metadata.get("source_id")
    source = document.source if is_missing(source) else source
    name = "" if is_missing(source) else without_controls(str(source))
    return digest(name) if len(name) > MAX_NAME_CHARS else name or None


def _finite(score: object) -> float | None:
    return float(score) if isinstance(score, Real | Decimal) and math.isfinite(score) else None


def _as_field(name: str, value: object) -> object:
    """Read the flat forms that stores keep. Anything doubtful is left for `Candidate` to refuse."""
    if isinstance(value, Enum):
        value = value.value
    if name == "allowed_groups" and isinstance(value, str) and re.fullmatch(r"[^,;|\[]+", value):
        return [value]
    is_date = isinstance(value, str | date) and re.fullmatch(r"\d{4}-\d\d-\d\d", str(value))
    return f"{value}T00:00Z" if is_date and name.startswith("valid_") else value
