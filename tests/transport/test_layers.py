"""Each layer of the transport alone, on a fake clock. Nothing here is a chat or a ranking."""

import asyncio
import time

import pytest

from listwise import Budget, Retries, ScorerFailure
from listwise.transport.admission import Admission
from listwise.transport.attempts import CallFailed, Question, Reply
from listwise.transport.breaker import Breaker
from listwise.transport.connection import Client, Connection
from listwise.transport.ledger import Account, Ledger, Origin
from listwise.transport.pace import Pace
from listwise.transport.queue import CallQueue
from listwise.transport.retrying import Retrier
from listwise.transport.target import Target
from listwise.transport.throttle import Throttle
from tests.support.clock import on_fake_clock, simulated


class Sum(Question):
    request = {"add": [1, 2]}

    def read(self, reply):
        return int(reply.text)


class Flaky(Client):
    def __init__(self, *faults):
        self.faults, self.sent_at = list(faults), []

    async def send(self, body):
        self.sent_at.append(time.monotonic())
        await asyncio.sleep(1)
        if self.faults:
            raise self.faults.pop(0)
        return Reply(text=str(sum(body["add"])))


async def ask(client, ledger):
    account, target = Account(ledger, 1, 1, ()), Target(model="sums", base_url="http://sums")
    answer = await Retrier(Retries(), account, int).ask(Sum(), Connection(client, target))
    return answer, [call.outcome for call in account.calls]


def test_a_retry_waits_as_long_as_the_server_asks():
    client = Flaky(CallFailed("rate_limited", retryable=True, retry_after=20))

    async def run():
        return await ask(client, Ledger(60))

    assert on_fake_clock(run()) == (3, ["rate_limited", "ok"])
    assert 21 <= client.sent_at[1] - client.sent_at[0] <= 21.25


def test_a_retry_that_the_budget_cannot_cover_is_not_sent():
    client = Flaky(CallFailed("server_error", retryable=True))
    with pytest.raises(ScorerFailure, match="over_budget"):
        on_fake_clock(ask(client, Ledger(budget=Budget(max_calls=1))))
    assert len(client.sent_at) == 1


def test_slots_go_by_deadline_and_a_cancelled_wait_loses_none():
    queue, started = CallQueue(), {}

    async def call(name, deadline):
        async with queue.slot(Ledger(deadline).booking(queue, 2, 1), 1, is_hedge=False):
            started[name] = time.monotonic() - 1000
            await asyncio.sleep(10)

    async def run():
        calls = list(map(asyncio.create_task, map(call, "abcdef", [90, 90, 50, 80, 70, 60])))
        await asyncio.sleep(1)
        calls[2].cancel()
        await asyncio.wait(calls)

    on_fake_clock(run())
    assert started == pytest.approx({"a": 0, "b": 0, "f": 10, "e": 10, "d": 20})


def test_the_breaker_opens_for_its_cooldown():
    async def run():
        breaker, limits, seconds = Breaker(), Retries(breaker_failures=2), []
        for fails in (True, True, False):
            await asyncio.sleep(2)
            if fails:
                breaker.note_failure(Origin(), time.monotonic())
            seconds.append(breaker.seconds_open(limits, Origin()))
        return seconds

    assert on_fake_clock(run()) == pytest.approx([0, 5, 3])


@simulated
async def test_the_throttle_slows_down_and_speeds_up_again():
    throttle, slots = Throttle(), []
    for refused in (True, True, True, False, False):
        sent_at = time.monotonic()
        await asyncio.sleep(0.1)
        if refused:
            throttle.note_refusal(sent_at, 16, 2.0, backoff=0.25)
            throttle.note_refusal(sent_at, 16, 2.0, backoff=0.25)  # one that went with it
        else:
            throttle.note_answer(sent_at)
        slots.append(throttle.slots(16))
    assert (slots, throttle.paused_until - time.monotonic()) == (
        [8, 4, 1, 2, 3],
        pytest.approx(1.8),
    )
    await asyncio.sleep(10)
    assert throttle.slots(16) == 16


def test_the_pace_goes_by_size_and_shrugs_off_one_slow_call():
    pace = Pace()
    for seconds in (20, 1, 1, 1, 1, 1):
        pace.note(1000, seconds)
    pace.note(10, 0.1)
    assert (pace.expect(900).seconds, pace.expect(12).seconds) == pytest.approx((8 / 6, 0.1))


@simulated
async def test_on_the_cores_a_small_request_passes_a_large_one():
    cores = Admission(Pace(proportional=True))
    cores.pace.note(1, 1.0)
    large, small = (Ledger(60).booking(cores, 1, size) for size in (30, 1))
    await cores.admit(large, lambda _: ([1], 30), range(1, 2))
    await asyncio.sleep(1)
    await cores.admit(small, lambda _: ([1], 1), range(1, 2))
    assert cores.bookings == [small, large]
