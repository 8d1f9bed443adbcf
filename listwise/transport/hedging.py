"""Races a second try against a call that is far slower than its peers. The first reply counts."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from listwise.transport.attempts import Attempt, CallFailed, Reply

Departure = Future[tuple[float, frozenset[str]]]
"""When a try was sent, and with which adaptations.

Either the shared loop sets it and sends, or the request cancels it and nothing is sent.
"""


@dataclass(eq=False)
class Try:
    """One call, as its request sees it."""

    departure: Departure
    reply: asyncio.Future[Reply]
    ended_at: float | None = None

    def has_failed(self) -> bool:
        return self.reply.done() and not self.reply.cancelled() and bool(self.reply.exception())

    def call_off(self, attempt: Attempt) -> Attempt:
        """Note in `attempt` how it went."""
        error = self.reply.exception() if self.has_failed() else None
        self.reply.cancel()
        if not self.departure.cancel():
            sent_at, adaptations = self.departure.result()
            attempt.sent = not isinstance(error, CallFailed) or error.sent
            attempt.seconds = (self.ended_at or time.monotonic()) - sent_at
            attempt.adaptations = tuple(sorted(adaptations))
        attempt.fault = error.fault if isinstance(error, CallFailed) else None
        return attempt


async def race(
    attempt: Attempt,
    first: Try,
    another: Callable[[], Try | None],
    overdue_after: Callable[[], tuple[float, float]],
) -> Reply:
    """Fill in `attempt` with the try that decided, and its `rivals` with the others.

    `overdue_after` gives the seconds after which a try is overdue, and those for which that holds.
    """
    tries, decider, may_add = [first], first, True
    try:
        while True:
            overdue, recheck = overdue_after()
            newest = tries[-1].departure
            due_in = overdue - (time.monotonic() - newest.result()[0] if newest.done() else 0)
            if may_add and due_in <= 1e-6:
                tries += filter(None, [added := another()])
                may_add = added is not None
                continue
            running = [each.reply for each in tries if not each.ended_at]
            timeout = min(due_in, recheck) if may_add else None
            await asyncio.wait(running, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            for each in tries:
                if each.reply.done() and not each.ended_at:
                    each.ended_at, may_add = time.monotonic(), False
                    is_last = not any(e.departure.done() for e in tries if not e.ended_at)
                    if is_last or not each.has_failed():
                        decider = each
                        return each.reply.result()
    finally:
        blank = {"key": attempt.key, "request": attempt.request}
        rivals = (each.call_off(Attempt(**blank)) for each in tries if each is not decider)
        attempt.rivals = [each for each in rivals if each.sent]
        decider.call_off(attempt).fault = None  # the retrier enters that
