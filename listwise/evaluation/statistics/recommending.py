"""Chooses what to ship: the cheapest, then fastest, variant not shown to be worse than the best."""

import math
from collections.abc import Iterator, Sequence

from listwise.evaluation.findings import FIRST_STAGE, Paired, Recommendation, Variant
from listwise.evaluation.options import Options
from listwise.evaluation.statistics.significance import holm, paired_test, queries_needed
from listwise.evaluation.statistics.verdicts import FEWEST_TO_CALL_EQUAL, differences

_MANY_UNJUDGED = 0.25


def recommend(variants: Sequence[Variant], measure: str, options: Options) -> Recommendation:
    barred = {e.name: found for e in variants if (found := _obstacle(e, options))}
    allowed = sorted((e for e in variants if e.name not in barred and not e.same_as), key=_expense)
    best = max(allowed, key=lambda each: each.measures[measure])  # of equals, the cheapest
    others = [each for each in allowed if each is not best]
    tests = {
        each.name: paired_test([*differences(each, best, measure).values()], options.alpha)
        for each in others
    }
    p_values = holm([each.p_value for each in tests.values()])
    worse = {
        name
        for (name, test), p_value in zip(tests.items(), p_values, strict=True)
        if p_value <= options.alpha and test.difference < 0
    }
    chosen = next(each for each in allowed if each.name not in worse)
    if chosen is best:
        why = [_why_best(best, [e.name for e in allowed[: allowed.index(best)]], others, measure)]
    else:
        why = [
            f"It is the cheapest, then fastest, that is not shown to be worse than {best.name} "
            f"({measure} {chosen.measures[measure]:.3f} against {best.measures[measure]:.3f})."
        ]
    is_sure = all(each.fallback_rate <= options.max_fallback_rate for each in variants)
    rivals = {
        each.name: paired_test([*differences(chosen, each, measure).values()], options.alpha)
        for each in allowed
        if each is not chosen and each.name not in worse
    }
    if rivals:
        strongest = max(rivals, key=lambda name: _most_lost(rivals[name]))
        is_close, how_close = _how_close(rivals[strongest], strongest, options, len(others))
        is_sure, why = is_sure and is_close, [*why, how_close]
    why += (f"{name} is ruled out: {reason}." for name, reason in barred.items())
    why += _cautions(allowed, options)
    return Recommendation(variant=chosen.name, best=best.name, is_sure=is_sure, reasons=why)


def cost_of(variant: Variant) -> float | None:
    """US dollars for a query, if that is known."""
    work = variant.operation
    if variant.name == FIRST_STAGE or (work and not work.is_paid):
        return 0.0
    return work.cost / len(variant.queries) if work and work.cost else None


def _expense(variant: Variant) -> tuple[float, float]:
    """What is not known counts as the most."""
    cost, work = cost_of(variant), variant.operation
    latency = work.latency_p50 if work else 0 if variant.name == FIRST_STAGE else math.inf
    return math.inf if cost is None else cost, latency


def _obstacle(variant: Variant, options: Options) -> str | None:
    cost, work = cost_of(variant), variant.operation
    if variant.fallback_rate > options.max_fallback_rate:
        return f"it fell back on {variant.fallback_rate:.0%} of the queries"
    if options.max_cost is not None and (cost is None or cost > options.max_cost):
        return "its cost is not known" if cost is None else f"a query costs ${cost:.2g}"
    if options.max_latency is not None and variant.name != FIRST_STAGE:
        if work is None:
            return "its latency is not known"
        if work.latency_p95 > options.max_latency:
            return f"one query in twenty takes {work.latency_p95:.2g} s or more"
    return None


def _why_best(best: Variant, cheaper: list[str], others: list[Variant], measure: str) -> str:
    score = f"{measure} {best.measures[measure]:.3f}"
    if not others:
        return f"Nothing else can be chosen ({score})."
    if not cheaper:
        return f"It has the best score ({score}), and nothing is cheaper or faster."
    worse = f"What is cheaper or faster is shown to be worse: {', '.join(cheaper)}."
    return f"It has the best score ({score}). {worse}"


def _most_lost(test: Paired) -> float:
    return -min(test.interval or [test.difference])


def _how_close(test: Paired, rival: str, options: Options, tests: int) -> tuple[bool, str]:
    count, worst = test.wins + test.ties + test.losses, _most_lost(test)
    if count >= FEWEST_TO_CALL_EQUAL and worst < options.margin:
        return True, f"No other is better by more than {options.margin:g}."
    sought = max(abs(test.difference), options.margin)
    needed = max(queries_needed(test.spread, sought, options.alpha / tests), FEWEST_TO_CALL_EQUAL)
    loss = f"{rival} may be better by as much as {worst:.3f}. " if worst > 0.0005 else ""
    return False, (
        f"{loss}About {float(f'{max(needed, 1.1 * count):.2g}'):,.0f} graded queries would tell it "
        f"from {rival}; there are {count:,}."
    )


def _cautions(allowed: Sequence[Variant], options: Options) -> Iterator[str]:
    if unpriced := [each.name for each in allowed if cost_of(each) is None]:
        yield f"Where the cost is not known, it counts as the highest: {', '.join(unpriced)}."
    if (rate := max(each.unjudged_rate or 0 for each in allowed)) > _MANY_UNJUDGED:
        yield (
            f"Up to {rate:.0%} of a variant's top {options.cutoff} have no grade, and count as "
            "irrelevant. `listwise label` grades them."
        )
