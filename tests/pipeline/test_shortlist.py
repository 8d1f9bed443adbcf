from listwise import LLM, Budget, CrossEncoder, Reranker, Shortlist
from listwise.testing import FailingScorer, ScriptedScorer
from tests.support.helpers import ids, llm, passages
from tests.support.server import silence


def favouring_multiples_of_seven():
    return ScriptedScorer(
        lambda _, each: 0.9 if int(each.id[1:]) % 7 == 0 else 0.1, max_window=None
    )


def test_the_local_model_picks_from_everything_and_the_llm_orders_in_one_call(server):
    shortlist = Shortlist(20, favouring_multiples_of_seven())
    reranker = Reranker(llm(server), shortlist=shortlist, budget=Budget(max_calls=1))
    result = reranker.rerank("q", passages(140))
    assert ids(result)[:21] == [*(f"d{n}" for n in range(133, -1, -7)), "d1"]
    assert (result.usage.calls, result.usage.rounds, result.budgets.depth) == (1, 1, 140)
    top, unpicked = result.items[0], result.items[20]
    assert (top.model_rank, top.model_score, top.shortlist.rank, top.shortlist.score) == (
        1,
        None,
        20,
        0.9,
    )
    assert (unpicked.seen, unpicked.shortlist.rank) == (False, 21)
    assert (result.shortlist.size, result.shortlist.revisions.model) == (20, "ScriptedScorer")


def test_it_composes_with_any_schedule(server):
    shortlist = Shortlist(40, favouring_multiples_of_seven())
    result = Reranker(llm(server), shortlist=shortlist, schedule="consensus").rerank(
        "q", passages(140)
    )
    assert (ids(result)[0], result.usage.calls, result.usage.rounds) == ("d133", 6, 2)


def test_a_failed_llm_falls_back_to_the_shortlists_order():
    shortlist = Shortlist(3, favouring_multiples_of_seven())
    result = Reranker(FailingScorer("timeout"), shortlist=shortlist).rerank("q", passages(20))
    assert (result.status, result.ordered_by, result.score_kind) == (
        "fallback",
        "shortlist",
        "rank",
    )
    assert ids(result)[:4] == ["d0", "d7", "d14", "d1"]


def test_a_failed_shortlist_falls_back_to_the_first_stage():
    main = ScriptedScorer()
    result = Reranker(main, shortlist=Shortlist(3, FailingScorer("scorer_error"))).rerank(
        "q", passages(5)
    )
    assert (result.reason, result.ordered_by, main.windows) == ("scorer_error", "first_stage", [])


def test_fusion_merges_the_orders_and_keeps_each_layer():
    shortlist = Shortlist(4, ScriptedScorer(["d0", "d1", "d2", "d3"]), fuse=True)
    result = Reranker(ScriptedScorer(["d3", "d1", "d0", "d2"]), shortlist=shortlist).rerank(
        "q", passages(5)
    )
    assert [(i.id, i.model_rank, i.shortlist.rank) for i in result.items] == [
        ("d0", 3, 1),
        ("d1", 2, 2),
        ("d3", 1, 4),
        ("d2", 4, 3),
        ("d4", None, 5),
    ]


def test_a_replayed_shortlist_leaves_the_live_model_its_deadline(server, tmp_path):
    Reranker(llm(server, record=tmp_path)).rerank("q", passages(5))
    server.default = silence
    shortlist = Shortlist(3, LLM("stand-in", replay=tmp_path))
    result = Reranker(llm(server), shortlist=shortlist, deadline=0.5).rerank("q", passages(5))
    assert (result.reason, result.ordered_by, ids(result)[0]) == ("timeout", "shortlist", "d4")
    assert result.usage.calls == 1


def test_a_plan_needs_no_local_model(server):
    reranker = Reranker(llm(server), shortlist=Shortlist(5, CrossEncoder("./not-there")))
    assert reranker.plan({"query": "q", "candidates": passages(30)}).spend.calls == 1
