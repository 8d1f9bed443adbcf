"""What a caller hands over, and the checks made before any work starts."""

import re
from collections.abc import Iterable, Mapping
from numbers import Integral, Number
from typing import Annotated, Any
from uuid import UUID

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BeforeValidator,
    Field,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from listwise.errors import UsageError, checking
from listwise.types.access import ACCESS_FIELDS
from listwise.types.retrieved import as_fields, is_missing, rows_of
from listwise.types.values import Count, Seconds, Value, digest

MAX_CANDIDATES = 100_000
MAX_TEXT_CHARS = 2_000_000
MAX_NAME_CHARS = 2_048
MAX_INSTRUCTION_CHARS = 10_000


def _as_name(value: object) -> object:
    if type(value) is str:
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)  # one empty cell turns a whole column of pandas' into floats
    is_key = isinstance(value, Integral | UUID) and not isinstance(value, bool)
    return str(value) if is_key else value


def _within_limit(text: str) -> str:
    if len(text) > MAX_TEXT_CHARS:
        raise ValueError(f"{len(text):,} characters, and the limit is {MAX_TEXT_CHARS:,}")
    return text


def _not_blank(text: str) -> str:
    if not text or text.isspace():
        raise ValueError("must not be blank")
    return text


def _unless_blank(text: str | None) -> str | None:
    return text if text and not text.isspace() else None


def _unambiguous(moment: object) -> object:
    """pydantic would take 20990101 for seconds since 1970, and so let an embargo pass."""
    if isinstance(moment, Number) or (isinstance(moment, str) and _NUMBER.fullmatch(moment)):
        digits = str(moment).strip().partition(".")[0]
        if len(digits) not in (10, 13):  # Unix time since 2001, in seconds or milliseconds
            raise ValueError("must be Unix time, or a time with a zone such as 2026-03-01T09:00Z")
    return moment


_NUMBER = re.compile(r"\s*[+-]?[\d._]+([eE][+-]?\d+)?\s*")

Moment = Annotated[AwareDatetime, BeforeValidator(_unambiguous)]
Name = Annotated[
    str, Field(min_length=1, max_length=MAX_NAME_CHARS), BeforeValidator(_as_name, str | int)
]
Text = Annotated[str, AfterValidator(_within_limit)]
Instruction = Annotated[
    Annotated[Text, Field(max_length=MAX_INSTRUCTION_CHARS)] | None, AfterValidator(_unless_blank)
]


class ChannelHit(Value):
    """Where one first-stage channel put a candidate."""

    channel: str
    rank: PositiveInt
    score: float | None = None


class Candidate(Value):
    """One thing that a retriever found. Only `id` and `text` are required."""

    id: Name
    text: Text
    title: Text | None = None
    heading_path: tuple[Text, ...] = ()
    source_id: Name | None = None
    source_revision: Name | None = None

    score: float | None = None
    channel: Name | None = None
    index_revision: Name | None = None
    hits: tuple[ChannelHit, ...] = ()

    tenant: Name | None = Field(None, description="Null: shared by every tenant.")
    allowed_groups: frozenset[Name] | None = Field(None, description="Null: all. Empty: nobody.")
    status: Name | None = None
    valid_from: Moment | None = None
    valid_until: Moment | None = Field(None, description="The first instant it is invalid.")

    metadata: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _missing_is_unset(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name in ("tenant", "allowed_groups"):  # as a join leaves it, where it found no rights
            if given.get(name) is not None and is_missing(given[name]):
                raise ValueError(f"{name} is NaN. If anyone may see this candidate, give None")
        present = {key: value for key, value in given.items() if not is_missing(value)}
        return {"text": ""} | present if "text" in given else present

    @property
    def text_and_access(self) -> tuple[object, ...]:
        """Two candidates with one ID are copies if this is equal, as after a hybrid search."""
        return self.text, *(getattr(self, name) for name in ACCESS_FIELDS)


class Query(Value):
    """A query with its context. A plain string will do wherever one is taken."""

    text: Annotated[Text, AfterValidator(_not_blank)]
    rewritten: Annotated[Text, AfterValidator(_not_blank)] | None = Field(
        None, description="Shown to the model in place of `text`."
    )
    id: Name | None = None
    language: Name | None = None
    as_of: Moment | None = Field(None, description="The time of validity; null: now.")
    revision: Name | None = None
    facets: tuple[Name, ...] = Field((), description="Aspects that the results should cover.")
    # Left out of a dump when there is none, so that earlier digests of requests still hold.
    instruction: Instruction = Field(
        None,
        description="What to prefer in this request, for the scorers that can be told.",
        exclude_if=lambda instruction: instruction is None,
    )


class Identity(Value):
    """Who is asking, as the application's own authentication established it."""

    tenant: Name | None = None
    groups: frozenset[Name] = frozenset()


class Request(Value):
    """One line of a batch: the arguments of `rerank`, checked."""

    id: Name | None = None
    query: Query
    candidates: list[Candidate]
    identity: Identity | None = None
    top_n: Count | None = None
    deadline: Seconds | None = None
    trace_id: Name | None = None

    @property
    def query_id(self) -> str:
        """The caller's ID for the query, or else one that is the same in every run."""
        return self.id or self.query.id or digest(self.query.text)[:12]

    @field_validator("query", mode="before", json_schema_input_type=str | Query)
    @classmethod
    def _from_text(cls, query: object) -> object:
        return {"text": query} if isinstance(query, str) else query

    @field_validator("candidates", mode="before", json_schema_input_type=list[str | Candidate])
    @classmethod
    def _from_any_form(cls, candidates: Any) -> list[Candidate]:
        return as_candidates(candidates)


RequestLike = Request | Mapping[str, Any]
QueryLike = str | Query | Mapping[str, Any]
CandidateLike = str | Candidate | Mapping[str, Any]
IdentityLike = Identity | Mapping[str, Any]


def as_request(request: RequestLike) -> Request:
    with checking("Bad request"):
        return Request.model_validate(request)


def as_candidates(given: Iterable[CandidateLike]) -> list[Candidate]:
    """Check candidates. Messages name positions, since some may be hidden from the asker."""
    candidates: list[Candidate] = []
    positions: dict[str, int] = {}
    for position, each in enumerate(rows_of(given)):
        if position == MAX_CANDIDATES:
            raise UsageError(f"A request takes at most {MAX_CANDIDATES:,} candidates.")
        candidate = each if isinstance(each, Candidate) else as_candidate(each, position)
        first = positions.setdefault(candidate.id, position)
        if first < position and candidate.text_and_access != candidates[first].text_and_access:
            raise UsageError(
                f"Candidates {first} and {position} are duplicates by ID, but differ in their text "
                "or their access fields. Give each its own ID."
            )
        candidates.append(candidate)
    return candidates


def as_candidate(given: object, position: int) -> Candidate:
    if isinstance(given, str):
        given = {"text": given}
    if not isinstance(given, Mapping):
        raise UsageError(f"Candidate {position} must be a string, a dict or a Candidate.")
    fields = as_fields(given, _FIELD_NAMES, position)
    if is_missing(fields.get("id")):
        fields["id"] = position
    try:
        return Candidate.model_validate(fields)
    except ValidationError:  # entering `checking` for each of thousands would be slow
        with checking(f"Candidate {position}"):
            raise


_FIELD_NAMES = frozenset(Candidate.model_fields)
