"""Scores rankings with ir_measures."""

from collections.abc import Mapping, Sequence
from typing import Any

from listwise.errors import UsageError, needs_extra
from listwise.evaluation.data.case import Case

Scores = dict[str, float]
"""One query's figures, by the measure's name."""

# Each is a mean over queries, higher when better, and needs no further package.
_SUPPORTED = ("nDCG", "RR", "P", "R", "AP", "Rprec", "Success")
# trec_eval's code takes a copy of all that it is given, so it gets a few queries at a time.
_BATCH_QUERIES = 20


class Measures:
    """nDCG, MRR and precision, and any further measures. Verdicts rest on `main`."""

    def __init__(self, further: Sequence[str], cutoff: int, relevance_level: int) -> None:
        self.ndcg, self._cutoff = f"nDCG@{cutoff}", cutoff
        self.names = tuple(dict.fromkeys([*further, self.ndcg, "MRR", f"P@{cutoff}"]))
        self.main = self.names[0]
        self._parsed = {name: _parse(name, relevance_level) for name in self.names}

    def score(self, cases: Sequence[Case], rankings: Sequence[Sequence[str]]) -> list[Scores]:
        return _calculate(self._parsed, cases, rankings)

    def best_ndcg(
        self, cases: Sequence[Case], rankings: Sequence[Sequence[str]], depths: Sequence[int]
    ) -> list[float]:
        """What a perfect reranker of each ranking's first `depth` would score."""

        def top(case: Case, ranking: Sequence[str], depth: int) -> list[str]:
            best = sorted(ranking[:depth], key=lambda doc_id: -case.judgments.get(doc_id, 0))
            return [*best, *ranking[depth:]][: self._cutoff]

        ideal = [top(*each) for each in zip(cases, rankings, depths, strict=True)]
        scores = _calculate({self.ndcg: self._parsed[self.ndcg]}, cases, ideal)
        return [each[self.ndcg] for each in scores]


def _parse(name: str, relevance_level: int) -> Any:
    with needs_extra("eval"):
        import ir_measures

    try:
        measure = ir_measures.parse_measure(name)
        if "rel" in measure.SUPPORTED_PARAMS and "rel" not in measure.params:
            measure = measure(rel=relevance_level)
        usable = (
            measure.NAME in _SUPPORTED
            and measure.params.keys() <= {"cutoff", "rel"}
            and all(0 < each < 2**31 for each in measure.params.values())
            and ir_measures.DefaultPipeline.supports(measure)  # type: ignore[no-untyped-call]
        )
    except (ValueError, NameError, KeyError, TypeError, AssertionError):  # it checks by assert
        usable = False
    if not usable:
        raise UsageError(
            f"Unknown measure {name!r}. Use nDCG@k, MRR, MRR@k, P@k, R@k, AP, Rprec or Success@k."
        )
    return measure


def _calculate(
    measures: Mapping[str, Any], cases: Sequence[Case], rankings: Sequence[Sequence[str]]
) -> list[Scores]:
    batches = (slice(n, n + _BATCH_QUERIES) for n in range(0, len(cases), _BATCH_QUERIES))
    return [
        row for each in batches for row in _calculate_batch(measures, cases[each], rankings[each])
    ]


def _calculate_batch(
    measures: Mapping[str, Any], cases: Sequence[Case], rankings: Sequence[Sequence[str]]
) -> list[Scores]:
    import ir_measures

    # Numbers stand in for IDs, which may hold anything, on their way into C.
    qrels: dict[str, dict[str, int]] = {}
    run: dict[str, dict[str, float]] = {}
    for number, (case, ranking) in enumerate(zip(cases, rankings, strict=True)):
        if case.judgments and ranking:
            key = {each: str(n) for n, each in enumerate({*ranking, *case.judgments})}
            qrels[str(number)] = {key[d]: max(0, grade) for d, grade in case.judgments.items()}
            run[str(number)] = {key[d]: -float(rank) for rank, d in enumerate(ranking)}
    found = ir_measures.iter_calc(set(measures.values()), qrels, run) if run else ()
    values = {(each.query_id, each.measure): float(each.value) for each in found}
    # A query with no results scores 0, and stays in the mean.
    return [
        {name: values.get((str(number), measure), 0.0) for name, measure in measures.items()}
        for number in range(len(cases))
    ]
