import pytest

from listwise import Reranker, Shortlist, Sliding, UsageError
from listwise.evaluation import AsOf, Replace, explain
from listwise.policies import EvidenceBudget, SourceCap
from listwise.testing import FailingScorer, ScriptedScorer
from tests.evaluation.samples import by_value, perfect
from tests.support.helpers import llm, passages

REQUEST = {"query": "which is best?", "candidates": passages(6)}


def steps(reranker, candidate, request=REQUEST):
    return dict(explain(reranker, request, candidate).steps)


def test_a_climb_through_two_windows():
    assert steps(perfect(schedule=Sliding(window=4, step=2)), "d4") == {
        "First stage": "Rank 5 of 6.",
        "Round 1, window 1": "Shown at 3 of 4, and placed at 2, just behind d5.",
        "Round 2, window 1": "Shown at 4 of 4, and placed at 2, just behind d5.",
        "Model": "Rank 2, with the score 0.004.",
        "Result": "Rank 2 of 6.",
    }


def test_each_budget_that_keeps_a_candidate_out_is_named():
    assert "Beyond the depth of 3" in steps(perfect(depth=3), "d3")["Depth"]
    assert "Depth" not in steps(perfect(depth=3), "d2")
    assert steps(perfect(top_n=2), "d0")["Result"] == "Rank 6, and not returned: top_n is 2."
    picking = perfect(shortlist=Shortlist(2, ScriptedScorer(by_value, max_window=None)))
    assert "not among the 2 picked" in steps(picking, "d0")["Shortlist"]
    assert "so among the 2 picked" in steps(picking, "d5")["Shortlist"]
    citing = perfect(evidence=EvidenceBudget(max_passages=1))
    assert steps(citing, "d5")["Evidence"].startswith("Cited as")
    assert steps(citing, "d4")["Evidence"] == "Over the budget."


def test_a_policys_note():
    same = [each.model_copy(update={"source_id": "one"}) for each in passages(3)]
    found = steps(perfect(policies=[SourceCap(limit=1)]), "d1", REQUEST | {"candidates": same})
    assert found["Policy source_cap"].startswith("Dropped: ")
    assert found["Result"] == "Not returned."


def test_a_fallback():
    found = steps(Reranker(FailingScorer("refusal")), "d5")
    assert "ended in refusal" in found["Round 1, window 1"]
    assert "first stage's order stands" in found["Fallback"]
    emptied = steps(Reranker(FailingScorer("refusal"), on_failure="empty"), "d5")
    assert "Not returned" in emptied["Result"]
    assert "stands" not in emptied["Fallback"]


def test_a_cut_and_the_exact_exchange(server, tmp_path):
    reranker = Reranker(llm(server, max_passage_tokens=50, record=tmp_path))
    found = explain(reranker, REQUEST | {"candidates": passages(3, words=200)}, "d2")
    assert "text cut from" in dict(found.steps)["Cut"]
    [exchange] = found.exchanges
    assert (exchange.user, exchange.reply) == (server.calls[0].prompt, '{"ranking": [3, 2, 1]}')


def test_a_rerun_with_a_passage_or_the_query_changed():
    found = explain(perfect(), REQUEST, "d5", Replace("value=0", "value=9", candidate="d0"))
    assert (found.rank, found.rerun.rank) == (1, 2)
    assert REQUEST["candidates"][0].text == "value=0"
    negating = ScriptedScorer(lambda q, p: 0.5 + by_value(q, p) * (-1 if "not" in q else 1))
    found = explain(Reranker(negating), REQUEST, "d5", Replace("is", "is not"))
    assert (found.rank, found.rerun.rank) == (1, 6)


def test_a_rerun_at_another_time():
    expired = {"id": "old", "text": "value=9", "valid_until": "2020-01-01T00:00Z"}
    request = REQUEST | {"candidates": [*passages(2), expired]}
    found = explain(perfect(), request, "old", AsOf("2019-06-01T00:00Z"))
    assert str(found) == "Hard filters: Removed (expired), so no model saw it."
    assert (found.rank, found.rerun.rank) == (None, 1)


@pytest.mark.parametrize(
    ("candidate", "change", "message"),
    [
        ("gone", None, "the first stage missed it"),
        ("d0", Replace("worst", "x"), "does not occur in the query"),
        ("d0", Replace("which is best?", " "), "must not be blank"),
        ("d0", AsOf("2020-01-01"), "Give a time such as"),
    ],
)
def test_a_mistake_costs_no_call(candidate, change, message):
    scorer = ScriptedScorer()
    with pytest.raises(UsageError, match=message):
        explain(Reranker(scorer), REQUEST, candidate, change)
    assert not scorer.windows
