"""A circuit breaker: during an outage, fail at once instead of waiting to fail."""

import time
from dataclasses import dataclass
from weakref import WeakValueDictionary

from listwise.runtime.loops import PerProcess
from listwise.scorers.llm.settings import Retries
from listwise.transport.attempts import CallFailed, Fault
from listwise.transport.target import Target


@dataclass
class Breaker:
    """After the cooldown every call is let through, and the next failure opens it again.

    A lone trial call would not do: its refused siblings would end the request and cancel it.
    """

    threshold: int
    cooldown: float
    _failures: int = 0
    _last_failure_at: float = 0.0
    _last_request: object = None

    @property
    def seconds_open(self) -> float:
        if self._failures < self.threshold:
            return 0.0
        return max(0.0, self._last_failure_at + self.cooldown - time.monotonic())

    def check(self) -> None:
        if self.seconds_open:
            detail = f"after {self.threshold} failed requests in a row"
            raise CallFailed(Fault(cause="circuit_open", detail=detail), sent=False)

    def note_answer(self) -> None:
        self._failures, self._last_request = 0, None

    def note_failure(self, request: object, sent_at: float) -> None:
        """Calls that were in flight together are one blip, and one request may just be poison."""
        if sent_at > self._last_failure_at and request is not self._last_request:
            self._failures += 1
            self._last_failure_at, self._last_request = time.monotonic(), request


_breakers: PerProcess[WeakValueDictionary[object, Breaker]] = PerProcess()


def breaker_for(target: Target, retries: Retries) -> Breaker:
    """The breaker that every live `LLM` on this endpoint and model shares."""
    limits = (retries.breaker_failures, retries.breaker_cooldown)
    key = (target.provider, target.base_url, target.model, limits)
    return _breakers.get(WeakValueDictionary).setdefault(key, Breaker(*limits))
