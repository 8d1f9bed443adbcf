"""Findings as tables of text, laid out once for the terminal and the HTML page."""

from collections.abc import Sequence
from dataclasses import dataclass

from listwise.evaluation.findings import Report
from listwise.evaluation.statistics.judges import caveats

NOT_KNOWN = "-"
_IDS_NAMED = 5


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


def figure(value: float | None) -> str:
    return NOT_KNOWN if value is None else f"{value:.4f}"


def percent(value: float | None) -> str:
    return NOT_KNOWN if value is None else f"{value:.1%}"


def dollars(value: float | None) -> str:
    return "unknown" if value is None else f"${value:.2g}" if value < 0.01 else f"${value:,.2f}"


def tables(report: Report) -> dict[str, Table]:
    """Those that have rows, by a short name, in reading order."""
    every = {
        "reliability": _reliability(report),
        "spending": _spending(report),
        "order": _order(report),
    }
    if measure := report.measure:
        every = {
            "quality": _quality(report),
            "comparisons": _comparisons(report),
            "candidates": _candidates(report),
            "curve": _curve(report),
            "conditional": _conditional(report, measure),
            **every,
            "policies": _policies(report, measure),
            "slices": _slices(report, measure),
        }
    else:
        every["agreement"] = _agreement(report)
    return {name: table for name, table in every.items() if table.rows}


def grounds(report: Report) -> list[str]:
    """What a reader must know beside the recommendation."""
    reasons = report.recommendation.reasons if report.recommendation else ()
    return [*reasons, *caveats(report.judges)]


def remarks(report: Report) -> list[str]:
    found = list(report.notes)
    if lacking := report.without_positive:
        named = ", ".join(lacking[:_IDS_NAMED]) + (", …" if len(lacking) > _IDS_NAMED else "")
        found.append(
            f"Queries with no eligible positive, which recall leaves out: {len(lacking)} ({named})."
        )
    if report.filtered:
        counts = ", ".join(f"{reason} {count:,}" for reason, count in report.filtered.items())
        found.append(f"Candidates that the hard filters removed: {counts}.")
    for each in report.variants:
        if each.operation and (rate := each.operation.depth_reduced_rate):
            found.append(
                f"{each.name} reranked fewer candidates than asked on {percent(rate)} of the "
                "queries, to keep within its deadline or its budget."
            )
        if each.operation and (count := each.operation.reused_calls):
            found.append(f"Calls of {each.name} that were reused, and cost nothing now: {count:,}.")
    found += (
        f"{each.name} has the settings of {each.same_as}, so it ran once for both."
        for each in report.variants
        if each.same_as
    )
    return found


def _quality(report: Report) -> Table:
    options = report.options
    return Table(
        "End to end",
        f"All {report.query_count:,} queries, fallbacks included. A positive has grade "
        f"{options.relevance_level} or more.",
        ["Variant", *report.variants[0].measures, f"Unjudged@{options.cutoff}"],
        [
            [each.name, *map(figure, each.measures.values()), percent(each.unjudged_rate)]
            for each in report.variants
        ],
    )


def _comparisons(report: Report) -> Table:
    return Table(
        f"Against {report.baseline}",
        f"Paired t-test on {report.measure}; p is corrected by Holm's method.",
        ["Variant", "Difference", f"{1 - report.options.alpha:.0%} interval", "p", "Win/tie/loss"],
        [
            [
                each.variant,
                f"{each.difference:+.4f}",
                "{:+.3f} to {:+.3f}".format(*each.interval) if each.interval else NOT_KNOWN,
                f"{each.corrected_p_value:.3f}" if each.corrected_p_value >= 0.001 else "<0.001",
                f"{each.wins}/{each.ties}/{each.losses}",
            ]
            for each in report.comparisons
        ],
    )


def _agreement(report: Report) -> Table:
    return Table(
        "Agreement",
        f"Similarity is the share of the top {report.options.cutoff} in common, "
        "with the first places counting most.",
        ["Variants", "Same first result", "Similarity"],
        [
            [" and ".join(e.variants), percent(e.same_first), percent(e.similarity)]
            for e in report.overlaps
        ],
    )


def _candidates(report: Report) -> Table:
    shortlists = any(each.shortlist_recall is not None for each in report.variants)
    return Table(
        "Candidates within the depth",
        "The share of positives that each variant was given, and a perfect reranker's score.",
        ["Variant", "Depth", "Recall", f"Best nDCG@{report.options.cutoff}"]
        + ["Shortlist recall"] * shortlists,
        [
            [each.name, str(each.depth), figure(each.candidate_recall), figure(each.best_ndcg)]
            + [figure(each.shortlist_recall)] * shortlists
            for each in report.variants
        ],
    )


def _curve(report: Report) -> Table:
    return Table(
        "Candidate recall by depth",
        "What the first stage offers a reranker of each depth.",
        ["Depth", "Recall", f"Best nDCG@{report.options.cutoff}"],
        [[str(p.depth), figure(p.recall), figure(p.best_ndcg)] for p in report.recall_curve],
    )


def _conditional(report: Report, measure: str) -> Table:
    names = list(report.variants[0].measures)
    return Table(
        "Conditional",
        "Only the queries with a positive within the depth.",
        ["Variant", "Queries", *names, f"First stage {report.measure}"],
        [
            [
                each.name,
                str(each.conditional.queries),
                *(figure(each.conditional.measures.get(name)) for name in names),
                figure(each.conditional.first_stage.get(measure)),
            ]
            for each in report.variants
        ],
    )


def _reliability(report: Report) -> Table:
    return Table(
        "Reliability",
        "An echo is an answer that repeats the order shown.",
        ["Variant", "Fell back", "By cause", "Passages cut", "Queries cut", "Echoes"],
        [
            [
                each.name,
                percent(work.fallback_rate),
                ", ".join(f"{cause} {percent(r)}" for cause, r in work.fallback_by_cause.items())
                or NOT_KNOWN,
                percent(work.truncation_rate),
                percent(work.query_truncation_rate),
                percent(work.echo_rate),
            ]
            for each in report.variants
            if (work := each.operation)
        ],
    )


def _spending(report: Report) -> Table:
    return Table(
        "Cost and latency",
        "Totals, and seconds for a query. A recorded call counts as it did when it was made.",
        ["Variant", "Calls", "Tokens in", "Tokens out", "Cost", "p50", "p95"],
        [
            [
                each.name,
                *(f"{count:,}" for count in (work.calls, work.input_tokens, work.output_tokens)),
                dollars(work.cost) if work.is_paid else NOT_KNOWN,
                f"{work.latency_p50:.2f}",
                f"{work.latency_p95:.2f}",
            ]
            for each in report.variants
            if (work := each.operation)
        ],
    )


def _policies(report: Report, measure: str) -> Table:
    return Table(
        "Policies: coverage gained, relevance lost",
        f"The top {report.options.cutoff} before the policies and after them, as means.",
        ["Variant", "Sources", "Positives", measure, "No evidence"],
        [
            [
                each.name,
                f"{effect.sources_before:.2f} → {effect.sources_after:.2f}",
                f"{effect.positives_before:.2f} → {effect.positives_after:.2f}",
                f"{figure(effect.measures_before[measure])} → {figure(each.measures[measure])}",
                percent(effect.insufficient_evidence_rate),
            ]
            for each in report.variants
            if (effect := each.policies)
        ],
    )


def _order(report: Report) -> Table:
    rows = []
    for each in report.variants:
        if each.operation and each.reorderings:
            usual = each.measures, None, each.operation.echo_rate, each.fallback_rate
            orders = {"as given": usual} | {
                r.order: (r.measures, r.overlap, r.echo_rate, r.fallback_rate)
                for r in each.reorderings
            }
            rows += [
                [
                    f"{each.name}, {order}",
                    figure(measures.get(report.measure or "")),
                    *map(percent, rates),
                ]
                for order, (measures, *rates) in orders.items()
            ]
    return Table(
        "Order sensitivity",
        "The same candidates in another order. A model that reads them keeps its top results.",
        ["Variant and input", report.measure or "Quality", "Top kept", "Echoes", "Fell back"],
        rows,
    )


def _slices(report: Report, measure: str) -> Table:
    return Table(
        "Slices",
        f"{report.measure} by tag. They suggest where to look, and are not tested.",
        ["Slice", "Queries", *(each.name for each in report.variants)],
        [
            [
                f"{across[0].tag}: {across[0].value}",
                str(across[0].queries),
                *(figure(each.measures[measure]) for each in across),
            ]
            for across in zip(*(variant.slices for variant in report.variants), strict=True)
        ],
    )
