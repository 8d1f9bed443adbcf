"""What a request returns. `Result.model_dump(mode="json")` fits schemas/result.schema.json."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, JsonValue

from listwise.errors import Cause, ScorerFailure, UsageError
from listwise.types.request import Candidate, ChannelHit
from listwise.types.values import Value

Status = Literal["reranked", "partial", "fallback"]
Orderer = Literal["model", "backup", "shortlist", "first_stage"]
ContextSource = Literal["user", "server", "table", "assumed", "repacked", "learned", "model"]
CallOutcome = Literal["ok", "cancelled", Cause]


class Cut(Value):
    """How a passage was shortened, in the tokens of the model that read it."""

    fields: tuple[str, ...]
    tokens_before: int = Field(description="Extrapolated where a passage is far over its limit.")
    tokens_after: int


class FirstStage(Value):
    """Where the retriever put a candidate."""

    rank: int
    score: float | None = None
    channel: str | None = None
    hits: tuple[ChannelHit, ...] = Field((), description="Each channel's view, after fusion.")


class Placing(Value):
    """Where a shortlist's or a backup's model put a candidate."""

    rank: int
    score: float | None = None
    cut: Cut | None = None


class Note(Value):
    """Why a policy moved or dropped a candidate."""

    policy: str
    why: str
    from_rank: int
    to_rank: int | None = Field(description="Null when the candidate was dropped.")


class Item(Value):
    """One candidate, with its first-stage, model and final ranks side by side."""

    id: str
    index: int = Field(description="Position in the input, from 0.")
    rank: int = Field(ge=1)
    score: float = Field(ge=0, le=1, description="Never rises down the list. Not a probability.")
    seen: bool = Field(False, description="Whether the model judged this candidate.")
    model_rank: int | None = None
    model_score: float | None = None
    first_stage: FirstStage
    shortlist: Placing | None = None
    backup: Placing | None = None
    truncated: bool = False
    cut: Cut | None = None
    notes: tuple[Note, ...] = ()
    given: Candidate | None = Field(None, exclude=True, repr=False)

    @property
    def candidate(self) -> Candidate:
        """The caller's own candidate."""
        if self.given is None:
            raise UsageError("Stored results hold no candidates; look this one up by id or index.")
        return self.given


class Call(Value):
    """One attempt at one window."""

    round: int
    window: int = Field(description="Position among the windows of its round, from 1.")
    attempt: int = 1
    ids: tuple[str, ...] = Field(description="The candidates shown, in order.")
    order: tuple[str, ...] | None = Field(None, description="The validated answer.")
    input_digest: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    seconds: float
    outcome: CallOutcome
    detail: str = ""
    reused: Literal["cache", "recording"] | None = Field(None, description="Not made again.")


class Usage(Value):
    """What the calls added up to, less those that were reused."""

    calls: int = 0
    rounds: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = Field(None, description="US dollars; null when the price is unknown.")
    seconds: float = 0.0

    @classmethod
    def of(cls, calls: Sequence[Call], seconds: float) -> Self:
        calls = [call for call in calls if not call.reused]
        billed = [call.cost for call in calls if call.outcome == "ok" or call.cost is not None]
        return cls(
            calls=len(calls),
            rounds=len({call.round for call in calls}),
            input_tokens=sum(call.input_tokens or 0 for call in calls),
            output_tokens=sum(call.output_tokens or 0 for call in calls),
            cost=sum(filter(None, billed), 0.0) if billed and None not in billed else None,
            seconds=seconds,
        )


class Revisions(Value):
    """Everything that a ranking depends on, besides the input."""

    model: str
    model_answered: str | None = None
    weights_digest: str | None = None
    precision: str | None = None
    prompt: str | None = None
    prompt_version: str | None = None
    prompt_digest: str | None = None
    tokenizer: str | None = None
    reply_schema: str | None = None
    context_tokens: int | None = None
    context_source: ContextSource | None = None
    adaptations: tuple[str, ...] = Field((), description="Parameters the endpoint rejected.")
    schedule: str | None = None
    settings: dict[str, JsonValue] = Field({}, description="The other settings that shape scores.")
    query: str | None = Field(None, description="The caller's own revision of the query.")


class CandidateCounts(Value):
    """How many candidates each step took."""

    received: int
    eligible: int = Field(description="What the hard filters left.")
    depth: int
    depth_reduced_from: int | None = Field(
        None, description="Set when the budget or the deadline lowered it."
    )
    window: int | None = Field(None, description="The largest window that the scorer allowed.")
    top_n: int | None = None


class StageRecord(Value):
    """What a shortlist's or a backup's model did."""

    size: int = Field(description="How many a shortlist picked, or a backup was to rank.")
    reason: Cause | None = None
    usage: Usage
    revisions: Revisions
    calls: tuple[Call, ...]


class Citation(Value):
    """One passage of the evidence."""

    label: str
    id: str
    text: str = Field(repr=False)
    tokens: int
    cut: Cut | None = None


class Evidence(Value):
    """The passages that fit the evidence budget."""

    max_passages: int | None
    max_tokens: int | None
    tokens: int
    citations: tuple[Citation, ...]

    @property
    def text(self) -> str:
        """The passages as one block for a generation prompt."""
        return "\n\n".join(f"[{each.label}] {each.text}" for each in self.citations)


class Result(Value):
    """A ranking, and the truth about how it was made."""

    format: Literal[1, 2] = 2
    query_id: str
    trace_id: str
    status: Status
    rerank_applied: bool
    reason: Cause | None = None
    detail: str = ""
    ordered_by: Orderer
    score_kind: Literal["model", "rank"]
    items: tuple[Item, ...]
    dropped: tuple[Item, ...] = Field((), description="Removed by policies, with their notes.")
    filtered: dict[str, int] = Field({}, description="Counts by reason; never which ones.")
    query_truncated: bool = False
    instruction_read: bool | None = Field(
        None, description="Whether a scorer behind this order read it; null when none was given."
    )
    insufficient_evidence: bool | None = Field(
        None, description="True when nothing passed a threshold; null when none was applied."
    )
    evidence: Evidence | None = None
    budgets: CandidateCounts
    usage: Usage
    revisions: Revisions
    calls: tuple[Call, ...] = ()
    shortlist: StageRecord | None = None
    backups: tuple[StageRecord, ...] = Field((), description="Those that were tried, in order.")
    reused: bool = Field(
        False, description="Whether an answer came from a cache or an earlier run."
    )
    resume_key: str | None = Field(
        None, description="In an output file: a digest of the request and the settings."
    )

    @property
    def every_call(self) -> list[Call]:
        """Those of the shortlist, the model and the backups."""
        backups = (call for each in self.backups for call in each.calls)
        return [*(self.shortlist.calls if self.shortlist else ()), *self.calls, *backups]


class RerankFailed(ScorerFailure):
    """Raised by `on_failure="raise"`. `result` is the fallback, with every call in it."""

    def __init__(self, cause: Cause, detail: str, result: Result) -> None:
        super().__init__(cause, detail)
        self.args = (cause, detail, result)  # what pickle rebuilds it from
        self.result = result


class BatchStopped(RerankFailed):
    """The rest of a batch would only have fallen back as well."""

    def __str__(self) -> str:
        where = f"Stopped at query {self.result.query_id!r}"
        return f"{where}, since the rest would fail too: {super().__str__()}"
