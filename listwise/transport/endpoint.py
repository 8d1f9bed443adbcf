"""What all of an `LLM`'s requests share: the connections, the queue and what has been learnt.

Its coroutines run on the shared loop only, so none of this needs a lock.
"""

import asyncio
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from listwise.runtime.loops import Background
from listwise.scorers.base import Interrupted
from listwise.scorers.llm.probe import probe
from listwise.scorers.llm.profile import Facts, from_table
from listwise.scorers.llm.responses import transient
from listwise.scorers.llm.settings import LLMSettings
from listwise.transport.attempts import CallFailed, Reply
from listwise.transport.breaker import breaker_for
from listwise.transport.ledger import Deadline
from listwise.transport.target import Target

PROBE_SECONDS = 2.0
_PROBE_AGAIN_SECONDS = 5.0
_MIN_ATTEMPT_SECONDS = 30.0
_SILENCE_SECONDS = 5.0
_OUTAGES = ("timeout", "connection", "server_error")


class Client(Protocol):
    key: str | None

    async def complete(self, body: dict[str, Any]) -> Reply: ...

    async def close(self) -> None: ...


class Endpoint:
    def __init__(self, target: Target, settings: LLMSettings) -> None:
        self._target, self._settings = target, settings
        self.breaker = breaker_for(target, settings.retries)
        self._users = 0
        self._slots = asyncio.Semaphore(0)
        self._slot_count = 0
        self._probing = asyncio.Lock()
        self._probe_after = 0.0
        self.facts = from_table(target.provider, target.model)
        self.adaptations: frozenset[str] = frozenset()
        self.seconds_per_call: float | None = None

        self._client: Client
        if target.speaks_openai:
            from listwise.transport.http import OpenAIClient

            self._client = client = OpenAIClient(target)
            self._get_json = client.get_json
            self.facts = self.facts.model_copy(update={"confirmed": not target.is_users_server})
        else:
            from listwise.scorers.llm.litellm_client import LiteLLMClient

            self._client = LiteLLMClient(target)
        self._close = weakref.finalize(self, _close, self._client)
        self._close.atexit = False

    @property
    def was_probed(self) -> bool:
        return self.facts.confirmed or self._probe_after > 0

    async def retire(self) -> Background[None] | None:
        """Close the connections: now if they are idle, or else when the last call lets go."""
        return None if self._users else self._close()

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1

    async def discover(self, seconds: float = PROBE_SECONDS) -> Facts:
        """Ask the server about itself, once. If it cannot answer now, assume, and ask later."""
        with self._in_use(), suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(seconds), self._probing:
                is_due = self._close.alive and time.monotonic() >= self._probe_after
                if is_due and not self.facts.confirmed:
                    await self._probe()
        return self.facts

    async def _probe(self) -> None:
        try:
            found = await probe(self._get_json, self._target.base_url or "", self._target.model)
            self.facts = found or self.facts.model_copy(update={"confirmed": True})
        finally:
            self._probe_after = time.monotonic() + _PROBE_AGAIN_SECONDS

    async def send(
        self,
        facts: Facts,
        deadline: Deadline,
        prepare: Callable[[], dict[str, Any]],
        *,
        is_first_try: bool,
    ) -> Reply:
        """Wait for a free slot, then send the body that `prepare` makes at that moment.

        Retries pass an open breaker. They are few, and one that succeeds closes it early.
        """
        check_breaker = self.breaker.check if is_first_try else lambda: None
        check_breaker()
        with self._in_use():
            async with self._slots_for(facts):
                check_breaker()
                if deadline.left <= 0:
                    raise Interrupted
                return await self._watch(prepare(), deadline)

    async def _watch(self, body: dict[str, Any], deadline: Deadline) -> Reply:
        """Make the call, and learn from it how the server is doing."""
        started = time.monotonic()
        try:
            reply = await self._complete(body, deadline)
        except CallFailed as failure:
            if failure.cause in _OUTAGES:
                self.breaker.note_failure(deadline, started)  # a deadline stands for its request
            else:
                self.breaker.note_answer()
            failure.server_said = self._redact(failure.server_said)
            raise
        except asyncio.CancelledError:
            # A caller's tight deadline says nothing about the server; a long silence does.
            silence = 4 * self.seconds_per_call if self.seconds_per_call else _SILENCE_SECONDS
            if deadline.left <= 0 and time.monotonic() - started > silence:
                self.breaker.note_failure(deadline, started)
            raise
        self.breaker.note_answer()
        seconds = time.monotonic() - started
        self.seconds_per_call = 0.8 * (self.seconds_per_call or seconds) + 0.2 * seconds
        redacted = {
            "text": self._redact(reply.text),
            "model": self._redact(reply.model or "") or None,
        }
        return reply.model_copy(update=redacted)

    async def _complete(self, body: dict[str, Any], deadline: Deadline) -> Reply:
        # A slow model gets the benefit of a long deadline, and a hung call still gets a retry.
        limit = self._settings.attempt_timeout or max(_MIN_ATTEMPT_SECONDS, deadline.seconds / 2)
        try:
            async with asyncio.timeout(limit):
                return await self._client.complete(body)
        except TimeoutError:
            raise transient("timeout", f"no reply within {limit:.3g} s") from None

    def _slots_for(self, facts: Facts) -> asyncio.Semaphore:
        # The count changes at most once: when a server that was down is first recognised.
        known = self.facts if self.facts.confirmed else facts
        if (count := self._settings.max_concurrency or known.concurrency) != self._slot_count:
            self._slots, self._slot_count = asyncio.Semaphore(count), count
        return self._slots

    def _redact(self, text: str) -> str:
        key = self._client.key or ""
        # Placeholders such as "1" or "ollama" are no secret, and can occur in a reply.
        return text.replace(key, "[key]") if len(key) >= 8 else text


def _close(client: Client) -> Background[None]:
    return Background(client.close())
