"""A circuit breaker: during an outage, fail at once instead of waiting to fail."""

import time

from listwise.transport.attempts import CallFailed
from listwise.transport.retrying import Retries


class Breaker:
    """After the cooldown every call is let through, and the next failure opens it again.

    A lone trial call would not do: its refused siblings would end the request and cancel it.
    """

    def __init__(self) -> None:
        self._failures = 0
        self._last_failure_at = 0.0
        self._last_request: object = None

    def seconds_open(self, limits: Retries) -> float:
        if self._failures < limits.breaker_failures:
            return 0.0
        return max(0.0, self._last_failure_at + limits.breaker_cooldown - time.monotonic())

    def check(self, limits: Retries) -> None:
        if self.seconds_open(limits):
            detail = f"after {limits.breaker_failures} failed requests in a row"
            raise CallFailed("circuit_open", detail)

    def note_answer(self) -> None:
        self._failures, self._last_request = 0, None

    def note_failure(self, request: object, sent_at: float) -> None:
        """Calls that were in flight together are one blip, and one request may just be poison."""
        if sent_at > self._last_failure_at and request != self._last_request:
            self._failures += 1
            self._last_failure_at, self._last_request = time.monotonic(), request
