"""Measures variants on the same queries, and makes the report."""

import re
from collections.abc import Iterator, Mapping, Sequence

from listwise.errors import UsageError
from listwise.evaluation.data.dataset import Dataset
from listwise.evaluation.data.trec import check_ids, read_as_trec_eval
from listwise.evaluation.data.visibility import Visible
from listwise.evaluation.findings import FIRST_STAGE, Report, Variant
from listwise.evaluation.options import Options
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
from listwise.evaluation.running.transcript import recording_of
from listwise.evaluation.statistics.figures import Figures
from listwise.evaluation.statistics.regressions import worst_regressions
from listwise.evaluation.statistics.significance import scipy_stats
from listwise.evaluation.statistics.verdicts import compare_all, gate_failures
from listwise.files.relevance import Run
from listwise.policies import Filters
from listwise.reranker import Reranker
from listwise.storage import FilePath
from listwise.types.budget import Spend

Variants = Mapping[str, Reranker | FilePath]
"""Rerankers, or the paths of existing runs, by name."""

RERANKED = "reranked"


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
    """Making one checks everything that can be checked before a model is paid for."""

    def __init__(
        self,
        dataset: Dataset,
        variants: Reranker | Variants | None,
        options: Options | None = None,
        filters: Filters | None = None,
    ) -> None:
        named = {RERANKED: variants} if isinstance(variants, Reranker) else dict(variants or {})
        self.dataset, self.options = dataset, options or Options()
        self.names = [FIRST_STAGE, *named]
        _check_names(list(named), self.options)
        self._rerankers = {n: each for n, each in named.items() if isinstance(each, Reranker)}
        if self._rerankers and not dataset.has_text:
            raise UsageError("Reranking needs the texts: name the corpus and the queries too.")
        check_recordings(self._rerankers)
        self._notes = list(dataset.notes)
        self._runs = {
            name: self._read(each) for name, each in named.items() if not isinstance(each, Reranker)
        }
        in_runs = (
            d for run in self._runs.values() for c in dataset.cases for d in run.get(c.id, ())
        )
        self._visible = Visible(dataset, _common_filters(self._rerankers, filters), in_runs)
        self.cases = self._visible.cases
        self._figures = Figures(self.cases, self.options)
        self._passes = passes_for(self._rerankers, self.cases, self.options)
        scipy_stats()

    def check_ids_suit_runs(self) -> None:
        check_ids(each for case in self.cases for each in (case.id, *case.first_stage))

    def estimate(self) -> dict[str, Spend]:
        return {each.name: most_spent(each) for each in self._passes}

    def run(self, progress: OnProgress | None = None) -> Report:
        options, figures, visible = self.options, self._figures, self._visible
        outcomes = {FIRST_STAGE: [QueryOutcome.given(case.first_stage) for case in self.cases]}
        for name, run in self._runs.items():
            outcomes[name] = [
                QueryOutcome.given(visible.among(c, run.get(c.id, ()))) for c in self.cases
            ]
        outcomes |= run_passes(self._passes, options.concurrency, progress)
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
        outcomes = {
            name: list(map(QueryOutcome.without, each, own)) for name, each in outcomes.items()
        }
        original = originals(self._rerankers)
        outcomes |= {name: outcomes[first] for name, first in original.items()}

        variants = [self._variant(name, original.get(name, name), outcomes) for name in self.names]
        baseline = variants[self.names.index(options.baseline or FIRST_STAGE)]
        measure = figures.measures.main
        comparisons = compare_all(variants, baseline, measure, options)
        return Report(
            dataset=self.dataset.name,
            options=options,
            measure=measure,
            baseline=baseline.name,
            query_count=len(self.cases),
            without_positive=figures.without_positive(),
            filtered=dict(sorted(visible.filtered.items())),
            recall_curve=figures.recall_curve(each.depth for each in variants),
            variants=variants,
            comparisons=comparisons,
            gate_failures=gate_failures(comparisons, options.gate) if options.gate else None,
            notes=[*dict.fromkeys(self._notes), *self._late(outcomes)],
            regressions=worst_regressions(
                visible, variants, baseline, measure, outcomes, self._rerankers
            ),
        )

    def _variant(
        self, name: str, first: str, outcomes: Mapping[str, list[QueryOutcome]]
    ) -> Variant:
        if name not in self._rerankers:
            return self._figures.variant(name, outcomes[name], None)
        settings = self._rerankers[name].settings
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
        for name, reranker in self._rerankers.items():
            settings = reranker.settings
            late = sum(
                each.seconds > (case.asked.deadline or settings.deadline)
                for case, each in zip(self.cases, outcomes[name], strict=True)
                if each.result and each.result.status == "reranked"
            )
            if late and recording_of(settings.scorer):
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
