"""Load, slow calls, rate limits and outages, simulated. A call takes a second of a fake clock."""

import asyncio
import math
import random
import time

import pytest

from listwise import BatchStopped, Budget, Reranker, Retries
from tests.support.clock import simulated
from tests.support.limits import Bucket, Window
from tests.support.simulation import Simulated, arriving, batch, reasons, refuse, request, wasted

SHAPES = {"dealt": (6, 5), "sliding": (9, 18)}  # calls, and the deadline


@pytest.mark.parametrize(("schedule", "load"), [("dealt", 1.2), ("dealt", 5), ("sliding", 2)])
@simulated
async def test_an_overloaded_model_stays_busy_with_work_that_finishes(schedule, load):
    calls, deadline = SHAPES[schedule]
    reranker = Reranker(Simulated(jitter=0.2), schedule=schedule, deadline=deadline)
    results, seconds = await arriving(reranker, load * 8 / calls, 400)
    assert reasons(results)[None] >= 0.85 * seconds * 8 / calls
    assert wasted(results) <= 0.05
    turned_away = [each for each in results if each.reason == "overloaded"]
    assert turned_away
    assert {each.calls for each in turned_away} == {()}
    assert sum(each.usage.seconds > 0.01 for each in turned_away) <= 0.05 * len(turned_away)


@simulated
async def test_under_capacity_hardly_any_are_turned_away():
    results, _ = await arriving(Reranker(Simulated(jitter=0.2), deadline=18), 0.7 * 8 / 9, 300)
    assert reasons(results)[None] >= 298


@simulated
async def test_a_cold_burst_finishes_as_many_as_it_has_time_for():
    reranker = Reranker(model := Simulated(), deadline=10)
    results = await asyncio.gather(*(reranker.arerank_request(request(n)) for n in range(40)))
    assert (reasons(results), model.calls) == ({None: 8, "overloaded": 32}, 8 * 9)
    assert max(each.usage.seconds for each in results if each.reason) < 1.5


@simulated
async def test_an_urgent_request_goes_first_unless_that_would_make_another_late():
    reranker = Reranker(Simulated(max_concurrency=1))
    await reranker.arerank_request(request(0, 20))

    async def send(*deadlines):
        sent = (request(n, 20, deadline=each) for n, each in enumerate(deadlines))
        results = await asyncio.gather(*map(reranker.arerank_request, sent))
        return [each.reason or round(each.usage.seconds) for each in results]

    assert await send(60, 60, 60, 2.5) == [1, 3, 4, 2]
    assert await send(1.5, 2.5, 2.4) == [1, 2, "overloaded"]


@simulated
async def test_a_low_limit_does_not_hold_up_a_scorer_with_a_high_one():
    slow = Simulated(max_concurrency=1)
    wide = Simulated(max_concurrency=16, base_url=slow.settings.base_url)
    queued = asyncio.gather(*(Reranker(slow).arerank_request(request(n, 20)) for n in range(10)))
    await asyncio.sleep(1.5)
    result = await Reranker(wide, deadline=2).arerank_request(request(0, 20))
    assert (result.status, reasons(await queued)) == ("reranked", {None: 10})


@simulated
async def test_a_model_too_slow_for_the_plan_goes_as_deep_as_it_can_and_recovers():
    reranker = Reranker(model := Simulated(), deadline=8.5)
    first, second = [await reranker.arerank_request(request(n)) for n in range(2)]
    assert (first.reason, second.reason) == ("timeout", None)
    assert (second.budgets.depth, second.budgets.depth_reduced_from) == (70, 100)
    model.seconds = 0.5
    later = [await reranker.arerank_request(request(n)) for n in range(4)]
    assert (later[-1].status, later[-1].budgets.depth) == ("reranked", 100)


def hanging(share):
    chance = random.Random(2)

    async def trouble(body):
        await asyncio.sleep(1000 * (chance.random() < share))

    return trouble


@pytest.mark.parametrize(
    ("share", "deadline", "most_lost", "most_extra"),
    [(0.05, 5, 0.05, 0.12), (0.05, 10, 0.01, 0.12), (0, 10, 0, 0.03)],
)
@simulated
async def test_a_call_that_hangs_is_raced(share, deadline, most_lost, most_extra):
    model = Simulated(jitter=0.2, trouble=hanging(share))
    results, _ = await arriving(Reranker(model, schedule="dealt", deadline=deadline), 0.1, 300)
    assert 1 - reasons(results)[None] / 300 <= most_lost
    assert sum(each.usage.calls for each in results) == model.calls <= 1800 * (1 + most_extra)


def hanging_once():
    hung = []

    async def trouble(body):
        if body["query"] == "hangs" and not hung:
            hung.append(body)
            await asyncio.sleep(1000)

    return trouble


@pytest.mark.parametrize(
    ("model", "budget", "outcomes"),
    [
        ({}, {}, ["cancelled", "ok", "ok"]),
        ({}, {"max_calls": 3}, ["cancelled", "ok", "ok"]),
        ({"max_concurrency": 1}, {}, ["timeout", "ok", "ok"]),  # no slot to spare: it is retried
        ({}, {"max_calls": 2}, ["timeout", "ok"]),  # nor a call, so it waits for its time limit
    ],
)
@simulated
async def test_a_race_needs_a_spare_slot_and_a_spare_call(model, budget, outcomes):
    scorer = Simulated(trouble=hanging_once(), **model)
    await Reranker(scorer).arerank_request(request(0))
    reranker = Reranker(scorer, deadline=20, budget=Budget(**budget))
    result = await reranker.arerank_request(request(1, 30, query="hangs"))
    assert [call.outcome for call in result.calls] == outcomes


@simulated
async def test_a_first_call_that_hangs_is_tried_again_within_thirty_seconds():
    reranker = Reranker(Simulated(trouble=hanging_once()), deadline=10)
    assert (await reranker.arerank_request(request(0, 20, query="hangs"))).status == "reranked"


@pytest.mark.parametrize("hints", [True, False])
@pytest.mark.parametrize("kind", [Bucket, Window])
@simulated
async def test_a_batch_runs_at_the_rate_limit_and_loses_nothing(kind, hints):
    limit = kind(100, 60)

    async def trouble(body):
        if wait := limit.wait_for(1):
            await refuse("rate_limited", retry_after=math.ceil(wait) if hints else None)
        limit.take(1)

    model, started = Simulated(0.2, trouble, max_concurrency=16), time.monotonic()
    reranker = Reranker(model, schedule="dealt", deadline=5)
    assert reasons(await batch(reranker, map(request, range(90)))) == {None: 90}
    assert time.monotonic() - started <= 1.2 * limit.least_seconds(540)
    assert model.calls < 2 * 540


@simulated
async def test_constant_refusals_draw_about_one_call_from_a_request():
    model = Simulated(trouble=lambda _: refuse("rate_limited"))
    reranker = Reranker(model)
    results = [await reranker.arerank_request(request(n, 20)) for n in range(20)]
    assert (reasons(results), model.calls) == ({"rate_limited": 20}, 22)
    model.trouble = None
    assert (await reranker.arerank_request(request(0))).status == "reranked"


@simulated
async def test_a_batch_keeps_the_slots_full_and_gives_way_to_live_requests():
    reranker, started = Reranker(Simulated(), schedule="dealt", deadline=5), time.monotonic()
    running = asyncio.ensure_future(batch(reranker, map(request, range(60))))
    await asyncio.sleep(10.5)
    assert (await reranker.arerank_request(request(0))).status == "reranked"
    assert reasons(await running) == {None: 60}
    assert time.monotonic() - started < 1.1 * 61 * 6 / 8


def outage(start, seconds, cause="server_error"):
    zero = time.monotonic()

    async def trouble(body):
        if start <= time.monotonic() - zero < start + seconds:
            await (asyncio.sleep(1000) if cause == "silence" else refuse(cause))

    return trouble


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("cause", ["server_error", "connection", "silence"])
@simulated
async def test_a_batch_waits_out_an_outage(cause, concurrency, caplog):
    reranker = Reranker(Simulated(trouble=outage(5, 12, cause)), deadline=10)
    results = await batch(reranker, (request(n, 5) for n in range(100)), concurrency)
    assert reasons(results) == {None: 100}
    assert cause == "silence" or "The batch is waiting" in caplog.text


@pytest.mark.parametrize(("count", "deadline"), [(5, 3), (100, 12)])
@simulated
async def test_a_batch_waits_out_a_silence_longer_than_its_deadline(count, deadline):
    reranker = Reranker(Simulated(trouble=outage(5, 15, "silence")), deadline=deadline)
    results = await batch(reranker, (request(n, count) for n in range(60)))
    assert reasons(results) == {None: 60}
    assert min(each.usage.seconds for each in results) >= 0.99


@pytest.mark.parametrize("cause", ["server_error", "rate_limited"])
@simulated
async def test_waiting_does_not_use_up_a_budget(cause):
    reranker = Reranker(Simulated(trouble=outage(2, 12, cause)), budget=Budget(max_calls=1))
    assert reasons(await batch(reranker, (request(n, 5) for n in range(40)))) == {None: 40}


@pytest.mark.parametrize(
    "fault",
    [
        {"cause": "server_error"},
        {"cause": "rate_limited"},
        {"cause": "auth", "status": 403, "retryable": False},
    ],
)
@pytest.mark.parametrize("concurrency", [1, 8])
@simulated
async def test_a_bad_query_in_a_batch_falls_back_alone(fault, concurrency):
    async def trouble(body):
        if body["query"] == "query 0":
            await refuse(**fault)

    requests = (request(n, 5) for n in range(30))
    results = await batch(Reranker(Simulated(trouble=trouble)), requests, concurrency)
    assert [n for n, each in enumerate(results) if each.reason] == [0]


@pytest.mark.parametrize(("status", "most"), [(404, 8), (400, 28)])
@simulated
async def test_a_batch_stops_when_every_call_is_rejected(status, most):
    model = Simulated(trouble=lambda _: refuse("bad_request", status=status, retryable=False))
    with pytest.raises(BatchStopped):
        await batch(Reranker(model), (request(n, 5) for n in range(1000)))
    assert model.calls <= most + 8


@pytest.mark.parametrize(
    ("start", "cause", "stops_after"),
    [
        (0, "server_error", (0, 5)),
        (0, "connection", (0, 5)),
        (0, "silence", (0, 130)),
        (3, "server_error", (300, 330)),
        (3, "rate_limited", (300, 330)),
    ],
)
@simulated
async def test_a_batch_stops_when_the_endpoint_is_lost(start, cause, stops_after):
    reranker, zero = Reranker(Simulated(trouble=outage(start, 1e6, cause))), time.monotonic()
    with pytest.raises(BatchStopped):
        await batch(reranker, (request(n, 5) for n in range(1000)))
    assert stops_after[0] <= time.monotonic() - zero <= stops_after[1]
    assert reranker.counters.requests["fallback"] <= 16


@pytest.mark.parametrize("bad", ["three requests", "one tenant", "one query", "everything"])
@simulated
async def test_only_an_endpoint_that_is_down_is_closed_to_everyone(bad):
    async def trouble(body):
        if body["query"] != "good":
            await refuse("server_error")

    reranker = Reranker(Simulated(trouble=trouble, retries=Retries(breaker_cooldown=60)))

    def send(number):
        tenant = "a" if bad in ("three requests", "one tenant") else str(number)
        query = "bad" if bad == "one query" else f"bad {number}"
        return reranker.arerank_request(request(0, 5, query=query, identity={"tenant": tenant}))

    if bad == "three requests":
        await asyncio.gather(*map(send, range(3)))
    else:
        assert [(await send(n)).reason for n in range(6)][-1] == "circuit_open"
    other = await reranker.arerank_request(request(0, 5, query="good", identity={"tenant": "z"}))
    assert other.reason == ("circuit_open" if bad == "everything" else None)
