"""A circuit breaker: during an outage, fail at once instead of waiting to fail."""

import time
from dataclasses import dataclass
from weakref import WeakValueDictionary

from listwise.runtime import PerProcess
from listwise.scorers.llm.attempt import CallFailed, Fault
from listwise.scorers.llm.settings import Retries
from listwise.scorers.llm.target import Target


@dataclass
class Breaker:
    """After the cooldown every call is let through, and the next failure opens it again.

    A lone trial call would not do: its refused siblings would end the request and cancel it.
    """

    threshold: int
    cooldown: float
    _failures: int = 0
    _open_until: float = 0.0

    def check(self) -> None:
        if time.monotonic() < self._open_until:
            detail = f"after {self.threshold} failures in a row"
            raise CallFailed(Fault(cause="circuit_open", detail=detail), sent=False)

    def note(self, *, healthy: bool) -> None:
        self._failures = 0 if healthy else self._failures + 1
        tripped = self._failures >= self.threshold
        self._open_until = time.monotonic() + self.cooldown if tripped else 0.0


_breakers: PerProcess[WeakValueDictionary[object, Breaker]] = PerProcess()


def breaker_for(target: Target, retries: Retries) -> Breaker:
    """The breaker that every live `LLM` on this endpoint and model shares."""
    limits = (retries.breaker_failures, retries.breaker_cooldown)
    key = (target.provider, target.base_url, target.model, limits)
    return _breakers.get(WeakValueDictionary).setdefault(key, Breaker(*limits))
