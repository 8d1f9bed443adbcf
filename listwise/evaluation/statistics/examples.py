"""Picks queries to show side by side, and gathers what is needed to see why the rankings differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Examples:
    visible: Visible
    outcomes: Mapping[str, Sequence[QueryOutcome]]
    rerankers: Mapping[str, Reranker]
    measure: str | None

    def worst_regressions(self, variants: Sequence[Variant], baseline: Variant) -> list[Regression]:
        losses = []
        for variant in variants:
            if self.measure and variant.name != FIRST_STAGE and not variant.same_as:
                changes = differences(variant, baseline, self.measure)
                ranked = sorted((change, position) for position, change in changes.items())
                losses += [(lost, p, variant) for lost, p in ranked[:_PER_VARIANT] if lost < -1e-9]
        losses.sort(key=lambda loss: loss[:2])
        return [self.side_by_side(position, baseline, variant) for _, position, variant in losses]

    def side_by_side(self, position: int, left: Variant, right: Variant) -> Regression:
        case = self.visible.cases[position]
        return Regression(
            query_id=case.id,
            query=case.asked.query.text,
            baseline=self._side(left, position),
            variant=self._side(right, position),
        )

    def _side(self, variant: Variant, position: int) -> Side:
        case, row = self.visible.cases[position], variant.queries[position]
        result = self.outcomes[variant.name][position].result
        top = []
        for doc_id in row.ranking[:_ROWS]:
            document = self.visible.document(case, doc_id)
            text = " — ".join(filter(None, [document.title, document.text])) if document else ""
            excerpt = for_terminal(text, _EXCERPT_CHARS)
            top.append(Placed(id=doc_id, grade=case.judgments.get(doc_id), text=excerpt))
        return Side(
            variant=variant.name,
            score=row.measures[self.measure] if self.measure else None,
            reason=row.reason,
            top=top,
            exchanges=exchanges(self.rerankers[variant.name].settings.scorer, result.calls)
            if result
            else (),
        )
