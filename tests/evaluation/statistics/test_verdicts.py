"""`python -m tests.evaluation.statistics.test_verdicts` prints the rates of false verdicts."""

import random

import numpy as np
import pytest
from scipy import stats

from listwise import Reranker, UsageError
from listwise.evaluation import Gate, Options, evaluate
from listwise.evaluation.statistics.significance import holm, paired_test
from listwise.testing import FailingScorer, ScriptedScorer
from tests.evaluation.samples import dataset, idle, lines, perfect


def test_the_paired_test_is_scipys():
    before, after = np.random.default_rng(0).random((2, 40))
    ours, theirs = paired_test(list(after - before), 0.05), stats.ttest_rel(after, before)
    assert ours.p_value == pytest.approx(theirs.pvalue)
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval()))


def test_a_few_equal_wins_prove_nothing():
    assert paired_test([0.3] * 4, 0.05).p_value == 0.125
    assert paired_test([0.3] * 4 + [0.0] * 39, 0.05).p_value == 0.125
    assert paired_test([0.3], 0.05).interval is None


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.5]) == pytest.approx([0.04, 0.09, 0.09, 0.5])


def false_verdict_rate(queries, variants, tied, trials, seed=0):
    """Simulated: every variant draws its skewed scores from the baseline's own distribution."""
    draw, wrong = np.random.default_rng(seed), 0
    for _ in range(trials):
        baseline, *others = draw.beta(2, 1, (variants + 1, queries))
        changes = [(each - baseline) * (draw.random(queries) >= tied) for each in others]
        wrong += min(holm([paired_test(each.tolist(), 0.05).p_value for each in changes])) <= 0.05
    return wrong / trials


NULL_CASES = [(43, 1, 0), (43, 5, 0), (43, 1, 0.7), (12, 1, 0)]


@pytest.mark.parametrize(("queries", "variants", "tied"), NULL_CASES)
def test_false_verdicts_stay_near_the_stated_rate(queries, variants, tied):
    assert 0.02 <= false_verdict_rate(queries, variants, tied, trials=600) <= 0.07


def finding(queries, variants, **options):
    return evaluate(dataset(lines(queries)), variants, Options(**options)).comparisons[-1]


def test_plain_verdicts():
    better = finding(8, perfect())
    assert (better.finding, better.wins, better.ties, better.losses) == ("better", 8, 0, 0)
    assert finding(8, {"a": perfect(), "b": idle()}, baseline="a").finding == "worse"
    assert finding(3, perfect()).verdict.startswith("Too few queries to tell")
    assert finding(8, idle()).finding == "too_few_queries"
    assert finding(25, idle()).finding == "no_difference"


def test_more_comparisons_ask_for_more_evidence():
    assert finding(6, perfect()).finding == "better"
    assert finding(6, {"a": idle(), "b": perfect()}).finding == "too_few_queries"


def test_one_random_scorer_never_differs_from_itself():
    scorer = ScriptedScorer(lambda *_: random.random())
    same = finding(10, {"a": Reranker(scorer), "b": Reranker(scorer)}, baseline="a")
    assert (same.finding, same.ties, len(scorer.windows)) == ("no_difference", 10, 10)


def gate(queries, variants, gate=None, **options):
    options = Options(gate=gate or Gate(), **options)
    return evaluate(dataset(lines(queries)), variants, options).gate_failures


def test_the_gate():
    pair = {"old": perfect(), "new": idle()}
    assert gate(8, pair) == ()
    assert gate(8, pair, baseline="old") == ("new: Worse than old, by 0.644.",)
    assert gate(8, pair | {"ok": perfect()}, Gate(variants=["ok"]), baseline="old") == ()
    assert "max_drop" in gate(3, pair, baseline="old")[0]
    assert gate(3, pair, Gate(max_drop=1), baseline="old") == ()


def test_fallbacks_are_not_taken_for_no_difference():
    broken = Reranker(FailingScorer("timeout"))
    assert finding(25, broken).finding == "unreliable"
    assert "fell back on 100% of the queries (timeout)" in gate(25, broken)[0]
    assert gate(8, {"old": broken, "new": perfect()}, baseline="old")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a", {"baseline": "b"}, "no variant 'b'"),
        ("a", {"gate": Gate(variants=["b"])}, "no variant 'b'"),
        ("a", {"baseline": "a", "gate": Gate()}, "needs a variant"),
        ("../a", {}, "letters, digits"),
        ("first-stage", {}, "another name"),
    ],
)
def test_mistakes_are_caught_before_any_call(name, options, message):
    scorer = ScriptedScorer()
    with pytest.raises(UsageError, match=message):
        finding(2, {name: Reranker(scorer)}, **options)
    assert not scorer.windows


if __name__ == "__main__":
    for each in NULL_CASES:
        print(each, false_verdict_rate(*each, trials=4000))
