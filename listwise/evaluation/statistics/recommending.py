"""Chooses what to ship: the cheapest, then fastest, variant not shown to be worse than the best."""

import math
from collections.abc import Iterator, Sequence

from listwise.evaluation.findings import FIRST_STAGE, Recommendation, Variant
from listwise.evaluation.options import Options
from listwise.evaluation.statistics.significance import holm, paired_test, queries_needed
from listwise.evaluation.statistics.verdicts import FEWEST_TO_CALL_EQUAL, differences

_MANY_UNJUDGED = 0.25
_UNEVENLY_UNJUDGED = 0.1
_PRICE_IT = "Set a price in its settings; 0 means free"
_NO_COST, _NO_LATENCY = f"its cost is not known. {_PRICE_IT}", "its latency is not known"

_Finding = tuple[bool, str]
"""Whether it leaves the choice settled, and what to tell the reader."""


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
    # A noisy variant is hard to show worse, but must not win over a cheaper one that scores more.
    chosen = next(
        each
        for place, each in enumerate(allowed)
        if each.name not in worse
        and all(each.measures[measure] > cheaper.measures[measure] for cheaper in allowed[:place])
    )
    if chosen is best:
        why = _why_best(best, [e.name for e in allowed[: allowed.index(best)]], others, measure)
    else:
        why = (
            f"It is the cheapest, then fastest, that is not shown to be worse than {best.name} "
            f"({measure} {chosen.measures[measure]:.3f} against {best.measures[measure]:.3f})."
        )
    rivals = [each for each in allowed if each is not chosen and each.name not in worse]
    findings = [
        *_closeness(chosen, rivals, measure, options, len(others)),
        *_missing_grades(chosen, rivals, allowed, options),
    ]
    is_sure = (
        all(is_settled for is_settled, _ in findings)
        and all(each.fallback_rate <= options.max_fallback_rate for each in variants)
        and {_NO_COST, _NO_LATENCY}.isdisjoint(barred.values())
    )
    reasons = [why, *(text for _, text in findings)]
    reasons += (f"{name} is ruled out: {reason}." for name, reason in barred.items())
    if unpriced := ", ".join(each.name for each in allowed if cost_of(each) is None):
        reasons.append(
            f"Where the cost is not known, it counts as the highest: {unpriced}. {_PRICE_IT}."
        )
    return Recommendation(variant=chosen.name, best=best.name, is_sure=is_sure, reasons=reasons)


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
        return _NO_COST if cost is None else f"a query costs ${cost:.2g}"
    if options.max_latency is not None and variant.name != FIRST_STAGE:
        if work is None:
            return _NO_LATENCY
        if work.latency_p95 > options.max_latency:
            return f"one query in twenty takes {work.latency_p95:.2g} s or more"
    return None


def _why_best(best: Variant, cheaper: list[str], others: list[Variant], measure: str) -> str:
    score = f"{measure} {best.measures[measure]:.3f}"
    if not others:
        return f"Nothing else can be chosen ({score})."
    if not cheaper:
        return f"It has the best score ({score}), and nothing is cheaper or faster."
    worse = f"What is cheaper or faster ranks worse: {', '.join(cheaper)}."
    return f"It has the best score ({score}). {worse}"


def _rank_alike(one: Variant, other: Variant) -> bool:
    return all(a.ranking == b.ranking for a, b in zip(one.queries, other.queries, strict=True))


def _closeness(
    chosen: Variant, rivals: Sequence[Variant], measure: str, options: Options, tests: int
) -> Iterator[_Finding]:
    """How much better than the chosen one its strongest rival could be."""
    if not rivals:
        return
    against = {
        each.name: paired_test([*differences(chosen, each, measure).values()], options.alpha)
        for each in rivals
    }
    rival, test = max(against.items(), key=lambda each: each[1].most_lost)
    count, worst = test.query_count, test.most_lost
    if count >= FEWEST_TO_CALL_EQUAL and worst < options.margin:
        yield True, f"On these grades, no other is better by more than {options.margin:g}."
        return
    sought = max(abs(test.difference), options.margin)
    needed = max(queries_needed(test.spread, sought, options.alpha / tests), FEWEST_TO_CALL_EQUAL)
    rounded = float(f"{max(needed, 1.1 * count):.2g}")
    loss = f"{rival} may be better by as much as {worst:.3f}. " if worst > 0.0005 else ""
    more = f"About {rounded:,.0f} graded queries would tell {chosen.name} from {rival}"
    yield False, f"{loss}{more}; there are {count:,}."


def _missing_grades(
    chosen: Variant, rivals: Sequence[Variant], allowed: Sequence[Variant], options: Options
) -> Iterator[_Finding]:
    """A variant that finds what nobody has graded looks worse than it is."""
    most = max(each.unjudged_rate or 0 for each in allowed)
    could_change = most - (chosen.unjudged_rate or 0) > _UNEVENLY_UNJUDGED or (
        most > _MANY_UNJUDGED and not all(_rank_alike(each, chosen) for each in rivals)
    )
    if could_change or most > _MANY_UNJUDGED:
        text = (
            f"Up to {most:.0%} of a variant's top {options.cutoff} have no grade, and count as "
            f"irrelevant{', which may decide this choice' if could_change else ''}. "
            "`listwise label` grades them."
        )
        yield not could_change, text
