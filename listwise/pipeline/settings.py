"""What a user may choose about the way of a request."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    ValidationInfo,
    WrapValidator,
    field_validator,
)

from listwise.errors import UsageError
from listwise.pipeline.cache import Cache
from listwise.policies import BuiltInPolicy, EvidenceBudget, Filters, Policy, Threshold
from listwise.schedules import Schedule, Sliding, schedule_named
from listwise.scorers.base import Scorer
from listwise.scorers.local import CrossEncoder
from listwise.text.fields import DEFAULT_FIELDS, View
from listwise.types.budget import Budget
from listwise.types.declaring import beside_file, flag
from listwise.types.values import Count, Seconds, Value, as_count

# So that a long list cannot run up a bill, or wait for hundreds of calls.
_DEFAULT_DEPTH = 100


def _checked_scorer(scorer: Any) -> Any:
    if not isinstance(scorer, Scorer):
        raise UsageError(
            "Expected a scorer, such as LLM(...), CrossEncoder(...) or your subclass of Scorer, "
            f"not {type(scorer).__name__}."
        )
    if scorer.max_window is not None and scorer.max_window < 2:
        raise UsageError("A scorer's max_window must be at least 2, or None for any number.")
    return scorer


@dataclass(frozen=True)
class Shortlist:
    """A cheap model picks the few candidates that the main one orders.

    With `fuse`, the two models' orders are merged by reciprocal rank.
    """

    size: int = 20
    scorer: Scorer = field(default_factory=CrossEncoder)
    fuse: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", as_count("shortlist", self.size))
        _checked_scorer(self.scorer)


def _as_policy(given: Any, built_in: Any, info: ValidationInfo) -> Any:
    if isinstance(given, dict) and given == {"kind": "threshold", "file": given.get("file")}:
        return Threshold.load(beside_file(str(given["file"]), info))
    if isinstance(given, Policy):
        return given
    return built_in({"kind": given} if isinstance(given, str) else given)


def _as_cache(given: object) -> object:
    return (Cache() if given else None) if isinstance(given, bool) else given


def one_or_several(given: object) -> object:
    return given if isinstance(given, list | tuple) else [given]


def default_depth(scorer: Scorer) -> int | None:
    return _DEFAULT_DEPTH if scorer.costs_money or scorer.max_window else None


_AnyScorer = Annotated[InstanceOf[Scorer], BeforeValidator(_checked_scorer)]


class RequestSettings(Value):
    """Those that read the same as a `Reranker`'s arguments and in a settings file."""

    depth: Count | None = flag(
        None, "How many to rerank. By default 100, or all for a local model."
    )
    deadline: Seconds = flag(60.0, "Seconds for each query, waits included. By default 60.")
    on_failure: Literal["first_stage", "partial", "empty", "raise"] = flag(
        "first_stage", "first_stage (the default), partial, empty or raise."
    )
    top_n: Count | None = flag(None, "How many to return. By default all.")
    fields: Annotated[tuple[str, ...], AfterValidator(lambda names: View(names).names)] = Field(
        DEFAULT_FIELDS, description="Everything that a model is allowed to see."
    )
    budget: Budget = Field(Budget(), description="Caps on each request's calls, tokens and cost.")
    filters: Filters = Field(Filters(), description="Additions to the hard filters.")
    policies: tuple[Annotated[BuiltInPolicy, WrapValidator(_as_policy)], ...] = Field(
        (), description="Rules applied after the model, in this order."
    )
    evidence: EvidenceBudget | None = Field(None, description="Also select passages to cite.")
    cache: Annotated[Cache | None, BeforeValidator(_as_cache, Cache | bool | None)] = flag(
        None, "Reuse the ranking for a repeated request, for ten minutes."
    )

    @field_validator("policies", mode="before")
    @classmethod
    def _not_just_one(cls, given: object) -> object:
        if isinstance(given, Policy):  # it would iterate into its fields
            raise ValueError("must be a list")
        return given


class RerankerSettings(RequestSettings):
    """A `Reranker`'s arguments."""

    model_config = ConfigDict(allow_inf_nan=True)  # for a deadline

    scorer: _AnyScorer = Field(default_factory=CrossEncoder)
    backup: Annotated[tuple[_AnyScorer, ...], BeforeValidator(one_or_several)] = ()
    schedule: Annotated[
        InstanceOf[Schedule],
        BeforeValidator(lambda given: schedule_named(given) if isinstance(given, str) else given),
    ] = Sliding()
    shortlist: Annotated[
        InstanceOf[Shortlist] | None,
        BeforeValidator(lambda s: s if isinstance(s, Shortlist | None) else Shortlist(s)),
    ] = None

    @property
    def usual_scorers(self) -> list[Scorer]:
        """Those that every request goes through, in that order."""
        return [self.shortlist.scorer, self.scorer] if self.shortlist else [self.scorer]

    @property
    def scorers(self) -> list[Scorer]:
        return [*self.usual_scorers, *self.backup]

    @property
    def max_depth(self) -> int | None:
        return self.depth or default_depth(self.usual_scorers[0])
