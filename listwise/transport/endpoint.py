"""All that this process knows of one endpoint, whichever scorers call it.

Only the shared loop changes it, so none of it needs a lock.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary, WeakValueDictionary

from listwise.errors import ScorerFailure
from listwise.runtime.threads import PerProcess
from listwise.transport.admission import Booking
from listwise.transport.attempts import CallFailed
from listwise.transport.breaker import Breaker
from listwise.transport.ledger import Origin
from listwise.transport.queue import CallQueue
from listwise.transport.rejections import SPENT_QUOTA
from listwise.transport.retrying import Retries
from listwise.transport.throttle import PERSISTENT_STRIKES

_SILENCE_SECONDS = 5.0
_OUTAGES = ("timeout", "connection", "server_error")
_NOTICE_SECONDS = 10.0
# One or two that fail may be bad queries.
_FAILURES_FOR_NO_ANSWER = 3


class Endpoint:
    def __init__(self) -> None:
        self.queue, self.breaker = CallQueue(), Breaker()
        self._failing_since: WeakKeyDictionary[Booking, float] = WeakKeyDictionary()
        self._next_notice_at = 0.0

    @contextmanager
    def watching(self, booking: Booking, origin: Origin, limits: Retries) -> Iterator[None]:
        """Learn from a call how the server is doing, and so whether a retry is worth it."""
        sent_at, up_at, throttle = time.monotonic(), self.breaker.up_at, self.queue.throttle
        try:
            yield
        except CallFailed as failure:
            fault = failure.fault
            if failure.cause in _OUTAGES:
                self.breaker.note_failure(origin, sent_at)
            else:
                self.breaker.note_life()
            if failure.cause == "rate_limited" and fault.retryable:
                throttle.note_refusal(sent_at, booking.slots, fault.retry_after, limits.backoff)
            if (
                booking.waits
                and fault.retryable
                and self._waits_out(failure, booking, up_at, limits)
            ):
                booking.waits.add(time.monotonic() - sent_at)
                failure.revise(waited_out=True)
            elif (fault.retry_after or 0) >= booking.seconds_left or (
                failure.cause == "rate_limited" and throttle.strikes >= PERSISTENT_STRIKES
            ):
                failure.revise(retryable=False)
            raise
        except asyncio.CancelledError:
            # A caller's tight deadline says nothing about the server; a long silence does.
            usual = self.queue.pace.expect(booking.size)
            silence = 4 * usual.seconds if usual else _SILENCE_SECONDS
            waited = time.monotonic() - sent_at
            if waited > silence and booking.seconds_left <= waited / 5:
                self.breaker.note_failure(origin, sent_at)
            raise
        self._failing_since.pop(booking, None)
        self.breaker.note_life(answered_at=sent_at)
        throttle.note_answer(sent_at)
        self.queue.pace.note(booking.size, time.monotonic() - sent_at)

    def _waits_out(
        self, failure: CallFailed, booking: Booking, up_at: float | None, limits: Retries
    ) -> bool:
        """Whether a batch should take this for the endpoint's trouble, and not the request's."""
        now = time.monotonic()
        since = self._failing_since.setdefault(booking, now)
        if failure.cause == "rate_limited":
            waits = now + (failure.fault.retry_after or 0) - since < limits.batch_patience
        elif up_at is None or up_at >= since:  # it has never answered, or it answers others
            waits = False
        elif len(self.breaker.failed) >= limits.breaker_failures:
            waits = now - self.breaker.down_since < limits.batch_patience
        else:  # too few are failing to tell an outage from a bad query
            waits = now - since < min(4 * limits.breaker_cooldown, limits.batch_patience)
        if waits and now > max(since, self._next_notice_at):
            self._next_notice_at = now + _NOTICE_SECONDS
            logging.getLogger("listwise").warning(
                "The batch is waiting for the endpoint: %s (%s).", failure.cause, failure.detail
            )
        return waits

    def is_lost(self, limits: Retries) -> bool:
        """Whether it has never answered, or has been down for longer than a batch waits."""
        breaker = self.breaker
        if breaker.up_at is None:
            return len(breaker.failed) >= min(_FAILURES_FOR_NO_ANSWER, limits.breaker_failures)
        is_long = time.monotonic() - breaker.down_since >= limits.batch_patience
        return is_long and len(breaker.failed) >= limits.breaker_failures

    def dooms_batch(self, failure: ScorerFailure, limits: Retries) -> bool:
        """Whether the requests after this one would only fail as it did."""
        has_answered = self.breaker.up_at is not None
        if failure.cause == "auth":  # a 403 can also be about one query's content
            return not (has_answered and failure.detail == "HTTP 403")
        if failure.cause == "rate_limited":
            is_persistent = self.queue.throttle.strikes >= PERSISTENT_STRIKES
            return is_persistent or failure.detail.endswith(SPENT_QUOTA)
        if failure.cause == "connection" and not has_answered:
            return True
        return failure.cause in (*_OUTAGES, "circuit_open") and self.is_lost(limits)


_endpoints: PerProcess[WeakValueDictionary[object, Endpoint]] = PerProcess()


def endpoint_named(name: object) -> Endpoint:
    with _endpoints.lock():
        return _endpoints.get(WeakValueDictionary).setdefault(name, Endpoint())
