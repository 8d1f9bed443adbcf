"""Finishes what is started, by taking on only the work that can end in time.

A request books all its calls before it makes the first. If the model is too slow for them even
when idle, it books fewer. If those ahead of it leave no time, it is turned away, at no cost.
Only the shared loop runs this.
"""

import asyncio
import math
import time
from bisect import bisect_left, insort
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush

from listwise.errors import Cause, ScorerFailure
from listwise.transport.pace import Pace
from listwise.transport.waits import Waits

_POLL_SECONDS = 0.005
# Between one call's end and the start of the next that depends on it.
_TURNAROUND_SECONDS = 0.003
# A plan that had to be cut down aims at this share of the time, to be sure of it.
_SAFE_SHARE = 0.8

Work = tuple[Sequence[int], int]
"""The calls in each round, and the size of one."""


@dataclass(eq=False)
class Booking:
    """One request's claim on a model. Its owner reports `share_done` and `is_over`."""

    queue: "Admission"
    slots: int
    deadline: float
    waits: Waits | None
    """Only a batch's request has these. It is never turned away, and gives way to the others."""
    size: int = 1
    rounds: deque[int] = field(default_factory=deque)
    """The calls in each round that has not begun."""
    unsent: int = 0
    in_flight: list[float] = field(default_factory=list)
    share_done: float = 0.0
    priority: float = 0.0
    is_over: bool = False

    @property
    def seconds_left(self) -> float:
        return self.deadline + (self.waits.seconds if self.waits else 0) - time.monotonic()

    def turns(self, rounds: Sequence[int]) -> int:
        """How many call times these rounds take, with every slot to themselves."""
        return sum(math.ceil(calls / self.slots) for calls in rounds)


class Admission:
    def __init__(self, pace: Pace) -> None:
        self.pace = pace
        self.bookings: list[Booking] = []
        """In the order that they are served."""
        self._refusal_rate = 0.0
        self._doors = {is_batch: asyncio.Lock() for is_batch in (False, True)}

    def seconds_alone(self, booking: Booking, work: Work, *, safely: bool = False) -> float | None:
        if not (estimate := self.pace.expect(work[1])):
            return None
        turns = booking.turns(work[0])
        margin = estimate.spread * math.sqrt(turns) if safely else 0.0
        return turns * (estimate.seconds + _TURNAROUND_SECONDS) + margin

    async def admit(self, booking: Booking, work_at: Callable[[int], Work], depths: range) -> int:
        """Book the deepest of `depths` that there is time for, or raise `ScorerFailure`."""
        with booking.waits.during() if booking.waits else nullcontext():
            async with self._doors[bool(booking.waits)]:
                while True:
                    self.prune()
                    depth = self._deepest(booking, work_at, depths)
                    rounds, booking.size = work_at(depth)
                    booking.rounds = deque(rounds)
                    booking.priority = self.priority_of(booking)
                    if not self.should_wait(booking):
                        break
                    await asyncio.sleep(_POLL_SECONDS)
        if not booking.waits:
            fits = self._fits(booking)
            self._refusal_rate += 0.05 * ((not fits) - self._refusal_rate)
            if not fits:
                raise ScorerFailure(self.cause_of_delay(), "it could not have finished in time")
        self.add(booking)
        return depth

    def prune(self) -> None:
        self.bookings = [each for each in self.bookings if each.in_flight or not each.is_over]

    def add(self, booking: Booking) -> None:
        insort(self.bookings, booking, key=lambda each: each.priority)

    def priority_of(self, booking: Booking) -> float:
        """Lowest first. Work that can be paused lets a small request pass a large one."""
        alone = self.seconds_alone(booking, (booking.rounds, booking.size)) or math.inf
        return time.monotonic() + min(booking.seconds_left, 3 * alone)

    def should_wait(self, booking: Booking) -> bool:
        """While the pace is unknown, no more is let in than can be worked on at once."""
        others = self.rivals_of(booking)
        if not self.pace.expect(booking.size):
            busy = (len(e.in_flight) + e.unsent or (e.rounds[0] if e.rounds else 0) for e in others)
            return sum(busy) >= booking.slots
        return bool(booking.waits) and (len(others) > booking.slots or not self._fits(booking))

    def rivals_of(self, booking: Booking) -> list[Booking]:
        return self.bookings

    def capacity_for(self, booking: Booking) -> tuple[int, float]:
        """How many calls can run at once, and from when."""
        return booking.slots, 0.0

    def cause_of_delay(self) -> Cause:
        return "overloaded"

    def _deepest(self, booking: Booking, work_at: Callable[[int], Work], depths: range) -> int:
        def seconds(depth: int) -> float:
            return self.seconds_alone(booking, work_at(depth), safely=True) or 0.0

        if seconds(depths[-1]) <= (left := booking.seconds_left):
            return depths[-1]
        # The least is always tried, or a model that was once slow could never recover.
        return depths[max(0, bisect_left(depths, _SAFE_SHARE * left, key=seconds) - 1)]

    def _fits(self, booking: Booking) -> bool:
        others, now = self.rivals_of(booking), time.monotonic()
        alone = self.seconds_alone(booking, (booking.rounds, booking.size))
        if alone is None or not others:
            return True
        # In an overload a shorter queue keeps the model as busy, and leaves room for bad luck.
        kept_back = min(0.5, max(0.0, 2 * (self._refusal_rate - 0.07)))
        slack = max(0.0, booking.seconds_left - alone) * (1 - kept_back)
        latest = now + alone + slack + _TURNAROUND_SECONDS
        # With time to do all the others' calls first, twice over, it needs no forecast.
        calls = sum(each.unsent + len(each.in_flight) + sum(each.rounds) for each in others)
        largest = [calls], max(each.size for each in others)
        backlog = 2 * (self.seconds_alone(booking, largest) or 0)
        slots, opens_at = self.capacity_for(booking)
        is_unthrottled = slots == booking.slots and opens_at <= now
        if is_unthrottled and booking.priority >= others[-1].priority and backlog <= slack:
            return True
        everyone = sorted([*others, booking], key=lambda each: each.priority)
        ends = self._forecast(everyone, booking)
        if ends[booking] > latest:
            return False
        behind = everyone[everyone.index(booking) + 1 :]
        late = [each for each in behind if ends[each] > now + each.seconds_left]
        otherwise = self._forecast(others, booking) if late else {}
        return all(otherwise[each] > now + each.seconds_left for each in late)

    def _forecast(self, bookings: list[Booking], newcomer: Booking) -> dict[Booking, float]:
        """When each would end, if every call took its usual time."""
        (slots, clock), now = self.capacity_for(newcomer), time.monotonic()
        usual = {size: self.pace.expect(size) for size in {each.size for each in bookings}}
        seconds = [
            (found.seconds if (found := usual[each.size]) else 0) * (1 - each.share_done)
            + _TURNAROUND_SECONDS
            for each in bookings
        ]
        rounds = [iter(each.rounds) for each in bookings]
        unfinished = [each.unsent + len(each.in_flight) for each in bookings]
        ready = [number for number, each in enumerate(bookings) for _ in range(each.unsent)]
        # A call that is long overdue is taken to be starting again.
        running = [
            (sent + seconds[n] if now - sent < 2 * seconds[n] else now + seconds[n], n)
            for n, each in enumerate(bookings)
            for sent in each.in_flight
        ]
        heapify(running)

        def begin_next_round(number: int) -> None:
            if not unfinished[number]:
                unfinished[number] = next(rounds[number], 0)
                for _ in range(unfinished[number]):
                    heappush(ready, number)

        for number in range(len(bookings)):
            begin_next_round(number)
        clock, ends = max(clock, now), dict.fromkeys(bookings, now)
        while ready or running:
            while ready and len(running) < slots:
                heappush(running, (clock + seconds[ready[0]], heappop(ready)))
            end, number = heappop(running)
            ends[bookings[number]] = clock = max(clock, end)
            unfinished[number] -= 1
            begin_next_round(number)
        return ends
