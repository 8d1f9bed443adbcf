"""One scorer's way to its endpoint. This is where a call crosses to the shared loop."""

import asyncio
import time
import weakref
from abc import ABC, abstractmethod
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from pydantic import Field

from listwise.runtime.loops import SHARED_LOOP
from listwise.transport.attempts import Attempt, CallFailed, Interrupted, Question, Reply
from listwise.transport.endpoint import endpoint_named
from listwise.transport.ledger import Ledger
from listwise.transport.target import Target
from listwise.types.values import Value, digest

PROBE_SECONDS = 2.0
_PROBE_AGAIN_SECONDS = 5.0
_MIN_ATTEMPT_SECONDS = 30.0


class Profile(Value):
    """What is known about a server. Requests depend on it, so recordings keep it."""

    confirmed: bool = Field(True, description="False when the server could not be asked.")
    concurrency: int = 8


class Client(ABC):
    """Speaks one protocol. Its coroutines run on the shared loop."""

    key: str | None = None
    profile = Profile()

    @abstractmethod
    async def send(self, body: dict[str, Any]) -> Reply:
        """Make one call, or raise `CallFailed`."""

    async def probe(self) -> Profile:
        """Ask the server about itself. Raises `ConnectionError` if asking later might help."""
        return self.profile

    async def close(self) -> None:
        """Release the sockets. A later call opens new ones."""


class Connection:
    def __init__(self, client: Client, target: Target) -> None:
        self._client, self._target = client, target
        self.profile = client.profile
        # Limits are those of a key, at a provider and at a gateway alike.
        name = target.service, target.url, target.served_name, digest(client.key)
        self.endpoint = endpoint_named(name)
        self.probe_after = 0.0
        self._probing = asyncio.Lock()
        self._calls = 0
        self._adaptations: frozenset[str] = frozenset()  # they depend on the prompt too
        weakref.finalize(self, lambda: SHARED_LOOP.submit(client.close())).atexit = False

    async def discover(self, seconds: float = PROBE_SECONDS) -> Profile:
        """Ask the server about itself, once. If it cannot answer now, assume, and ask later."""
        with suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(seconds), self._probing:
                if not self.profile.confirmed and time.monotonic() >= self.probe_after:
                    try:
                        self.profile = await self._client.probe()
                    finally:
                        self.probe_after = time.monotonic() + _PROBE_AGAIN_SECONDS
        return self.profile

    async def release(self) -> None:
        """Close the sockets now if they are idle, or else when the last request lets go."""
        if not self._calls and not self._probing.locked():
            await self._client.close()

    async def wait(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def carry(
        self, question: Question[Any], attempts: list[Attempt], ledger: Ledger
    ) -> Reply:
        attempt = attempts[-1]
        ledger.reserve(attempt.charge_key, question.most_spent)
        on_trial = {e.fault.adaptation for e in attempts if e.fault and e.fault.adaptation}
        # Either the shared loop sets it and sends, or we cancel it and nothing is sent.
        departure: Future[tuple[float, frozenset[str]]] = Future()
        try:
            try:
                sending = self._send(question, on_trial, len(attempts) == 1, ledger, departure)
                return await SHARED_LOOP.run(sending)
            finally:
                if not departure.cancel():
                    sent_at, adaptations = departure.result()
                    attempt.sent, attempt.seconds = True, time.monotonic() - sent_at
                    attempt.adaptations = tuple(sorted(adaptations))
        except CallFailed as failure:
            attempt.sent &= failure.sent
            changes: dict[str, Any] = {}
            if adaptation := question.adaptation_for(failure, attempt.adaptations):
                changes = {"adaptation": adaptation, "retryable": True}
            elif (failure.fault.retry_after or 0) >= ledger.seconds_left:
                changes = {"retryable": False}
            said = self._redact(failure.server_said)
            raise CallFailed(server_said=said, **dict(failure.fault) | changes) from None

    async def _send(
        self,
        question: Question[Any],
        on_trial: set[str],
        is_first_try: bool,
        ledger: Ledger,
        departure: Future[tuple[float, frozenset[str]]],
    ) -> Reply:
        endpoint, target = self.endpoint, self._target

        def check_breaker() -> None:
            if is_first_try:  # retries are few, and one that succeeds closes the breaker early
                endpoint.breaker.check(target.retries)

        check_breaker()
        async with endpoint.slot(target.max_concurrency or self.profile.concurrency):
            check_breaker()
            if ledger.seconds_left <= 0:
                raise Interrupted
            body = question.body(adaptations := self._adaptations | on_trial)
            departure.set_result((time.monotonic(), adaptations))
            with endpoint.watching(ledger.deadline):
                reply = await self._call(body, ledger)
        self._adaptations |= on_trial  # only now that they have led to an answer
        model = reply.model and self._redact(reply.model)
        return reply.model_copy(update={"text": self._redact(reply.text), "model": model or None})

    async def _call(self, body: dict[str, Any], ledger: Ledger) -> Reply:
        # A slow model gets the benefit of a long deadline, and a hung call still gets a retry.
        limit = self._target.attempt_timeout or max(_MIN_ATTEMPT_SECONDS, ledger.seconds / 2)
        self._calls += 1
        try:
            async with asyncio.timeout(limit):
                return await self._client.send(body)
        except TimeoutError:
            raise CallFailed("timeout", f"no reply within {limit:.3g} s", retryable=True) from None
        finally:
            self._calls -= 1

    def _redact(self, text: str) -> str:
        key = self._client.key or ""
        # Placeholders such as "1" or "ollama" are no secret, and can occur in a reply.
        return text.replace(key, "[key]") if len(key) >= 8 else text
