"""Admission to the cores. The pace is given, so that no test depends on this machine's speed."""

import asyncio
import time
from collections import Counter

import pytest

from listwise import CrossEncoder, Reranker
from listwise.transport.pace import Pace
from tests.scorers.local.samples import QUERY


@pytest.fixture
def slow():
    """Believes that a passage takes about a second, and keeps each request waiting for `go`."""

    class Held(CrossEncoder):
        go = asyncio.Event()

        async def score(self, query, candidates):
            await self.go.wait()
            return await super().score(query, candidates)

    encoder = Held()
    encoder.load()
    engine, pace = encoder.main.engine, Pace(proportional=True)
    pace.note(len(QUERY) + 24, 1.0)
    pace.note = lambda *_: None
    engine.queue.pace = pace
    return encoder


async def test_a_burst_is_cut_to_what_the_cores_have_time_for(slow):
    reranker = Reranker(slow, deadline=45)
    reranker.warm_up()
    sent = [asyncio.create_task(reranker.arerank(QUERY, ["text"] * 10)) for _ in range(10)]
    give_up = time.monotonic() + 10
    while sum(each.done() for each in sent) < 6 and time.monotonic() < give_up:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    slow.go.set()
    assert Counter(each.reason for each in await asyncio.gather(*sent)) == {
        None: 4,
        "overloaded": 6,
    }


async def test_a_list_too_long_for_the_deadline_is_ranked_in_part(slow):
    slow.go.set()
    result = await Reranker(slow, deadline=50).arerank(QUERY, ["text"] * 300)
    assert (result.status, result.budgets.depth_reduced_from) == ("reranked", 300)
    assert 30 <= result.budgets.depth == sum(item.seen for item in result.items) <= 40


def test_a_batch_waits_its_turn_instead(minilm):
    requests = [{"query": QUERY, "candidates": ["text " * 50] * 10}] * 40
    results = Reranker(minilm, deadline=3).rerank_many(requests, concurrency=40)
    assert {each.status for each in results} == {"reranked"}
