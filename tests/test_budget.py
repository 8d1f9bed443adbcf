import pytest

from listwise import Budget, Reranker, UsageError
from tests.support.helpers import ids, llm, passages
from tests.support.server import after


@pytest.mark.parametrize("cap", [{"max_calls": 8}, {"max_tokens": 2000}, {"max_cost": 0.002}])
def test_a_plan_over_a_cap_makes_no_call(server, cap):
    result = Reranker(llm(server, price=(1, 1)), budget=Budget(**cap)).rerank("q", passages(100))
    assert (result.reason, server.calls) == ("over_budget", [])
    assert next(iter(cap)) in result.detail


def test_reduce_depth_goes_as_deep_as_the_cap_allows_and_says_so(server):
    budget = Budget(max_calls=3, reduce_depth=True)
    result = Reranker(llm(server), budget=budget).rerank("q", passages(100))
    assert (result.status, result.usage.calls, ids(result)[0]) == ("reranked", 3, "d39")
    assert (result.budgets.depth, result.budgets.depth_reduced_from) == (40, 100)
    assert [item.seen for item in result.items] == [True] * 40 + [False] * 60


def test_a_cost_cap_holds(server):
    budget = Budget(max_cost=0.003, reduce_depth=True)
    result = Reranker(llm(server, price=(1, 1)), budget=budget).rerank("q", passages(100))
    assert result.status == "reranked"
    assert 0 < result.usage.cost <= 0.003


def test_reduce_depth_learns_what_the_deadline_covers(server):
    server.default = after(0.3)
    reranker = Reranker(llm(server), budget=Budget(reduce_depth=True), deadline=1.5)
    reranker.rerank("q", passages(2))
    result = reranker.rerank("q", passages(100))
    assert (result.status, result.budgets.depth_reduced_from) == ("reranked", 100)
    assert 20 <= result.budgets.depth <= 40


def test_a_cost_cap_needs_a_price(server):
    with pytest.raises(UsageError, match="price="):
        Reranker(llm(server), budget=Budget(max_cost=1)).rerank("q", passages(2))


def test_a_plan_bounds_the_run_and_previews_its_first_call(server):
    reranker = Reranker(llm(server, price=(1, 2)))
    plan = reranker.plan({"query": "q", "candidates": passages(100, words=20)})
    assert not server.calls
    usage = reranker.rerank("q", passages(100, words=20)).usage
    assert (plan.spend.calls, plan.rounds) == (usage.calls, usage.rounds) == (9, 9)
    assert usage.input_tokens <= plan.spend.input_tokens < 2 * usage.input_tokens
    assert usage.cost <= plan.spend.cost
    assert plan.first_request == server.calls[0].body
