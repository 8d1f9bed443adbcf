import pytest

from listwise import Budget, Reranker, Shortlist, UsageError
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


def test_reasks_in_every_window_cannot_pass_the_cap(server):
    async def second_time(call):
        return call.perfect_answer() if call.is_reask else "junk"

    server.default = second_time
    reranker = Reranker(llm(server), budget=Budget(max_calls=12), on_failure="partial")
    assert {reranker.rerank("q", passages(100)).usage.calls for _ in range(12)} == {12}


def test_a_call_that_timed_out_counts_at_its_worst(server):
    server.default = after(60)
    scorer, request = llm(server, attempt_timeout=0.2), {"query": "q", "candidates": passages(9)}
    worst = Reranker(scorer).plan(request).spend
    budget = Budget(max_tokens=worst.input_tokens + worst.output_tokens + 10)
    [result] = Reranker(scorer, budget=budget).rerank_many([request])
    assert (result.reason, result.usage.calls) == ("over_budget", 1)


@pytest.mark.parametrize(
    ("budget", "status", "calls"),
    [
        (Budget(max_calls=5), "reranked", 5),
        (Budget(max_calls=3), "fallback", 0),
        (Budget(max_calls=4), "fallback", 0),
        (Budget(max_calls=3, reduce_depth=True), "reranked", 3),
        (Budget(max_calls=2, reduce_depth=True), "reranked", 2),
    ],
)
def test_a_cap_holds_over_a_paid_shortlist_and_the_model(server, budget, status, calls):
    reranker = Reranker(llm(server), shortlist=Shortlist(10, llm(server)), budget=budget)
    plan = reranker.plan({"query": "q", "candidates": passages(50)})
    result = reranker.rerank("q", passages(50))
    assert (result.status, len(server.calls), plan.spend.calls) == (status, calls, calls)


def test_a_lowered_depth_is_found_for_both_stages_together(server):
    budget = Budget(max_calls=4, reduce_depth=True)
    reranker = Reranker(llm(server), shortlist=Shortlist(40, llm(server)), budget=budget)
    result = reranker.rerank("q", passages(60))
    assert (result.status, result.budgets.depth, len(server.calls)) == ("reranked", 50, 4)
