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
# A batch stops after this many fallbacks with no answer between them. Fewer may be bad queries.
_ENOUGH_FORBIDDEN, _ENOUGH_LIMITED, _ENOUGH_UNANSWERED, _ENOUGH_REJECTED = 3, 2, 5, 20


class Endpoint:
    def __init__(self) -> None:
        self.queue, self.breaker = CallQueue(), Breaker()
        self._failing_since: WeakKeyDictionary[Booking, float] = WeakKeyDictionary()
        self._next_notice_at = 0.0
        self._fallbacks_in_a_row = 0

    @contextmanager
    def watching(self, booking: Booking, origin: Origin, limits: Retries) -> Iterator[None]:
        """Learn from a call how the server is doing, and so whether a retry is worth it."""
        sent_at, up_at, throttle = time.monotonic(), self.breaker.up_at, self.queue.throttle
        waited_before = booking.waits.seconds if booking.waits else 0.0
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
                # Less what has been credited meanwhile, as for a call that failed beside it.
                credited = booking.waits.seconds - waited_before
                booking.waits.add(max(0.0, time.monotonic() - sent_at - credited))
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
        self._fallbacks_in_a_row = 0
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
            throttle = self.queue.throttle
            began = min(since, throttle.since) if throttle.strikes else since
            waits = now + (failure.fault.retry_after or 0) - began < limits.batch_patience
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

    def is_worth_waiting_for(self, limits: Retries) -> bool:
        """False if it has never answered, or has been down for longer than a batch waits."""
        breaker = self.breaker
        is_long = time.monotonic() - breaker.down_since >= limits.batch_patience
        is_down = len(breaker.failed) >= limits.breaker_failures
        return breaker.up_at is not None and not (is_down and is_long)

    def dooms_batch(self, failure: ScorerFailure, limits: Retries) -> bool:
        """Count a batch's fallback, and say whether the rest would only fail as it did."""
        self._fallbacks_in_a_row = count = self._fallbacks_in_a_row + 1
        status = failure.fault.status if isinstance(failure, CallFailed) else None
        if failure.cause == "auth":  # a 403 can also be about one query's content
            return status != 403 or count >= _ENOUGH_FORBIDDEN
        if failure.cause == "rate_limited":
            return failure.detail.endswith(SPENT_QUOTA) or count >= _ENOUGH_LIMITED
        is_outage = failure.cause in (*_OUTAGES, "circuit_open")
        if self.breaker.up_at is not None:
            return is_outage and not self.is_worth_waiting_for(limits)
        if failure.cause == "connection" or status == 404:  # a wrong address or name
            return True
        if failure.cause == "bad_request":
            return count >= _ENOUGH_REJECTED
        return is_outage and count >= _ENOUGH_UNANSWERED


_endpoints: PerProcess[WeakValueDictionary[object, Endpoint]] = PerProcess()


def endpoint_named(name: object) -> Endpoint:
    with _endpoints.lock():
        return _endpoints.get(WeakValueDictionary).setdefault(name, Endpoint())
