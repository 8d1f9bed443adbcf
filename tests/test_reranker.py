import copy
import json
import logging
import math
import pickle

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from listwise import Candidate, Reranker, RerankFailed, ScorerFailure, Sliding, UsageError, Verdict
from listwise.storage import SCHEMAS
from listwise.types.request import MAX_CANDIDATES, MAX_TEXT_CHARS
from tests.support.helpers import Answering, best_last, ids, passages, run_python


def failing_on(call_number, cause="server_error"):
    def answer(window):
        if len(scorer.windows) == call_number:
            raise ScorerFailure(cause)
        return best_last(window)

    scorer = Answering(answer)
    return scorer


def test_the_last_candidate_can_finish_first():
    result = Reranker(Answering(best_last)).rerank("q", passages(25), top_n=2)
    assert ids(result) == ["d24", "d23"]
    assert (result.status, result.rerank_applied, result.reason) == ("reranked", True, None)
    assert (result.ordered_by, result.score_kind) == ("model", "rank")
    top = result.items[0]
    assert (top.index, top.rank, top.model_rank, top.first_stage.rank) == (24, 1, 1, 25)
    assert top.model_score is None
    assert (result.usage.calls, result.usage.rounds, result.usage.cost) == (2, 2, None)


def test_strings_dicts_and_candidates_mix_and_stay_untouched():
    own = Candidate(id="own", text="same", metadata={"tags": ["x"]})
    given = ["same", {"id": 7, "text": "same", "metadata": {"n": 1}, "score": 2.5}, own]
    before = copy.deepcopy(given)
    result = Reranker(Answering(lambda window: Verdict(order=window[::-1]))).rerank("q", given)
    assert ids(result) == ["own", "7", "0"]
    assert result.items[0].candidate is own
    assert result.items[1].candidate.metadata == {"n": 1}
    assert result.items[1].first_stage.score == 2.5
    assert given == before


def test_nothing_to_rank_makes_no_call():
    scorer = Answering(best_last)
    result = Reranker(scorer).rerank("q", [])
    assert (result.items, result.status, scorer.windows) == ((), "reranked", [])


def test_depth_is_100_for_windows_and_the_rest_follow_unseen():
    result = Reranker(Answering(best_last)).rerank("q", passages(103))
    assert ids(result)[0] == "d99"
    assert [(i.id, i.seen, i.model_rank) for i in result.items[100:]] == [
        (f"d{n}", False, None) for n in (100, 101, 102)
    ]
    assert (result.budgets.received, result.budgets.depth) == (103, 100)


def test_a_scorer_without_a_window_limit_gets_everything_at_once():
    scorer = Answering(best_last, max_window=None)
    assert ids(Reranker(scorer).rerank("q", passages(150)))[0] == "d149"
    assert len(scorer.windows) == 1


def test_a_scorers_limit_shrinks_the_window():
    scorer = Answering(best_last, max_window=4)
    assert ids(Reranker(scorer).rerank("q", passages(9)))[:2] == ["d8", "d7"]
    assert {len(window) for window in scorer.windows} == {4}


def test_saturated_logits_keep_their_order_and_ties_go_to_the_first_stage():
    logits = {"d0": 18, "d1": 21, "d2": -800, "d3": 18}
    scorer = Answering(lambda _: Verdict(["d1", "d3", "d0", "d2"], logits, scale="logit"))
    result = Reranker(scorer).rerank("q", passages(4))
    assert ids(result) == ["d1", "d0", "d3", "d2"]
    assert [item.model_score for item in result.items] == [21, 18, 18, -800]
    assert result.score_kind == "model"
    assert 1 > result.items[0].score > result.items[1].score > result.items[3].score == 0


def test_scores_that_the_order_does_not_follow_are_not_passed_off_as_final():
    def drifting(window):  # the second window is graded more harshly than the first
        return Verdict(scores=dict.fromkeys(window, 0.9 if "d5" in window else 0.1))

    result = Reranker(Answering(drifting), schedule=Sliding(4, 2)).rerank("q", passages(6))
    assert [item.model_score for item in result.items] == [0.1] * 4 + [0.9] * 2
    assert result.score_kind == "rank"


@pytest.mark.parametrize(
    ("verdict", "cause"),
    [
        (Verdict(order=["d0", "d1", "nope"]), "unknown_id"),
        (Verdict(order=["d0", "d1", "d1"]), "duplicate_id"),
        (Verdict(order=["d0", "d1"]), "omitted_id"),
        (Verdict(order=[]), "schema"),
        (Verdict(order=[0, 1, 2]), "schema"),
        (Verdict(), "empty_reply"),
        (["d0", "d1", "d2"], "schema"),
        (Verdict(scores={"d0": 0.0, "d1": 1}), "omitted_id"),
        (Verdict(scores={"d0": 0.8, "d1": "good", "d2": 0.2}), "bad_score"),
        (Verdict(scores={"d0": 0.8, "d1": True, "d2": 0.2}), "bad_score"),
        (Verdict(scores={"d0": 0.8, "d1": 1.5, "d2": 0.2}), "bad_score"),
        (Verdict(scores={"d0": 0.8, "d1": math.nan, "d2": 0.2}, scale="logit"), "bad_score"),
        (Verdict(["d0", "d1", "d2"], {"d0": 0.1, "d1": 0.2, "d2": 0.3}), "bad_score"),
    ],
)
def test_every_scorers_verdict_is_validated(verdict, cause):
    result = Reranker(Answering(lambda _: verdict)).rerank("q", passages(3))
    assert (result.status, result.reason, result.calls[0].outcome) == ("fallback", cause, cause)
    assert ids(result) == ["d0", "d1", "d2"]


def test_first_stage_fallback_discards_the_model_and_warns_once(caplog):
    fused = [each.model_copy(update={"score": 0.016}) for each in passages(40)]
    result = Reranker(failing_on(2)).rerank("q", fused)
    assert ids(result) == [each.id for each in fused]
    assert (result.rerank_applied, result.ordered_by) == (False, "first_stage")
    assert {item.model_rank for item in result.items} == {None}
    assert all(item.score > 0.2 for item in result.items[:10])  # survives a later cut-off
    [warning] = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert "server_error" in warning.message
    assert "status page" in warning.message


def test_partial_keeps_the_failed_window_as_shown():
    result = Reranker(failing_on(1), on_failure="partial").rerank("q", passages(30))
    assert (result.status, result.rerank_applied, result.reason) == (
        "partial",
        True,
        "server_error",
    )
    assert ids(result) == [f"d{n}" for n in [*range(19, -1, -1), *range(20, 30)]]
    assert [item.seen for item in result.items] == [True] * 20 + [False] * 10


def test_raise_carries_the_cause_and_the_trace_and_pickles():
    with pytest.raises(RerankFailed) as raised:
        Reranker(failing_on(2, "refusal"), on_failure="raise").rerank("q", passages(30))
    error = pickle.loads(pickle.dumps(raised.value))
    assert error.cause == "refusal"
    assert [call.outcome for call in error.result.calls] == ["ok", "refusal"]


def test_a_crashing_scorer_is_a_fallback_that_does_not_quote_it():
    def crash(window):
        raise KeyError("private words")

    result = Reranker(Answering(crash)).rerank("q", passages(2))
    assert (result.reason, result.detail) == ("scorer_error", "KeyError")


@pytest.mark.parametrize(
    ("query", "candidates", "keywords", "message"),
    [
        (" \n", ["a"], {}, "blank"),
        ("q", [{"id": 1, "text": "a"}, {"id": "1", "text": "b"}], {}, "0 and 1 are duplicates"),
        ("q", "one string", {}, "as a list"),
        ("q", [None], {}, "Candidate 0 must be"),
        ("q", [{"text": "a", "tenant_id": "x"}], {}, "looks like a restriction"),
        ("q", [{"id": "a"}], {}, "text: Field required"),
        ("q", [{"text": "a", "score": math.inf}], {}, "finite"),
        ("q", ["a"], {"top_n": 0}, "top_n"),
        ("q", ["a"], {"deadline": 0}, "deadline"),
        ("q", ["a" * (MAX_TEXT_CHARS + 1)], {}, "the limit is 2,000,000"),
        ("q", [""] * (MAX_CANDIDATES + 1), {}, "at most 100,000"),
    ],
    ids=range(11),
)
def test_a_callers_mistake_raises_and_says_what_to_change(query, candidates, keywords, message):
    with pytest.raises(UsageError, match=message):
        Reranker(Answering(best_last)).rerank(query, candidates, **keywords)


@pytest.mark.parametrize(
    "settings",
    [{"schedule": "bubble"}, {"depth": 0}, {"deadline": -1}, {"on_failure": "x"}, {"shortlist": 0}],
)
def test_bad_settings_raise_at_once(settings):
    with pytest.raises(UsageError, match=next(iter(settings))):
        Reranker(Answering(best_last), **settings)


@given(st.data(), st.integers(0, 60), st.sampled_from(["first_stage", "partial"]))
def test_whatever_a_scorer_says_the_same_candidates_come_back(data, count, on_failure):
    answers = data.draw(st.lists(st.tuples(st.randoms(), st.integers(0, 5)), min_size=1))

    def erratic(window):
        random, kind = answers[len(scorer.windows) % len(answers)]
        if kind == 0:
            return Verdict(order=random.choices([*window, "d999"], k=len(window)))
        if kind == 1:
            return Verdict(scores={each: random.random() for each in window})
        return Verdict(order=random.sample(window, len(window)))

    scorer = Answering(erratic, max_window=data.draw(st.integers(2, 30)))
    reranker = Reranker(scorer, on_failure=on_failure, depth=data.draw(st.integers(1, 70)))
    result = reranker.rerank("q", passages(count))
    assert sorted(item.index for item in result.items) == list(range(count))
    assert [item.rank for item in result.items] == list(range(1, count + 1))
    scores = [item.score for item in result.items]
    assert scores == sorted(scores, reverse=True)


def test_a_result_fits_its_schema_and_holds_no_text():
    result = Reranker(failing_on(1), on_failure="partial").rerank("private query", passages(30))
    line = result.model_dump(mode="json")
    jsonschema.validate(line, json.loads((SCHEMAS / "result.schema.json").read_text()))
    for shown in (json.dumps(line), repr(result)):
        assert "value=" not in shown
        assert "private" not in shown


def test_importing_loads_no_heavy_library():
    code = "import sys, listwise; listwise.Reranker(); print(*sys.modules)"
    loaded = set(run_python("-c", code).stdout.split())
    assert "listwise.reranker" in loaded
    assert not loaded & {
        "openai",
        "litellm",
        "numpy",
        "onnxruntime",
        "jsonschema",
        "httpx2",
        "torch",
    }
