"""Says in plain words how each variant stands against the baseline, and applies the gate."""

from collections.abc import Sequence

from listwise.errors import OUTAGE_CAUSES
from listwise.evaluation.findings import FIRST_STAGE, Comparison, Finding, Paired, Variant
from listwise.evaluation.options import Gate, Options
from listwise.evaluation.statistics.significance import holm, paired_test, queries_needed

# With fewer, a narrow interval shows only that the hard queries have not come up yet.
FEWEST_TO_CALL_EQUAL = 20


def differences(variant: Variant, baseline: Variant, measure: str) -> dict[int, float]:
    """By the query's position, less the queries on which either met an outage."""
    return {
        position: ours.measures[measure] - theirs.measures[measure]
        for position, (ours, theirs) in enumerate(
            zip(variant.queries, baseline.queries, strict=True)
        )
        if ours.reason not in OUTAGE_CAUSES and theirs.reason not in OUTAGE_CAUSES
    }


def compare_all(
    variants: Sequence[Variant],
    baseline: Variant,
    measure: str,
    options: Options,
    objection: str | None = None,
) -> list[Comparison]:
    """An `objection` to the grades withholds every verdict."""
    others = [variant for variant in variants if variant is not baseline]
    tests = [
        paired_test([*differences(each, baseline, measure).values()], options.alpha)
        for each in others
    ]
    comparisons = []
    for variant, test, p_value in zip(others, tests, holm([t.p_value for t in tests]), strict=True):
        finding, verdict = _unmeasured(variant, baseline, options) or _measured(
            test, p_value, baseline.name, options, len(others)
        )
        if objection:
            finding, verdict = "unreliable", f"No verdict: {objection}"
        left_out = len(variant.queries) - test.query_count
        if left_out and finding != "unreliable":
            verdict += f" Queries left out for an outage: {left_out:,}."
        comparisons.append(
            Comparison(
                variant=variant.name,
                **test.model_dump(),
                corrected_p_value=p_value,
                left_out=left_out,
                finding=finding,
                verdict=verdict,
            )
        )
    return comparisons


def _unmeasured(
    variant: Variant, baseline: Variant, options: Options
) -> tuple[Finding, str] | None:
    for each in (variant, baseline):
        if each.operation and each.fallback_rate > options.max_fallback_rate:
            return "unreliable", (
                f"No verdict: {each.name} fell back on {each.fallback_rate:.0%} of the queries "
                f"({', '.join(each.operation.fallback_by_cause)}), so its figures do not "
                "measure its model."
            )
    if (variant.same_as or variant.name) == (baseline.same_as or baseline.name):
        return "no_difference", f"No different: it has the same settings as {baseline.name}."
    return None


def _measured(
    test: Paired, p_value: float, baseline: str, options: Options, comparisons: int
) -> tuple[Finding, str]:
    size, count = abs(test.difference), test.query_count
    if not count:
        return "unreliable", "No verdict: every query met an outage."
    if p_value <= options.alpha:
        finding: Finding = "better" if test.difference > 0 else "worse"
        return finding, f"{finding.capitalize()} than {baseline}, by {size:.3f}."
    if count >= FEWEST_TO_CALL_EQUAL and max(map(abs, test.interval or [size])) < options.margin:
        return "no_difference", f"No different from {baseline}, to within {options.margin:g}."
    sought = max(size, options.margin)
    needed = queries_needed(test.spread, sought, options.alpha / comparisons)
    if test.ties == count:
        advice = f" Each of the {count} scored the same."
    elif needed > count:
        rounded = float(f"{needed:.2g}")
        advice = f" A difference of {sought:.3f} would take about {rounded:,.0f} queries."
    else:
        advice = ""
    return "too_few_queries", f"Too few queries to tell it from {baseline}.{advice}"


def judge_gate(comparisons: Sequence[Comparison], gate: Gate) -> tuple[list[str], list[str]]:
    """Its failures, and its doubts."""
    failures, doubts = [], []
    for each in comparisons:
        if each.variant in gate.variants if gate.variants else each.variant != FIRST_STAGE:
            if each.finding in ("worse", "unreliable"):
                failures.append(f"{each.variant}: {each.verdict}")
            elif -each.difference > gate.max_drop:
                failures.append(
                    f"{each.variant}: It lost {-each.difference:.3f} on average, and max_drop "
                    f"is {gate.max_drop:g}."
                )
            elif each.finding == "too_few_queries" and (
                each.query_count < FEWEST_TO_CALL_EQUAL or each.most_lost > gate.max_drop
            ):
                doubts.append(
                    f"{each.variant}: With {each.query_count:,} queries, a loss of "
                    f"{gate.max_drop:g} cannot be ruled out."
                )
    return (failures + doubts, []) if gate.strict else (failures, doubts)
