"""Hands out an endpoint's slots: by deadline, then to second tries, then to batches."""

import asyncio
import math
import time
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from listwise.errors import Cause
from listwise.transport.admission import Admission, Booking
from listwise.transport.attempts import CallFailed
from listwise.transport.pace import Pace
from listwise.transport.throttle import Throttle

# Between rounds a request keeps a slot this long, or a later one would get it for a whole call.
_HOLD_SECONDS = 0.05
_AFTER_ALL_DEADLINES = 1e10


@dataclass
class _Line:
    """One booking's calls that are waiting."""

    calls: deque[asyncio.Future[float]] = field(default_factory=deque)
    hedges: deque[asyncio.Future[float]] = field(default_factory=deque)
    round: int = 0
    holds_until: float = 0.0


class CallQueue(Admission):
    def __init__(self) -> None:
        super().__init__(Pace())
        self.throttle = Throttle()
        self._lines: WeakKeyDictionary[Booking, _Line] = WeakKeyDictionary()
        self._wanting: dict[Booking, _Line] = {}
        """Those that wait for a slot, or hold one."""
        self._in_flight: Counter[int] = Counter()
        """By the limit of the scorer that sent them."""
        self._alarm: asyncio.TimerHandle | None = None

    def priority_of(self, booking: Booking) -> float:
        return time.monotonic() + (_AFTER_ALL_DEADLINES if booking.waits else booking.seconds_left)

    def should_wait(self, booking: Booking) -> bool:
        return not booking.waits and super().should_wait(booking)  # a batch waits for slots

    def rivals_of(self, booking: Booking) -> list[Booking]:
        return [each for each in self.bookings if each.slots == booking.slots and not each.waits]

    def capacity_for(self, booking: Booking) -> tuple[int, float]:
        return self.throttle.slots(booking.slots), self.throttle.paused_until

    def cause_of_delay(self) -> Cause:
        return "rate_limited" if self.throttle.strikes else "overloaded"

    @asynccontextmanager
    async def slot(self, booking: Booking, round_: int, *, is_hedge: bool) -> AsyncIterator[None]:
        if (
            self.throttle.paused_until - time.monotonic() > booking.seconds_left > 0
            and not booking.waits
        ):
            raise CallFailed("rate_limited", "the endpoint is paused until after the deadline")
        line = self._wanting[booking] = self._line_of(booking, round_)
        waiting = line.hedges if is_hedge else line.calls
        waiting.append(turn := asyncio.get_running_loop().create_future())
        booking.unsent = max(booking.unsent, len(line.calls))
        self._hand_out()
        has_waited = not turn.done()
        try:
            await turn
            if has_waited or any(each.calls for each in self._wanting.values()):
                self._refuse_if_hopeless(booking, line)
            yield
        finally:
            if turn.cancelled():
                if turn in waiting:
                    waiting.remove(turn)
            else:
                booking.in_flight.remove(turn.result())
                self._in_flight -= Counter([booking.slots])
                if booking.rounds and not (booking.in_flight or booking.unsent or booking.waits):
                    line.holds_until = time.monotonic() + _HOLD_SECONDS
                    self._wanting[booking] = line
            self._hand_out()

    def _line_of(self, booking: Booking, round_: int) -> _Line:
        if booking not in self._lines and booking not in self.bookings:  # it skipped admission
            booking.priority = self.priority_of(booking)
            self.prune()
            self.add(booking)
        line = self._lines.setdefault(booking, _Line())
        if line.round != round_:
            line.round, line.holds_until = round_, 0.0
            booking.unsent = booking.rounds.popleft() if booking.rounds else 0
        return line

    def _refuse_if_hopeless(self, booking: Booking, line: _Line) -> None:
        """It was admitted in good faith. Going on now would make those behind it late as well."""
        if booking.waits or not (usual := self.pace.expect(booking.size)):
            return
        at_best = (1 + booking.turns(booking.rounds)) * 0.95 * (usual.seconds - 2 * usual.spread)
        if at_best > booking.seconds_left:
            cause = self.cause_of_delay() if line.round == 1 else "timeout"
            raise CallFailed(cause, "after waiting, it could no longer finish in time")

    def _hand_out(self) -> None:
        now = time.monotonic()
        lines = sorted(self._wanting.items(), key=lambda pair: pair[0].priority)
        # Scorers with one limit share it, and all of them together stay within the highest.
        taken = self._in_flight.copy()
        highest = max([0, *taken, *(booking.slots for booking in self._wanting)])
        is_paused = now < self.throttle.paused_until
        free = 0 if is_paused else self.throttle.slots(highest) - taken.total()
        wake_at = self.throttle.paused_until if is_paused else math.inf

        def serve(booking: Booking, waiting: deque[asyncio.Future[float]]) -> int:
            nonlocal free
            served = 0
            while waiting and free > 0 and taken[booking.slots] < booking.slots:
                if not (turn := waiting.popleft()).cancelled():
                    turn.set_result(now)
                    booking.in_flight.append(now)
                    taken[booking.slots] += 1
                    self._in_flight[booking.slots] += 1
                    served, free = served + 1, free - 1
            return served

        for booking, line in lines:
            if line.holds_until > now and not booking.is_over:
                taken[booking.slots] += 1
                free, wake_at = free - 1, min(wake_at, line.holds_until)
            elif line.calls and not booking.waits:
                booking.unsent -= serve(booking, line.calls)
        for booking, line in lines:
            if line.hedges:
                serve(booking, line.hedges)
        for booking, line in lines:
            if booking.waits:
                booking.unsent -= serve(booking, line.calls)
                # Waiting for its own calls is part of what a request takes.
                booking.waits.mark(
                    self, bool(line.calls) and len(booking.in_flight) < booking.slots
                )
        self._wanting = {b: e for b, e in lines if e.calls or e.hedges or e.holds_until > now}
        if self._alarm:
            self._alarm.cancel()
        if wake_at < math.inf:
            self._alarm = asyncio.get_running_loop().call_later(
                wake_at - now + 1e-6, self._hand_out
            )
