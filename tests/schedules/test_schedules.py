import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from listwise import Consensus, Dealt, Reranker, Retries, Sliding, UsageError
from listwise.files import read_run
from listwise.schedules.base import Walker
from listwise.scorers.llm.replies import read_reply
from tests.support.helpers import Answering, ids, llm, passages
from tests.support.server import after, error, perfect, silence

windows = st.integers(2, 25)
slidings = windows.flatmap(
    lambda window: st.builds(Sliding, st.just(window), st.integers(1, window - 1))
)
schedules = slidings | st.builds(Dealt, windows) | st.builds(Consensus, windows)


def play(schedule, count, judge, window=None):
    walker = Walker(schedule.walk(count, window or schedule.window))
    return walker.finish(judge), walker.order


def by(merit):
    return lambda window: sorted(window, key=merit.__getitem__)


@given(schedules, st.integers(1, 150), windows, st.randoms(use_true_random=False))
def test_any_answers_give_a_permutation_and_everyone_is_shown(schedule, count, allowed, random):
    window = min(allowed, schedule.window)

    def erratic(shown):
        return None if random.random() < 0.2 else random.sample(shown, len(shown))

    rounds, order = play(schedule, count, erratic, window)
    asked = [each for windows in rounds for each in windows]
    assert sorted(order) == list(range(count))
    assert all(0 < len(set(each)) == len(each) <= window for each in asked)
    assert {candidate for each in asked for candidate in each} == set(range(count))


@given(schedules, st.integers(1, 150).flatmap(lambda count: st.permutations(range(count))))
def test_the_best_finishes_first_wherever_it_starts(schedule, merit):
    _, order = play(schedule, len(merit), by(merit))
    assert order[0] == merit.index(0)


@given(slidings, st.integers(1, 150).flatmap(lambda count: st.permutations(range(count))))
def test_a_perfect_judge_gives_the_exact_top_of_a_sliding_walk(schedule, merit):
    _, order = play(schedule, len(merit), by(merit))
    exact = schedule.window - schedule.step
    assert order[:exact] == by(merit)(range(len(merit)))[:exact]


@given(schedules, st.integers(1, 150), st.sampled_from([lambda shown: shown, lambda shown: None]))
def test_a_model_that_echoes_or_fails_changes_nothing(schedule, count, judge):
    assert play(schedule, count, judge)[1] == list(range(count))


@pytest.mark.parametrize(
    ("schedule", "count", "calls_per_round"),
    [
        (Sliding(), 100, [1] * 9),
        (Sliding(), 15, [1]),
        (Sliding(), 25, [1, 1]),
        (Dealt(), 20, [1]),
        (Dealt(), 100, [5, 1]),
        (Dealt(), 1000, [50, 10, 2, 1]),
        (Consensus(), 100, [5, 4]),
        (Consensus(), 2, [2]),
    ],
)
def test_calls_and_rounds(schedule, count, calls_per_round):
    assert [len(each) for each in play(schedule, count, sorted)[0]] == calls_per_round


def test_dealt_keeps_a_sensible_order_below_the_final():
    _, order = play(Dealt(), 100, lambda shown: sorted(shown, reverse=True))
    assert all(abs(99 - candidate - place) < 5 for place, candidate in enumerate(order))


def test_consensus_cancels_a_position_bias_that_misleads_one_final():
    def biased(shown):  # the later a candidate, the better; but the earlier shown, far better still
        return sorted(shown, key=lambda each: 1.5 * shown.index(each) - each)

    assert play(Dealt(), 20, biased)[1][0] == 0
    assert play(Consensus(), 20, biased)[1][0] >= 10


@pytest.mark.parametrize("sizes", [(1, 0), (4, 4), (4, -1), (4.0, 2)])
def test_sizes_that_cannot_work_are_refused(sizes):
    with pytest.raises(UsageError):
        Sliding(*sizes)


def test_hands_are_asked_at_once(server):
    server.default = after(0.2)
    result = Reranker(llm(server), schedule="dealt").rerank("q", passages(100), top_n=10)
    assert ids(result) == [f"d{n}" for n in range(99, 89, -1)]
    assert (result.usage.calls, result.usage.rounds, server.most_in_flight) == (6, 2, 5)


def test_one_failed_hand_cancels_the_others(server):
    server.script.append(after(0.3, error(401)))
    server.default = silence
    result = Reranker(llm(server), schedule="dealt").rerank("q", passages(100))
    assert sorted(call.outcome for call in result.calls) == ["auth"] + ["cancelled"] * 4


def test_a_final_that_misses_the_deadline_costs_a_consensus_little(server):
    server.script.extend([perfect] * 8 + [silence])
    scorer = llm(server, retries=Retries(attempts=1))  # or a second try would save it
    reranker = Reranker(scorer, schedule="consensus", on_failure="partial", deadline=1.5)
    result = reranker.rerank("q", passages(100), top_n=10)
    assert (result.status, result.reason) == ("partial", "timeout")
    assert set(ids(result)) == {f"d{n}" for n in range(90, 100)}


def test_sliding_asks_for_exactly_the_windows_of_a_real_rankvicuna_run(data):
    with (data / "dl19/windows.jsonl").open() as lines:
        recorded = [json.loads(line) for line in lines]
    replies = {tuple(each["docids"]): each["response"] for each in recorded}
    scorer = Answering(lambda window: read_reply(replies[tuple(window)], "brackets", window))
    reranker = Reranker(scorer, on_failure="raise")
    expected = read_run(data / "dl19/llm-runs/rankvicuna.run")
    for query_id, found in read_run(data / "dl19/bm25.run").items():
        result = reranker.rerank("q", [{"id": each, "text": ""} for each in found])
        assert ids(result) == list(expected[query_id])
    assert len(scorer.windows) == 387
    assert sorted(scorer.windows) == sorted(each["docids"] for each in recorded)
