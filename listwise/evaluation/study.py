"""Measures variants on the same queries, and makes the report."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from listwise.errors import UsageError
from listwise.evaluation.data.dataset import Dataset
from listwise.evaluation.data.trec import check_ids, read_as_trec_eval
from listwise.evaluation.data.visibility import Visible
from listwise.evaluation.findings import FIRST_STAGE, Recommendation, Report, Variant
from listwise.evaluation.options import Options
from listwise.evaluation.report.settings_file import settings_file
from listwise.evaluation.running.outcome import QueryOutcome
from listwise.evaluation.running.passes import (
    ORDERS,
    OnProgress,
    most_spent,
    pass_name,
    passes_for,
    run_passes,
)
from listwise.evaluation.running.sharing import check_recordings, originals
from listwise.evaluation.statistics.agreement import Rankings, most_different, overlaps
from listwise.evaluation.statistics.examples import Examples
from listwise.evaluation.statistics.figures import Figures
from listwise.evaluation.statistics.judges import judges_of, objection
from listwise.evaluation.statistics.recommending import recommend
from listwise.evaluation.statistics.significance import scipy_stats
from listwise.evaluation.statistics.verdicts import compare_all, judge_gate
from listwise.files.relevance import Run
from listwise.policies import Filters
from listwise.reranker import Reranker
from listwise.storage import FilePath
from listwise.types.budget import Spend

Variants = Mapping[str, Reranker | FilePath]
"""Rerankers, or the paths of existing runs, by name."""

RERANKED = "reranked"
_EXAMPLES = 5
_WITH_NO_GRADES = (
    "There are no grades, so nothing here says which variant is better.",
    "Next, run `listwise label` on an experiment file that names your variants: with --model to "
    "have an LLM grade their top results, or with --sheet to grade them yourself. For the "
    "cross-encoder alone, the requests and --grades FILE will do.",
)
_WITH_NO_POSITIVE = (
    "No result is graded as relevant, so nothing here says which variant is better.",
    "Check the grades, and the lowest grade that counts (relevance_level).",
)


def evaluate(
    dataset: Dataset,
    variants: Reranker | Variants | None = None,
    options: Options | None = None,
    *,
    filters: Filters | None = None,
    progress: OnProgress | None = None,
) -> Report:
    """Measure the first stage, and beside it a reranker or several named variants.

    `filters` are by default the rerankers' own; give them when only runs are scored.
    """
    return Study(dataset, variants, options, filters).run(progress)


def estimate(
    dataset: Dataset, variants: Reranker | Variants, options: Options | None = None
) -> dict[str, Spend]:
    """The most that each pass of `evaluate` would spend if no call is repeated. It makes none."""
    return Study(dataset, variants, options).estimate()


class Study:
    """Making one checks everything that can be checked before a model is paid for.

    `as_written` holds variants' settings as their file gave them.
    """

    def __init__(
        self,
        dataset: Dataset,
        variants: Reranker | Variants | None,
        options: Options | None = None,
        filters: Filters | None = None,
        as_written: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        named = {RERANKED: variants} if isinstance(variants, Reranker) else dict(variants or {})
        chosen = (options or Options()).model_dump(exclude_unset=True)
        self.dataset = dataset
        self.options = Options(**{"relevance_level": dataset.relevance_level} | chosen)
        self.names = [FIRST_STAGE, *named]
        _check_names(list(named), self.options)
        self.rerankers = {n: each for n, each in named.items() if isinstance(each, Reranker)}
        if self.rerankers and not dataset.has_text:
            raise UsageError("Reranking needs the texts: name the corpus and the queries too.")
        check_recordings(self.rerankers)
        self._notes = list(dataset.notes)
        self._runs = {
            name: self._read(each) for name, each in named.items() if not isinstance(each, Reranker)
        }
        in_runs = (
            d for run in self._runs.values() for c in dataset.cases for d in run.get(c.id, ())
        )
        self.filters, self._as_written = _common_filters(self.rerankers, filters), as_written or {}
        self.visible = Visible(dataset, self.filters, in_runs)
        self.cases = self.visible.cases
        self._figures = Figures(self.cases, self.options)
        self._passes = passes_for(self.rerankers, self.cases, self.options)
        scipy_stats()

    def check_ids_suit_runs(self) -> None:
        check_ids(each for case in self.cases for each in (case.id, *case.first_stage))

    def estimate(self) -> dict[str, Spend]:
        return {each.name: most_spent(each) for each in self._passes}

    def given_rankings(self) -> dict[str, list[Sequence[str]]]:
        """Those of the first stage and of run files."""
        rankings: dict[str, list[Sequence[str]]] = {
            FIRST_STAGE: [c.first_stage for c in self.cases]
        }
        for name, run in self._runs.items():
            rankings[name] = [self.visible.among(c, run.get(c.id, ())) for c in self.cases]
        return rankings

    def run(self, progress: OnProgress | None = None) -> Report:
        options, figures, measure = self.options, self._figures, self._figures.measure
        outcomes, original = self.outcomes(progress), originals(self.rerankers)
        outcomes |= {name: outcomes[first] for name, first in original.items()}
        variants = [self._variant(name, original.get(name, name), outcomes) for name in self.names]
        baseline = variants[self.names.index(options.baseline or FIRST_STAGE)]
        rankings = {e.name: [row.ranking for row in e.queries] for e in variants if not e.same_as}
        examples = Examples(self.visible, outcomes, self.rerankers, measure)
        return Report(
            dataset=self.dataset.name,
            options=options,
            measure=measure,
            baseline=baseline.name,
            query_count=len(self.cases),
            without_positive=figures.without_positive(),
            filtered=dict(sorted(self.visible.filtered.items())),
            recall_curve=figures.recall_curve(each.depth for each in variants),
            variants=variants,
            overlaps=overlaps(rankings, options.cutoff),
            notes=[*dict.fromkeys(self._notes), *self._late(outcomes)],
            regressions=examples.worst_regressions(variants, baseline),
            **self._verdicts(variants, baseline, measure)
            if measure
            else self._with_no_grades(variants, rankings, examples),
        )

    def _verdicts(self, variants: list[Variant], baseline: Variant, measure: str) -> dict[str, Any]:
        options = self.options
        models = {name: [name] for name in self._runs} | {
            name: [scorer.revisions().model for scorer in each.settings.usual_scorers]
            for name, each in self.rerankers.items()
        }
        judges = judges_of(self.cases, self.dataset.provenance, variants, models, options.cutoff)
        against = objection(judges)
        comparisons = compare_all(variants, baseline, measure, options, against)
        failures, doubts = judge_gate(comparisons, options.gate) if options.gate else (None, [])
        advice = None
        if against:
            advice = Recommendation(variant=None, reasons=[against[0].upper() + against[1:]])
        elif not any(each.measures[measure] for each in variants):
            advice = Recommendation(variant=None, reasons=_WITH_NO_POSITIVE)
        elif comparisons:
            advice = recommend(variants, measure, options)
            if reranker := self.rerankers.get(name := advice.variant or ""):
                text = settings_file(reranker, self._as_written.get(name))
                advice = advice.model_copy(update={"settings": text})
        return {
            "recommendation": advice,
            "judges": judges,
            "comparisons": comparisons,
            "gate_failures": failures,
            "gate_doubts": doubts,
        }

    def _with_no_grades(
        self, variants: list[Variant], rankings: Rankings, examples: Examples
    ) -> dict[str, Any]:
        by_name = {each.name: each for each in variants}
        differences = [
            examples.side_by_side(position, by_name[one], by_name[other])
            for position, one, other in most_different(rankings, self.options.cutoff, _EXAMPLES)
        ]
        return {
            "recommendation": Recommendation(variant=None, reasons=_WITH_NO_GRADES),
            "comparisons": (),
            "gate_failures": ["There are no grades to judge by."] if self.options.gate else None,
            "differences": differences,
            "most_different": [each.query_id for each in differences],
        }

    def outcomes(self, progress: OnProgress | None) -> dict[str, list[QueryOutcome]]:
        outcomes = {
            name: list(map(QueryOutcome.given, each))
            for name, each in self.given_rankings().items()
        }
        outcomes |= run_passes(self._passes, self.options.concurrency, progress)
        own = [case.own_document for case in self.cases]
        self_hits = sum(
            any(doc_id in each[position].offered for each in outcomes.values())
            for position, doc_id in enumerate(own)
        )
        if self_hits:
            self._notes.append(
                f"Queries that retrieved themselves: {self_hits:,}. As in BEIR, a document with "
                "the query's own ID is left out of every ranking."
            )
        return {name: list(map(QueryOutcome.without, each, own)) for name, each in outcomes.items()}

    def _variant(
        self, name: str, first: str, outcomes: Mapping[str, list[QueryOutcome]]
    ) -> Variant:
        if name not in self.rerankers:
            return self._figures.variant(name, outcomes[name], None)
        settings = self.rerankers[name].settings
        reorderings = tuple(
            self._figures.reordering(order, outcomes[name], changed, settings)
            for order in ORDERS
            if (changed := outcomes.get(pass_name(first, order)))
        )
        return self._figures.variant(name, outcomes[name], settings).model_copy(
            update={"reorderings": reorderings, "same_as": None if first == name else first}
        )

    def _read(self, path: FilePath) -> Run:
        run, ties = read_as_trec_eval(path)
        missing = sum(case.id not in run for case in self.dataset.cases)
        if missing == len(self.dataset.cases):
            raise UsageError(f"{path} and {self.dataset.name} have no query ID in common.")
        self._notes += ties
        if missing:
            self._notes.append(f"Judged queries that {path} lacks, which score 0: {missing:,}.")
        return run

    def _late(self, outcomes: Mapping[str, list[QueryOutcome]]) -> Iterator[str]:
        """Recorded answers come at once, which can rescue a query that had run out of time."""
        for name, reranker in self.rerankers.items():
            settings = reranker.settings
            late = sum(
                each.seconds > (case.asked.deadline or settings.deadline)
                for case, each in zip(self.cases, outcomes[name], strict=True)
                if each.result and each.result.status == "reranked"
            )
            if late and settings.scorer.recording:
                yield (
                    f"Queries of {name} that met the deadline only because their answers were "
                    f"recorded, and would have fallen back live: {late:,}."
                )


def _check_names(names: Sequence[str], options: Options) -> None:
    for name in names:
        if name == FIRST_STAGE:
            raise UsageError(f"{FIRST_STAGE} is always measured; give this variant another name.")
        if not re.fullmatch(r"\w[\w.@+-]{0,79}", name):  # it also names a run and its file
            raise UsageError(f"Name the variant {name!r} with letters, digits and . @ + - _ only.")
    known, baseline = [FIRST_STAGE, *names], options.baseline or FIRST_STAGE
    gated = options.gate.variants if options.gate else ()
    for name in (baseline, *gated):
        if name not in known:
            raise UsageError(f"There is no variant {name!r}; there are {', '.join(known)}.")
    if options.gate and (baseline in gated or not (gated or set(names) - {baseline})):
        raise UsageError("A gate needs a variant other than the baseline to judge.")


def _common_filters(rerankers: Mapping[str, Reranker], given: Filters | None) -> Filters:
    for name, reranker in rerankers.items():
        given = given or reranker.settings.filters
        if reranker.settings.filters != given:
            raise UsageError(
                f"{name} has filters of its own. Variants must share them, or each would be "
                "scored against other positives."
            )
    return given or Filters()
