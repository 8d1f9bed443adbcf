import random

import pytest

from listwise import Reranker, ScorerFailure, UsageError, Verdict
from listwise.evaluation import calibrate
from listwise.policies import Scale, Threshold
from listwise.testing import ScriptedScorer
from tests.evaluation.samples import by_value, dataset, idle, line, lines, perfect
from tests.support.helpers import Answering, llm
from tests.support.server import answer

TOP_TWO = {"d5": 1, "d4": 1}


def test_the_lowest_threshold_that_reaches_the_target():
    judged = dataset(lines(10, judgments={"d5": 1, "d3": 1}))
    strict, loose = (calibrate(judged, perfect(), target) for target in (0.9, 0.5))
    assert (strict.min_score, strict.held_out.precision, strict.held_out.recall) == (0.005, 1, 0.5)
    assert (loose.min_score, loose.held_out.recall) == (0.003, 1)
    assert (strict.tuning.queries, strict.held_out.queries) == (5, 5)


def test_the_held_out_figures_are_what_the_threshold_then_does():
    answerable = lines(10, judgments=TOP_TWO)
    hopeless = [line(f"none{n}", 3, judgments={}) for n in range(10)]
    found = calibrate(dataset(answerable + hopeless), perfect(), 0.9)
    reranker = perfect(policies=[found.threshold])
    for record in answerable + hopeless:
        result = reranker.rerank(record["query"], record["candidates"])
        assert {item.id for item in result.items} == set(record["judgments"])
    fired = reranker.counters.threshold["insufficient"]
    assert (found.tuning.fire_rate + found.held_out.fire_rate) * 10 == pytest.approx(fired)
    assert (fired, found.held_out.false_fire_rate) == (10, 0)


def noisy(queries):
    """Simulated: a passage is relevant with the probability that its score states."""
    draw, records = random.Random(1), lines(queries, 10)
    for record in records:
        values = {each["id"]: draw.randrange(1000) for each in record["candidates"]}
        record["candidates"] = [{"id": d, "text": f"value={v}"} for d, v in values.items()]
        record["judgments"] = {d: int(draw.randrange(1000) < v) for d, v in values.items()}
    return records


def test_precision_holds_on_other_queries_and_the_split_is_seeded():
    records = noisy(200)
    found = calibrate(dataset(records), perfect(), 0.8)
    low, high = found.held_out.precision_interval
    assert 0.7 < low < found.held_out.precision < high < 0.9
    assert calibrate(dataset(records[::-1]), perfect(), 0.8) == found
    assert calibrate(dataset(records), perfect(), 0.8, seed=1).held_out != found.held_out


def test_equal_scores_are_not_parted_to_reach_a_target():
    found = calibrate(dataset(lines(10)), Reranker(ScriptedScorer(lambda *_: 0.5)), 0.9)
    assert found.threshold is None
    assert found.tuning.precision == pytest.approx(1 / 6)


def test_unjudged_passages_can_be_skipped():
    judged = dataset(lines(10, judgments={"d4": 1, "d0": 0}))
    assert calibrate(judged, perfect(), 0.9).threshold is None
    assert calibrate(judged, perfect(), 0.9, skip_unjudged=True).min_score == 0.004


def test_fallbacks_and_an_old_threshold_are_set_aside():
    def moody(query, passage):
        if query in ("query 0", "query 1"):
            raise ScorerFailure("timeout")
        return by_value(query, passage)

    old = Threshold(min_score=0.9, scale=Scale(model="another"))
    reranker = Reranker(ScriptedScorer(moody), policies=[old])
    found = calibrate(dataset(lines(10, judgments=TOP_TWO)), reranker, 0.9)
    assert (found.fallbacks, found.held_out.queries, found.held_out.fire_rate) == (2, 4, 0)
    with pytest.raises(UsageError, match="and 3 were reranked without falling back"):
        calibrate(dataset(lines(5)), reranker, 0.9)


def test_an_order_is_not_a_score(server):
    for reranker in (idle(), Reranker(llm(server))):
        with pytest.raises(UsageError, match="only an order"):
            calibrate(dataset(lines()), reranker, 0.9)
    assert not server.calls


def test_two_revisions_are_not_mixed(server):
    server.script.append(answer(model="another"))
    with pytest.raises(UsageError, match="model changed"):
        calibrate(dataset(lines()), Reranker(llm(server, prompt="score@1")), 0.9)


def test_it_can_aim_at_keeping_the_answerable_queries():
    judged = dataset(noisy(400))
    found = calibrate(judged, perfect(), answerable=0.9)
    assert 0.9 <= found.tuning.answerable_kept < 0.91
    assert found.held_out.answerable_kept == pytest.approx(0.9, abs=0.06)
    with pytest.raises(UsageError, match="one target"):
        calibrate(judged, perfect(), 0.8, answerable=0.9)


def test_the_threshold_is_shown_on_the_scale_of_score():
    def logits(window):
        return Verdict(scores={each: int(each[1:]) - 3.0 for each in window}, scale="logit")

    found = calibrate(dataset(lines(10)), Reranker(Answering(logits)), 0.9)
    best = Reranker(Answering(logits)).rerank("q", line(1)["candidates"]).items[0]
    assert (found.min_score, found.on_score_scale) == (2, best.score)
    assert "0.880797 as a score" in found.table().title


def test_a_threshold_under_a_prompt_with_no_scores_says_so(server):
    threshold = calibrate(dataset(lines(10)), perfect(), 0.9).threshold
    with pytest.raises(UsageError, match="the prompt rank@1 gives only an order"):
        Reranker(llm(server), policies=[threshold]).warm_up()
