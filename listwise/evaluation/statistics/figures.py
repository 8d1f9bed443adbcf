"""Turns one variant's outcomes into its figures of quality."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from listwise.errors import UsageError
from listwise.evaluation.data.case import Case
from listwise.evaluation.findings import (
    FIRST_STAGE,
    Conditional,
    DepthPoint,
    PolicyEffect,
    QueryRow,
    Reordering,
    Slice,
    Variant,
)
from listwise.evaluation.options import Options
from listwise.evaluation.running.outcome import QueryOutcome
from listwise.evaluation.running.passes import InputOrder
from listwise.evaluation.statistics.measures import Measures, Scores
from listwise.evaluation.statistics.operation import echo_rate, fallback_rate, operation, share
from listwise.policies import SourceCap
from listwise.reranker import RerankerSettings
from listwise.text.fields import read_field

_CURVE_DEPTHS = (1, 2, 3, 5, 10, 20, 50, 100, 200, 500, 1000)
_MAX_SLICES_UNASKED = 20
_UNTAGGED = "(none)"


class Figures:
    def __init__(self, cases: Sequence[Case], options: Options) -> None:
        self._cases, self._cutoff = cases, options.cutoff
        self.measures = Measures(options.measures, options.cutoff, options.relevance_level)
        self._positives = [case.positives(options.relevance_level) for case in cases]
        self._lists = [
            QueryOutcome.given(c.first_stage).without(c.own_document).ranking for c in cases
        ]
        self._is_graded = any(case.judgments for case in cases)
        self.measure = self.measures.main if self._is_graded else None
        self._first_stage = self._score(list(map(QueryOutcome.given, self._lists)))
        self._slices = _slices(cases, options.slices) if self._is_graded else {}

    def without_positive(self) -> list[str]:
        pairs = zip(self._cases, self._positives, strict=True)
        return [case.id for case, wanted in pairs if self._is_graded and not wanted]

    def recall_curve(self, also_at: Iterable[int]) -> list[DepthPoint]:
        longest = max(map(len, self._lists))
        return [
            DepthPoint(
                depth=depth,
                recall=_mean(self._recalls([each[:depth] for each in self._lists])),
                best_ndcg=fmean(
                    self.measures.best_ndcg(self._cases, self._lists, [depth] * len(self._lists))
                ),
            )
            for depth in sorted({*_CURVE_DEPTHS, *also_at, longest})
            if 0 < depth <= longest and self._is_graded
        ]

    def variant(
        self, name: str, outcomes: Sequence[QueryOutcome], settings: RerankerSettings | None
    ) -> Variant:
        cases, scores = self._cases, self._score(outcomes)
        recalls = self._recalls([each.pool for each in outcomes])
        reachable = [position for position, recall in enumerate(recalls) if recall]
        depths = [each.depth for each in outcomes]
        results = [each.result for each in outcomes if each.result]
        answered = [each for each in results if each.calls and each.rerank_applied] or results
        shortlists = [each.shortlisted for each in outcomes]
        best = self.measures.best_ndcg(cases, [each.offered for each in outcomes], depths)
        has_effect = settings and settings.policies and self._is_graded
        return Variant(
            name=name,
            kind="reranker" if settings else "first_stage" if name == FIRST_STAGE else "run",
            revisions=answered[0].revisions if answered else None,
            measures=_means(scores),
            depth=max(depths),
            candidate_recall=_mean(recalls),
            shortlist_recall=_mean(self._recalls(shortlists)) if any(shortlists) else None,
            best_ndcg=fmean(best) if self._is_graded else None,
            conditional=Conditional(
                queries=len(reachable),
                measures=_means([scores[each] for each in reachable]),
                first_stage=_means([self._first_stage[each] for each in reachable]),
            ),
            unjudged_rate=share(
                doc_id not in case.judgments
                for case, outcome in zip(cases, outcomes, strict=True)
                for doc_id in outcome.ranking[: self._cutoff]
            ),
            operation=operation(outcomes, settings) if settings else None,
            policies=self._effect(outcomes, settings) if settings and has_effect else None,
            slices=[
                Slice(
                    tag=tag,
                    value=value,
                    queries=len(members),
                    measures=_means([scores[each] for each in members]),
                )
                for (tag, value), members in self._slices.items()
            ],
            queries=[
                QueryRow(
                    id=case.id,
                    measures=own,
                    candidate_recall=recall,
                    status=outcome.result.status if outcome.result else None,
                    reason=outcome.result.reason if outcome.result else None,
                    ranking=outcome.ranking,
                )
                for case, outcome, own, recall in zip(cases, outcomes, scores, recalls, strict=True)
            ],
        )

    def reordering(
        self,
        order: InputOrder,
        usual: Sequence[QueryOutcome],
        changed: Sequence[QueryOutcome],
        settings: RerankerSettings,
    ) -> Reordering:
        def top(outcome: QueryOutcome) -> Sequence[str]:
            # Half the pool at most: a top that held all of it could never change.
            return outcome.ranking[: min(self._cutoff, outcome.depth // 2)]

        return Reordering(
            order=order,
            measures=_means(self._score(changed)),
            overlap=share(
                doc_id in top(after)
                for before, after in zip(usual, changed, strict=True)
                for doc_id in top(before)
            ),
            echo_rate=echo_rate(changed, settings),
            fallback_rate=fallback_rate(changed),
        )

    def _effect(self, outcomes: Sequence[QueryOutcome], settings: RerankerSettings) -> PolicyEffect:
        caps = (policy.field for policy in settings.policies if isinstance(policy, SourceCap))
        source_field = next(caps, "source_id")

        def sources(case: Case, ranking: Sequence[str]) -> int:
            top = set(ranking[: self._cutoff])
            found = [read_field(c, source_field) for c in case.request.candidates if c.id in top]
            # A candidate with no source is its own.
            return len({str(each) for each in found if each is not None}) + found.count(None)

        def positives(wanted: set[str], ranking: Sequence[str]) -> int:
            return len(wanted.intersection(ranking[: self._cutoff]))

        before, after = [o.before_policies for o in outcomes], [o.ranking for o in outcomes]
        return PolicyEffect(
            sources_before=fmean(map(sources, self._cases, before)),
            sources_after=fmean(map(sources, self._cases, after)),
            positives_before=fmean(map(positives, self._positives, before)),
            positives_after=fmean(map(positives, self._positives, after)),
            measures_before=_means(self.measures.score(self._cases, before)),
            insufficient_evidence_rate=fmean(
                bool(each.result and each.result.insufficient_evidence) for each in outcomes
            ),
        )

    def _score(self, outcomes: Sequence[QueryOutcome]) -> list[Scores]:
        if not self._is_graded:  # zeros would be a claim about quality
            return [{} for _ in outcomes]
        return self.measures.score(self._cases, [each.ranking for each in outcomes])

    def _recalls(self, pools: Sequence[Sequence[str]]) -> list[float | None]:
        return [
            len(wanted.intersection(pool)) / len(wanted) if wanted else None
            for wanted, pool in zip(self._positives, pools, strict=True)
        ]


def _slices(cases: Sequence[Case], asked: Sequence[str]) -> dict[tuple[str, str], list[int]]:
    tags = sorted({tag for case in cases for tag in case.tags})
    if unknown := set(asked).difference(tags):
        raise UsageError(f"No query has the tag {min(unknown)!r}; the tags are {tags}.")
    slices: dict[tuple[str, str], list[int]] = {}
    for tag in asked or tags:
        members = defaultdict(list)
        for position, case in enumerate(cases):
            members[tag, case.tags.get(tag, _UNTAGGED)].append(position)
        if asked or len(members) <= _MAX_SLICES_UNASKED:
            slices |= sorted(members.items())
    return slices


def _mean(values: Iterable[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return fmean(known) if known else None


def _means(rows: Sequence[Scores]) -> Scores:
    return {name: fmean(row[name] for row in rows) for name in rows[0]} if rows else {}
