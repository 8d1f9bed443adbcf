import asyncio
import gc
import pickle

from listwise import LLM, Cache, Reranker, Settings
from listwise.policies import SourceCap
from listwise.testing import FailingScorer, ScriptedScorer
from tests.support.clock import simulated
from tests.support.helpers import ids, llm, passages
from tests.support.simulation import Simulated, batch, reasons, request


def test_a_repeat_costs_nothing_and_says_so(server):
    reranker = Reranker(llm(server, price=(1, 1)), cache=True)
    first, second = (reranker.rerank("q", passages(30)) for _ in range(2))
    assert (second.items, len(server.calls)) == (first.items, 2)
    assert (first.reused, second.reused) == (False, True)
    assert (second.usage.calls, second.usage.input_tokens, second.usage.cost) == (0, 0, None)
    assert {call.reused for call in second.calls} == {"cache"}
    assert (reranker.counters.calls, reranker.counters.reused) == ({"ok": 2}, {"cache": 2})


def test_only_what_the_model_sees_is_the_question():
    reranker = Reranker(scorer := ScriptedScorer(), cache=True)
    for query, text, note in [("q", "a", 1), ("q", "a", 2), ("q", "b", 1), ("other", "a", 1)]:
        reranker.rerank(query, [{"text": text, "note": note}, "z"])
    assert len(scorer.windows) == 3


def test_filters_and_policies_run_afresh():
    reranker = Reranker(ScriptedScorer(["a", "b"]), cache=True, policies=[SourceCap(limit=1)])

    def rerank(tenant, source):
        candidates = [
            {"id": "b", "text": "b", "source_id": source},
            {"id": "a", "text": "a", "source_id": "s", "tenant": "acme"},
        ]
        result = reranker.rerank("q", candidates, identity={"tenant": tenant})
        return ids(result), result.reused

    assert rerank("acme", "t") == (["a", "b"], False)
    assert rerank("acme", "s") == (["a"], True)
    assert rerank("other", "t") == (["b"], False)


def test_it_keeps_no_failure():
    reranker = Reranker(scorer := FailingScorer("server_error"), cache=True)
    assert not any(reranker.rerank("q", passages(2)).reused for _ in range(2))
    assert len(scorer.windows) == 2


def test_it_keeps_no_text(server):
    reranker = Reranker(llm(server), cache=True)
    reranker.rerank("PRIVATE query", ["PRIVATE one " * 2000, "PRIVATE two"])
    gc.collect()
    [kept] = reranker._cache.value._kept.items()
    assert b"PRIVATE" not in pickle.dumps(kept)


@simulated
async def test_it_is_bounded_and_expires():
    reranker = Reranker(Simulated(), cache=Cache(size=2, lifetime=100))

    async def reused(*numbers):
        return [(await reranker.arerank_request(request(n, 5))).reused for n in numbers]

    assert await reused(1, 2, 1, 3, 1, 2) == [False, False, True, False, True, False]
    await asyncio.sleep(100)
    assert await reused(2) == [False]


@simulated
async def test_requests_in_flight_share_their_calls():
    reranker = Reranker(model := Simulated(), cache=True)
    results = await asyncio.gather(*(reranker.arerank_request(request(0)) for _ in range(3)))
    assert (reasons(results), model.calls) == ({None: 3}, 9)
    assert [each.usage.calls for each in results] == [9, 0, 0]


@simulated
async def test_a_request_with_time_does_not_share_a_hurried_one():
    reranker = Reranker(Simulated(), cache=True)
    await reranker.arerank_request(request(1, 20))
    sent = [request(0, deadline=each) for each in (4, 60)]
    results = await asyncio.gather(*map(reranker.arerank_request, sent))
    assert [each.budgets.depth for each in results] == [40, 100]


@simulated
async def test_a_live_request_does_not_wait_with_a_batch():
    reranker = Reranker(Simulated(max_concurrency=1), cache=True, deadline=3)
    running = asyncio.ensure_future(batch(reranker, [request(n, 5) for n in range(9)], 9))
    await asyncio.sleep(1.5)
    assert (await reranker.arerank_request(request(8, 5))).status == "reranked"
    await running


@simulated
async def test_a_caller_that_leaves_does_not_take_the_others_answer():
    reranker = Reranker(Simulated(), cache=True)
    first, second = (asyncio.create_task(reranker.arerank_request(request(0))) for _ in range(2))
    await asyncio.sleep(2)
    first.cancel()
    assert (await second).status == "reranked"


def test_answers_from_a_recording_are_not_spending(server, tmp_path):
    reranker = Reranker(llm(server, price=(1, 1), record=tmp_path))
    _, again = (reranker.rerank("q", passages(3)) for _ in range(2))
    assert (again.reused, again.usage.calls, again.usage.cost) == (True, 0, None)
    assert (reranker.counters.calls, reranker.counters.reused) == ({"ok": 1}, {"recording": 1})
    replaying = Reranker(LLM("stand-in", replay=tmp_path), cache=True)
    assert [replaying.rerank("q", passages(3)).reused for _ in range(2)] == [False, True]


def test_a_file_turns_it_on():
    for given, expected in ((True, Cache()), ({"size": 5}, Cache(size=5)), (False, None)):
        reranker = Settings.from_table({"cache": given}).build()
        assert Settings.of(reranker).cache == expected
