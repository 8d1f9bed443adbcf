"""One scorer's way to its endpoint. This is where a call crosses to the shared loop."""

import asyncio
import math
import re
import time
import weakref
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import Field

from listwise.runtime.loops import SHARED_LOOP
from listwise.transport.admission import Booking
from listwise.transport.attempts import Attempt, CallFailed, Interrupted, Question, Reply
from listwise.transport.endpoint import endpoint_named
from listwise.transport.hedging import Departure, Try, race
from listwise.transport.ledger import Account
from listwise.transport.target import Target
from listwise.types.values import Value, digest

PROBE_SECONDS, LOADING_SECONDS = 2.0, 120.0
_PROBE_AGAIN_SECONDS = 5.0
# While the pace is unknown, a call gets at least this long before it is raced, or given up.
_LEAST_BEFORE_RACE, _LEAST_BEFORE_TIMEOUT = 2.0, 30.0


class Profile(Value):
    """What is known about a server. Requests depend on it, so recordings keep it."""

    confirmed: bool = Field(True, description="False when the server could not be asked.")
    concurrency: int = 8


class Prober(ABC):
    @abstractmethod
    async def probe(self) -> Profile:
        """Ask the server about itself. Raises `ConnectionError` if asking later might help."""

    async def load_model(self, probed: Any) -> Profile:
        """Confirm what a probe had to leave open. It may take long."""
        return await self.probe()


class Client(ABC):
    """Speaks one protocol. Its coroutines run on the shared loop."""

    key: str | None = None
    profile = Profile()
    prober: Prober | None = None
    """Needed if the profile is not confirmed."""

    @abstractmethod
    async def send(self, body: dict[str, Any]) -> Reply:
        """Make one call, or raise `CallFailed`."""

    async def close(self) -> None:
        """Release the sockets. A later call opens new ones."""


class Connection:
    is_live, is_reused = True, False

    def __init__(self, client: Client, target: Target) -> None:
        self._client, self._target = client, target
        self.profile = client.profile
        # Limits are those of a key, at a provider and at a gateway alike.
        headers = target.extra_headers()
        name = target.service, target.url, target.served_name, digest([client.key, headers])
        # Placeholders such as "1" or "ollama" are no secret, and can occur in a reply.
        words = [client.key or "", *re.findall(r"\S*\d\S*|\S{20,}", " ".join(headers.values()))]
        self._secrets = sorted((each for each in words if len(each) >= 8), key=len, reverse=True)
        self.endpoint = endpoint_named(name)
        self.probe_after = 0.0
        self._probing = asyncio.Lock()
        self._calls = 0
        self._adaptations: frozenset[str] = frozenset()  # they depend on the prompt too
        weakref.finalize(self, lambda: SHARED_LOOP.submit(client.close())).atexit = False

    async def discover(self, seconds: float, loading_seconds: float = 0.0) -> Profile:
        """Ask the server about itself, once. If it cannot answer now, assume, and ask later."""
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(seconds) as limit, self._probing:
                prober = None if self.profile.confirmed else self._client.prober
                if prober and time.monotonic() >= self.probe_after:
                    try:
                        self.profile = await prober.probe()
                        if not self.profile.confirmed:
                            limit.reschedule((limit.when() or 0) + loading_seconds)
                            self.profile = await prober.load_model(self.profile)
                    finally:
                        self.probe_after = time.monotonic() + _PROBE_AGAIN_SECONDS
        return self.profile

    async def release(self) -> None:
        """Close the sockets now if they are idle, or else when the last request lets go."""
        if not self._calls and not self._probing.locked():
            await self._client.close()

    @property
    def slots(self) -> int:
        return self._target.max_concurrency or self.profile.concurrency

    async def wait(self, seconds: float, account: Account) -> None:
        waits = account.ledger.waits
        await (SHARED_LOOP.run(waits.sleep(seconds)) if waits else asyncio.sleep(seconds))

    async def carry(
        self, question: Question[Any], attempts: list[Attempt], account: Account
    ) -> Reply:
        ledger, queue, booking = account.ledger, self.endpoint.queue, account.booking
        if not (booking and booking.queue is queue):  # called directly, or by another scorer
            booking = ledger.booking(queue, self.slots, question.most_spent.input_tokens)
        on_trial = {e.fault.adaptation for e in attempts if e.fault and e.fault.adaptation}
        departures: list[Departure] = []

        def begin() -> Try:
            ledger.reserve(departure := Departure(), question.most_spent)
            kind = "hedge" if departures else "retry" if len(attempts) > 1 else "first"
            departures.append(departure)
            sending = self._send(question, on_trial, kind, account, booking, departure)
            return Try(departure, SHARED_LOOP.run(sending))

        def another() -> Try | None:
            has_tries = len(departures) < min(self._target.retries.attempts, self.slots)
            return begin() if has_tries and ledger.can_spare(question.most_spent) else None

        try:
            overdue_after = partial(self._overdue_after, booking, ledger.seconds)
            return await race(attempts[-1], begin(), another, overdue_after)
        except CallFailed as failure:
            if adaptation := question.adaptation_for(failure, attempts[-1].adaptations):
                failure.revise(adaptation=adaptation, retryable=True)
            said = self._redact(failure.server_said)
            raise CallFailed(server_said=said, **dict(failure.fault)) from None
        finally:
            for each in departures:
                ledger.release(each)
            booking.is_over |= booking is not account.booking

    def _overdue_after(self, booking: Booking, deadline: float) -> tuple[float, float]:
        usual = self.endpoint.queue.pace.expect(booking.size)
        if usual and usual.overdue:  # with plenty of time, a hiccup is not worth a second call
            return max(usual.overdue, min(deadline / 20, _LEAST_BEFORE_RACE)), math.inf
        least = max(_LEAST_BEFORE_RACE, 4 * usual.seconds if usual else 0)
        return max(deadline / 2, least), min(max(deadline / 50, 0.01), 1)

    async def _send(
        self,
        question: Question[Any],
        on_trial: set[str],
        kind: str,
        account: Account,
        booking: Booking,
        departure: Departure,
    ) -> Reply:
        endpoint, limits, ledger = self.endpoint, self._target.retries, account.ledger

        def check_breaker() -> None:
            # Retries are few, and one that succeeds closes the breaker early.
            is_exempt = kind == "retry" or (booking.waits and endpoint.is_worth_waiting_for(limits))
            if not is_exempt and endpoint.breaker.seconds_open(limits, ledger.origin):
                detail = f"after {limits.breaker_failures} failed requests in a row"
                raise CallFailed("circuit_open", detail)

        check_breaker()
        async with endpoint.queue.slot(booking, account.round, is_hedge=kind == "hedge"):
            check_breaker()
            if ledger.seconds_left <= 0:
                raise Interrupted
            body = question.body(adaptations := self._adaptations | on_trial)
            departure.set_result((time.monotonic(), adaptations))
            with endpoint.watching(booking, ledger.origin, limits):
                reply = await self._call(body, booking, ledger.seconds)
        self._adaptations |= on_trial  # only now that they have led to an answer
        model = reply.model and self._redact(reply.model)
        return reply.model_copy(update={"text": self._redact(reply.text), "model": model or None})

    async def _call(self, body: dict[str, Any], booking: Booking, deadline: float) -> Reply:
        # A slow model gets the benefit of a long deadline, and a hung call still gets a retry.
        usual = self.endpoint.queue.pace.expect(booking.size)
        least = 2 * usual.overdue if usual and usual.overdue else _LEAST_BEFORE_TIMEOUT
        limit = self._target.attempt_timeout or max(least, deadline / 2)
        if booking.waits and usual and usual.seconds < 0.9 * booking.seconds_left:
            limit = min(limit, 0.9 * booking.seconds_left)  # in time to be taken for an outage
        self._calls += 1
        try:
            async with asyncio.timeout(limit):
                return await self._client.send(body)
        except TimeoutError:
            raise CallFailed("timeout", f"no reply within {limit:.3g} s", retryable=True) from None
        finally:
            self._calls -= 1

    def _redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[key]")
        return text
