"""Picks the queries on which variants lost most, and gathers what is needed to see why."""

from collections.abc import Mapping, Sequence

from listwise.evaluation.data.visibility import Visible
from listwise.evaluation.findings import FIRST_STAGE, Placed, Regression, Side, Variant
from listwise.evaluation.running.outcome import QueryOutcome
from listwise.evaluation.running.transcript import exchanges
from listwise.evaluation.statistics.verdicts import differences
from listwise.reranker import Reranker
from listwise.text.safety import for_terminal

_PER_VARIANT = 3
_ROWS = 10
_EXCERPT_CHARS = 280


def worst_regressions(
    visible: Visible,
    variants: Sequence[Variant],
    baseline: Variant,
    measure: str,
    outcomes: Mapping[str, Sequence[QueryOutcome]],
    rerankers: Mapping[str, Reranker],
) -> list[Regression]:
    def side(variant: Variant, position: int) -> Side:
        case, row = visible.cases[position], variant.queries[position]
        result = outcomes[variant.name][position].result
        top = []
        for doc_id in row.ranking[:_ROWS]:
            document = visible.document(case, doc_id)
            text = " — ".join(filter(None, [document.title, document.text])) if document else ""
            excerpt = for_terminal(text, _EXCERPT_CHARS)
            top.append(Placed(id=doc_id, grade=case.judgments.get(doc_id), text=excerpt))
        return Side(
            variant=variant.name,
            score=row.measures[measure],
            reason=row.reason,
            top=top,
            exchanges=exchanges(rerankers[variant.name].settings.scorer, result.calls)
            if result
            else (),
        )

    losses = []
    for variant in variants:
        if variant.name != FIRST_STAGE and not variant.same_as:
            ranked = sorted((d, p) for p, d in differences(variant, baseline, measure).items())
            losses += [(lost, p, variant) for lost, p in ranked[:_PER_VARIANT] if lost < -1e-9]
    return [
        Regression(
            query_id=visible.cases[position].id,
            query=visible.cases[position].request.query.text,
            baseline=side(baseline, position),
            variant=side(variant, position),
        )
        for _, position, variant in sorted(losses, key=lambda loss: loss[:2])
    ]
