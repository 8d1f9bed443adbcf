"""What an evaluation finds. `Report.save` writes JSON that fits schemas/report.schema.json."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Field

from listwise.errors import Cause, UsageError
from listwise.evaluation.data.trec import write_run
from listwise.evaluation.options import Options
from listwise.storage import FilePath, write_atomically
from listwise.types.result import Revisions, Status
from listwise.types.values import Value

FIRST_STAGE = "first-stage"

Finding = Literal["better", "worse", "no_difference", "too_few_queries", "unreliable"]


class QueryRow(Value):
    id: str
    measures: dict[str, float]
    candidate_recall: float | None = Field(description="Null: the query has no eligible positive.")
    status: Status | None = None
    reason: Cause | None = None
    ranking: tuple[str, ...] = Field((), exclude=True, repr=False)


class DepthPoint(Value):
    """What the first stage offers a reranker of this depth."""

    depth: int
    recall: float | None
    best_ndcg: float


class Conditional(Value):
    """Over the queries that have a positive within the depth."""

    queries: int
    measures: dict[str, float]
    first_stage: dict[str, float] = Field(description="The first stage on the same queries.")


class Slice(Value):
    tag: str
    value: str
    queries: int
    measures: dict[str, float]


class Operation(Value):
    """How a reranker behaved, and what it spent on all queries together."""

    fallback_rate: float = Field(description="Queries not wholly reranked, partial ones included.")
    fallback_by_cause: dict[Cause, float]
    truncation_rate: float = Field(description="Of the passages that a model read, those cut.")
    query_truncation_rate: float
    depth_reduced_rate: float = Field(0.0, description="Lowered by the budget or the deadline.")
    reused_calls: int = Field(0, description="Answered from a recording or a cache, at no cost.")
    echo_rate: float | None = Field(description="Answers that repeat the order shown.")
    calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None = Field(description="US dollars; null when the price is unknown.")
    is_paid: bool = Field(True, description="False when only free scorers were used.")
    latency_p50: float = Field(description="Seconds. A recorded call counts as long as it took.")
    latency_p95: float


class PolicyEffect(Value):
    """The top results just before the policies and after them, as means over queries."""

    sources_before: float
    sources_after: float
    positives_before: float
    positives_after: float
    measures_before: dict[str, float]
    insufficient_evidence_rate: float


class Reordering(Value):
    """The same variant, given the candidates within its depth in another order."""

    order: Literal["reversed", "shuffled"]
    measures: dict[str, float]
    overlap: float | None = Field(description="The share of the top results that stay there.")
    echo_rate: float | None
    fallback_rate: float


class Variant(Value):
    name: str
    kind: Literal["first_stage", "run", "reranker"]
    same_as: str | None = Field(None, description="Has that variant's settings, and its results.")
    revisions: Revisions | None = None
    measures: dict[str, float] = Field(description="End to end: all queries, fallbacks included.")
    depth: int = Field(description="The most candidates that a query had within the depth.")
    candidate_recall: float | None
    shortlist_recall: float | None = None
    best_ndcg: float | None
    conditional: Conditional
    unjudged_rate: float | None = Field(description="The share of the top results with no grade.")
    operation: Operation | None = None
    policies: PolicyEffect | None = None
    reorderings: tuple[Reordering, ...] = ()
    slices: tuple[Slice, ...]
    queries: tuple[QueryRow, ...]

    @property
    def fallback_rate(self) -> float:
        return self.operation.fallback_rate if self.operation else 0.0

    def save_run(self, path: FilePath) -> None:
        """Write a TREC run that trec_eval reads in our order."""
        write_run({row.id: row.ranking for row in self.queries}, path, self.name)


class Paired(Value):
    """A paired test of per-query differences."""

    difference: float
    interval: tuple[float, float] | None = Field(
        None, description="At 1 - alpha, uncorrected. Null when all differ by the same amount."
    )
    p_value: float
    wins: int
    ties: int
    losses: int
    spread: float = Field(0.0, exclude=True)

    @property
    def query_count(self) -> int:
        return self.wins + self.ties + self.losses

    @property
    def most_lost(self) -> float:
        """The largest mean loss that the interval allows."""
        return -min(self.interval or [self.difference])


class Comparison(Paired):
    """One variant against the baseline, query by query, on the main measure."""

    variant: str
    corrected_p_value: float = Field(description="By Holm's method, over all comparisons.")
    left_out: int = Field(0, description="Queries on which either met an outage.")
    finding: Finding
    verdict: str


class Exchange(Value):
    """One attempt at one window, word for word."""

    round: int
    window: int
    attempt: int
    ids: tuple[str, ...]
    system: str = Field(repr=False)
    user: str = Field(repr=False)
    reply: str | None = Field(repr=False)
    outcome: str


class Placed(Value):
    id: str
    grade: int | None
    text: str = Field(repr=False)


class Side(Value):
    variant: str
    score: float | None
    reason: Cause | None
    top: tuple[Placed, ...]
    exchanges: tuple[Exchange, ...]


class Regression(Value):
    """A query on which two variants differ, with both rankings."""

    query_id: str
    query: str = Field(repr=False)
    baseline: Side
    variant: Side


class Overlap(Value):
    """How far two variants agree, as means over the queries."""

    variants: tuple[str, str]
    same_first: float
    similarity: float = Field(description="The share of results in common, averaged over depths.")


class Judge(Value):
    """A model that gave some of the grades."""

    model: str
    share: float = Field(description="Of the graded top results, those with its grade.")
    checked: int = Field(description="Its pairs that have a person's or the data's own grade too.")
    kappa: float | None = Field(description="Cohen's, on those pairs.")
    agrees_poorly: bool
    contestants: tuple[str, ...] = Field(description="The variants that rank with the same model.")


class Recommendation(Value):
    variant: str | None = Field(description="Null when the grades allow none.")
    best: str | None = Field(None, description="The one with the highest mean within the limits.")
    is_sure: bool = False
    reasons: tuple[str, ...]
    settings: str | None = Field(None, description="The variant's settings file, as TOML.")

    @property
    def headline(self) -> str:
        if self.variant is None:
            return "No recommendation yet."
        choice = "Keep the first stage" if self.variant == FIRST_STAGE else f"Ship {self.variant}"
        return f"{choice}." if self.is_sure else f"{choice} for now; the evidence is thin."


class Report(Value):
    """Its JSON holds IDs and figures, and no query or passage."""

    format: Literal[1, 2] = 2
    dataset: str
    options: Options
    recommendation: Recommendation | None = None
    measure: str | None = Field(description="On which comparisons rest. Null: there are no grades.")
    baseline: str
    query_count: int
    without_positive: tuple[str, ...] = Field(
        description="Queries with no eligible positive. Recall leaves them out."
    )
    filtered: dict[str, int] = Field(description="Counts by reason; never which ones.")
    recall_curve: tuple[DepthPoint, ...]
    variants: tuple[Variant, ...]
    comparisons: tuple[Comparison, ...]
    gate_failures: tuple[str, ...] | None = Field(description="Null: there is no gate.")
    gate_doubts: tuple[str, ...] = Field((), description="Where it had too little evidence.")
    judges: tuple[Judge, ...] = ()
    overlaps: tuple[Overlap, ...] = ()
    most_different: tuple[str, ...] = Field((), description="With no grades: queries to look at.")
    notes: tuple[str, ...]
    regressions: tuple[Regression, ...] = Field((), exclude=True, repr=False)
    differences: tuple[Regression, ...] = Field((), exclude=True, repr=False)

    @property
    def gate(self) -> Literal["passed", "failed", "inconclusive"] | None:
        if self.gate_failures is None:
            return None
        return "failed" if self.gate_failures else "inconclusive" if self.gate_doubts else "passed"

    def __getitem__(self, name: str) -> Variant:
        for variant in self.variants:
            if variant.name == name:
                return variant
        names = ", ".join(variant.name for variant in self.variants)
        raise UsageError(f"The report has no variant {name!r}; it has {names}.")

    def as_json(self) -> str:
        return json.dumps(self.model_dump(mode="json"), indent=2) + "\n"

    def save(self, path: FilePath) -> None:
        write_atomically(Path(path), self.as_json())
