"""Turns one variant's outcomes into its figures of cost and reliability."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

from listwise.evaluation.findings import Operation
from listwise.evaluation.running.outcome import QueryOutcome
from listwise.reranker import RerankerSettings
from listwise.types.result import Call, Result, Usage

# With two passages, half of all orders are an echo.
_SMALLEST_TELLING_WINDOW = 3


def share(flags: Iterable[bool]) -> float | None:
    counted = list(flags)
    return fmean(counted) if counted else None


def fallback_rate(outcomes: Sequence[QueryOutcome]) -> float:
    """Of the queries that had anything to rank; an empty one cannot fail."""
    return share(o.result.status != "reranked" for o in outcomes if o.result and o.offered) or 0.0


def echo_rate(outcomes: Sequence[QueryOutcome], settings: RerankerSettings) -> float | None:
    if settings.scorer.pointwise:
        return None
    calls = (call for each in outcomes if each.result for call in each.result.calls)
    return share(
        call.order == call.ids
        for call in calls
        if call.order and len(call.ids) >= _SMALLEST_TELLING_WINDOW
    )


def _as_if_live(result: Result, settings: RerankerSettings) -> list[Call]:
    """A variant is no cheaper for having been recorded. A cache of its own does make it so."""
    picks_free = settings.shortlist and not settings.shortlist.scorer.costs_money
    calls = result.every_call[
        len(result.shortlist.calls) if result.shortlist and picks_free else 0 :
    ]
    return [call.model_copy(update={"reused": None}) for call in calls if call.reused != "cache"]


def operation(outcomes: Sequence[QueryOutcome], settings: RerankerSettings) -> Operation:
    asked = [each for each in outcomes if each.offered]
    results = [each.result for each in asked if each.result]
    usages = [Usage.of(_as_if_live(result, settings), 0) for result in results]
    costs = [usage.cost for usage in usages if usage.input_tokens or usage.cost is not None]
    could_charge = any(each.costs_money for each in settings.usual_scorers)
    is_paid = any(costs) or (could_charge and set(costs) != {0})
    causes = Counter(result.reason for result in results if result.reason)
    p50, p95 = np.percentile([each.seconds for each in asked] or [0.0], [50, 95])
    return Operation(
        fallback_rate=fallback_rate(outcomes),
        fallback_by_cause={cause: count / len(results) for cause, count in causes.most_common()},
        truncation_rate=sum(each.cut for each in asked) / max(1, sum(o.read for o in asked)),
        query_truncation_rate=share(result.query_truncated for result in results) or 0.0,
        depth_reduced_rate=share(bool(r.budgets.depth_reduced_from) for r in results) or 0.0,
        reused_calls=sum(bool(call.reused) for result in results for call in result.every_call),
        echo_rate=echo_rate(outcomes, settings),
        calls=sum(usage.calls for usage in usages),
        input_tokens=sum(usage.input_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        cost=None if None in costs else sum(filter(None, costs)) or None,
        is_paid=is_paid,
        latency_p50=p50,
        latency_p95=p95,
    )
