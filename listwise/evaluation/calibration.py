"""Finds the score threshold that meets a target, and tries it on other queries."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np

from listwise.errors import UsageError
from listwise.evaluation.data.case import Case
from listwise.evaluation.data.dataset import Dataset
from listwise.evaluation.data.visibility import Visible
from listwise.evaluation.report.tables import NOT_KNOWN, Table, percent
from listwise.evaluation.running.outcome import QueryOutcome
from listwise.evaluation.running.passes import OnProgress, Pass, run_passes
from listwise.evaluation.statistics.significance import scipy_stats
from listwise.policies import Scale, Threshold
from listwise.reranker import Reranker
from listwise.types.values import Value, digest
from listwise.types.verdict import ScoreRange, to_unit

MIN_QUERIES = 4
# A precision over fewer passages than this is luck.
MIN_KEPT = 5

_ORDER_ONLY = (
    "This scorer gives only an order, and a threshold needs scores. Use the cross-encoder, or a "
    "prompt such as score@1."
)


class _Scored(NamedTuple):
    score: float
    positive: bool | None
    """None when it is unjudged and such passages are skipped."""


class Performance(Value):
    """What a threshold does to the scored passages of some queries."""

    queries: int
    kept: int
    precision: float | None
    precision_interval: tuple[float, float] | None
    """95%, by resampling whole queries."""
    recall: float | None
    fire_rate: float
    """The share of queries left with nothing, and so declared to have insufficient evidence."""
    false_fire_rate: float | None
    """The same, among the queries that had a positive to keep."""
    answerable_kept: float | None
    """Of those queries, the share that kept a positive."""


@dataclass(frozen=True)
class Calibration:
    target: float
    threshold: Threshold | None
    """None if no threshold reaches the target. The figures are then those of the nearest."""
    min_score: float
    tuning: Performance
    held_out: Performance
    fallbacks: int
    """Queries left out because they were not wholly reranked."""
    other_model: int
    """Queries left out because the scorer chose another model for them than for most."""
    aim: Literal["precision", "answerable"] = "precision"
    scale: ScoreRange = "unit"

    @property
    def on_score_scale(self) -> float:
        """`min_score` is a `model_score`. This is the same cut-off as an item's `score`."""
        return to_unit(self.min_score, self.scale)

    @property
    def held_out_meets_target(self) -> bool:
        held = self.held_out
        return (
            (held.precision if self.aim == "precision" else held.answerable_kept) or 0
        ) >= self.target

    def table(self) -> Table:
        return Table(
            f"{'Threshold' if self.threshold else 'Nearest threshold'}: {self.min_score:.6g} "
            f"as a model_score, or {self.on_score_scale:.6g} as a score",
            "It fires when it leaves a query nothing, and wrongly if that query had a positive. "
            "Answered: the share of queries with a positive that keep one.",
            [
                "",
                "Queries",
                "Kept",
                "Precision",
                "95% interval",
                "Recall",
                "Fires",
                "Wrongly",
                "Answered",
            ],
            [
                [
                    name,
                    str(part.queries),
                    str(part.kept),
                    percent(part.precision),
                    " to ".join(f"{each:.0%}" for each in part.precision_interval or ())
                    or NOT_KNOWN,
                    *map(
                        percent,
                        (part.recall, part.fire_rate, part.false_fire_rate, part.answerable_kept),
                    ),
                ]
                for name, part in (("Tuning", self.tuning), ("Held out", self.held_out))
            ],
        )


def calibrate(
    dataset: Dataset,
    reranker: Reranker,
    precision: float | None = None,
    *,
    answerable: float | None = None,
    held_out: float = 0.5,
    relevance_level: int | None = None,
    skip_unjudged: bool = False,
    seed: int = 0,
    progress: OnProgress | None = None,
) -> Calibration:
    """Pick the lowest threshold whose kept passages reach `precision` on a part of the queries.

    With `answerable` instead, pick the highest that leaves a positive to that share of the queries
    which have one.

    The reranker's policies are set aside, and with `top_n` only that many passages count. An
    unjudged passage counts as not relevant, unless it is skipped.
    """
    target = answerable if precision is None else precision
    if target is None or None not in (precision, answerable):
        raise UsageError("Give one target: precision or answerable.")
    relevance_level = dataset.relevance_level if relevance_level is None else relevance_level
    if not 0 < target <= 1 or not 0 < held_out < 1 or relevance_level < 1:
        raise UsageError(
            "The target and held_out must be between 0 and 1, and relevance_level at least 1."
        )
    if not dataset.has_grades:
        raise UsageError("Calibrating needs grades. `listwise label` gets them.")
    if not reranker.settings.scorer.gives_scores:
        raise UsageError(_ORDER_ONLY)
    if not dataset.has_text:
        raise UsageError("Calibrating needs the texts: name the corpus and the queries too.")
    scipy_stats()
    cases = [c for c in Visible(dataset, reranker.settings.filters).cases if c.request.candidates]
    _check_enough(len(cases), "have candidates")
    work = Pass(
        "calibration", reranker.with_settings(policies=()), [case.request for case in cases]
    )
    [outcomes] = run_passes([work], progress=progress).values()
    usable = [
        (case, outcome.without(case.own_document))
        for case, outcome in zip(cases, outcomes, strict=True)
        if outcome.result and outcome.result.status == "reranked"
    ]
    _check_enough(len(usable), "were reranked without falling back")
    fallbacks = len(cases) - len(usable)
    # The default cross-encoder may choose its other model for a few of them.
    [(model, count)] = Counter(_model_of(outcome) for _, outcome in usable).most_common(1)
    usable = [pair for pair in usable if _model_of(pair[1]) == model]
    _check_enough(count, f"were scored by {model}")
    scale = _common_scale([outcome for _, outcome in usable])

    # By query: the passages of one query are alike, and would leak across a split by passage.
    usable.sort(key=lambda pair: digest([seed, pair[0].id]))
    queries = [_scored(*pair, relevance_level, skip_unjudged) for pair in usable]
    split = min(max(1, round(len(queries) * held_out)), len(queries) - 1)
    aim: Literal["precision", "answerable"] = "precision" if answerable is None else "answerable"
    min_score, reached = (_pick if aim == "precision" else _keeping)(queries[split:], target)
    tuning, held = (_try(min_score, part, seed) for part in (queries[split:], queries[:split]))
    measured = {f"target_{aim}": target, "tuning_queries": tuning.queries} | {
        f"held_out_{name}": value for name, value in held if isinstance(value, int | float)
    }
    threshold = Threshold(min_score=min_score, scale=scale, measured=measured) if reached else None
    other_model = len(cases) - fallbacks - count
    # Were it a guess for each query, one that shows raw scores settles it.
    score_range = max((outcome.scale for _, outcome in usable), key=lambda each: each != "unit")
    return Calibration(
        target, threshold, min_score, tuning, held, fallbacks, other_model, aim, score_range
    )


def _model_of(outcome: QueryOutcome) -> str | None:
    return outcome.result.revisions.model if outcome.result else None


def _check_enough(count: int, what: str) -> None:
    if count < MIN_QUERIES:
        raise UsageError(f"Calibrating takes {MIN_QUERIES} queries at least, and {count} {what}.")


def _common_scale(outcomes: Sequence[QueryOutcome]) -> Scale:
    if not all(each.scores for each in outcomes):
        raise UsageError(_ORDER_ONLY)
    first, *others = (Scale.of(each.result.revisions) for each in outcomes if each.result)
    if any(each != first for each in others):
        raise UsageError(
            "The model changed while it was scoring, and two revisions share no scale. Name a "
            "dated version, not an alias."
        )
    return first


def _scored(case: Case, outcome: QueryOutcome, level: int, skip_unjudged: bool) -> list[_Scored]:
    def positive(doc_id: str) -> bool | None:
        grade = case.judgments.get(doc_id)
        return None if grade is None and skip_unjudged else (grade or 0) >= level

    return [_Scored(outcome.scores[d], positive(d)) for d in outcome.ranking if d in outcome.scores]


def _pick(queries: Sequence[Sequence[_Scored]], target: float) -> tuple[float, bool]:
    """The lowest score that reaches the target, or failing that the one that comes nearest."""
    judged = [each for query in queries for each in query if each.positive is not None]
    precisions: dict[float, float] = {}
    kept = positives = 0
    for score, group in groupby(sorted(judged, reverse=True), key=lambda each: each.score):
        tied = [bool(each.positive) for each in group]  # a threshold cannot part equal scores
        kept, positives = kept + len(tied), positives + sum(tied)
        # Going lower without gaining a positive would only cost precision.
        if kept >= MIN_KEPT and (any(tied) or not precisions):
            precisions[score] = positives / kept
    if not precisions:
        raise UsageError(f"The tuning queries have under {MIN_KEPT} judged passages in all.")
    if enough := [score for score, found in precisions.items() if found >= target]:
        return min(enough), True
    return max(precisions, key=lambda score: (precisions[score], -score)), False


def _keeping(queries: Sequence[Sequence[_Scored]], share: float) -> tuple[float, bool]:
    positives = ([each.score for each in query if each.positive] for query in queries)
    best = sorted((max(each) for each in positives if each), reverse=True)
    if not best:
        raise UsageError("No tuning query has a positive among its scored passages.")
    return best[math.ceil(share * len(best) - 1e-9) - 1], True


def _try(min_score: float, queries: Sequence[Sequence[_Scored]], seed: int) -> Performance:
    passing = [[each.positive for each in query if each.score >= min_score] for query in queries]
    hits = np.array([each.count(True) for each in passing])
    kept = hits + [each.count(False) for each in passing]
    positives = np.array([sum(bool(each.positive) for each in query) for query in queries])
    fired = np.array([not each for each in passing])
    return Performance(
        queries=len(queries),
        kept=int(kept.sum()),
        precision=hits.sum() / kept.sum() if kept.any() else None,
        precision_interval=_interval(hits[kept > 0].tolist(), kept[kept > 0].tolist(), seed),
        recall=hits.sum() / positives.sum() if positives.any() else None,
        fire_rate=fired.mean(),
        false_fire_rate=fired[positives > 0].mean() if positives.any() else None,
        answerable_kept=(hits > 0)[positives > 0].mean() if positives.any() else None,
    )


def _interval(hits: list[int], kept: list[int], seed: int) -> tuple[float, float] | None:
    if len({hit / count for hit, count in zip(hits, kept, strict=True)}) < 2:
        return None  # resampling equal queries would claim certainty
    resampled = scipy_stats().bootstrap(
        (hits, kept),
        lambda hit, count, axis: hit.sum(axis) / count.sum(axis),
        paired=True,
        method="percentile",
        n_resamples=2000,
        random_state=np.random.default_rng(abs(seed)),
    )
    low, high = resampled.confidence_interval
    return float(low), float(high)
