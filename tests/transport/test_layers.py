"""Each layer of the transport alone, on a fake clock. Nothing here is a chat or a ranking."""

import asyncio
import time

import pytest

from listwise import Budget, Retries, ScorerFailure
from listwise.transport.attempts import CallFailed, Question, Reply
from listwise.transport.breaker import Breaker
from listwise.transport.connection import Client, Connection
from listwise.transport.endpoint import Endpoint
from listwise.transport.ledger import Account, Ledger
from listwise.transport.retrying import Retrier
from listwise.transport.target import Target
from tests.support.clock import on_fake_clock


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


def test_slots_are_given_in_turn_and_a_cancelled_wait_loses_none():
    endpoint, started = Endpoint(), {}

    async def call(name):
        async with endpoint.slot(2):
            started[name] = time.monotonic() - 1000
            await asyncio.sleep(10)

    async def run():
        calls = [asyncio.create_task(call(name)) for name in "abcdef"]
        await asyncio.sleep(1)
        calls[2].cancel()
        await asyncio.wait(calls)

    on_fake_clock(run())
    assert started == pytest.approx({"a": 0, "b": 0, "d": 10, "e": 10, "f": 20})


def test_the_breaker_opens_for_its_cooldown():
    async def run():
        breaker, limits, seconds = Breaker(), Retries(breaker_failures=2), []
        for request in ("one", "two", None):
            await asyncio.sleep(2)
            if request:
                breaker.note_failure(request, time.monotonic())
            seconds.append(breaker.seconds_open(limits))
        return seconds

    assert on_fake_clock(run()) == pytest.approx([0, 5, 3])
