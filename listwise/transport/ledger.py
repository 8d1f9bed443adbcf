"""One request's deadline, budget and calls, over all its stages. Only its own task writes here."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from listwise.errors import ScorerFailure
from listwise.runtime.lag import Lag
from listwise.transport.admission import Admission, Booking
from listwise.transport.waits import Waits
from listwise.types.budget import Budget, Spend
from listwise.types.result import Call

NO_LIMIT = 1e9  # seconds; timers reject infinity


def deadline_passed() -> ScorerFailure:
    return ScorerFailure("timeout", "the deadline passed")


@dataclass(frozen=True)
class Origin:
    """Tells requests apart for the breaker. Tenant and query are hashes, and are never sent."""

    tenant: int = 0
    query: int = 0
    request: int = field(default_factory=itertools.count().__next__)


@dataclass
class Ledger:
    seconds: float = NO_LIMIT
    """As the user gave them."""
    budget: Budget = field(default_factory=Budget)
    seconds_used: float = 0.0
    origin: Origin = field(default_factory=Origin)
    waits: Waits | None = None
    """In a batch, the clock stops for these."""
    lag: Lag = field(default_factory=Lag)
    still_planned: Spend = field(default_factory=Spend)
    """What later rounds will need, and so no optional call may take."""
    accounts: list["Account"] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.seconds = min(self.seconds, NO_LIMIT)
        self._deadline = time.monotonic() + self.seconds - self.seconds_used
        self._charges: dict[object, Spend] = {}

    @property
    def seconds_left(self) -> float:
        return self._deadline - self._seconds_to_stop() - self.clock()

    def _seconds_to_stop(self) -> float:
        """Giving up takes a few turns of the loop, so a busy process must begin it earlier."""
        return min(1.5 * self.lag.seconds + min(self.seconds / 100, 0.05), self.seconds / 10)

    def clock(self) -> float:
        return time.monotonic() - (self.waits.seconds if self.waits else 0)

    @property
    def spent(self) -> Spend:
        return sum(self._charges.values(), Spend())

    def booking(self, queue: Admission, slots: int, size: int, sparing: float = 0.0) -> Booking:
        deadline = self._deadline - self._seconds_to_stop() - sparing
        return Booking(queue, slots, deadline, self.waits, size)

    def can_spare(self, spend: Spend) -> bool:
        return not self.budget.exceeded_by(self.spent + self.still_planned + spend)

    def reserve(self, key: object, most: Spend) -> None:
        """Set aside the most that a call can cost, so that calls at once cannot pass a cap."""
        if self.budget.has_caps and (excess := self.budget.exceeded_by(self.spent + most)):
            raise ScorerFailure("over_budget", excess)
        self.hold(key, most)

    def hold(self, key: object, spend: Spend) -> None:
        self._charges[key] = spend

    def release(self, key: object) -> None:
        self._charges.pop(key, None)

    def charge(self, spend: Spend) -> None:
        self._charges[None] = self._charges.get(None, Spend()) + spend

    @contextmanager
    def leaving(self, seconds: float) -> Iterator[None]:
        """Bring the deadline forward, so that this much is left for what follows."""
        self._deadline -= seconds
        try:
            yield
        finally:
            self._deadline += seconds

    @contextmanager
    def off_the_clock(self, applies: bool = True) -> Iterator[None]:
        deadline, paused = self._deadline, time.monotonic()
        self._deadline += NO_LIMIT * applies
        try:
            yield
        finally:
            self._deadline = deadline + (time.monotonic() - paused) * applies


@dataclass
class Account:
    """One window's part of the ledger."""

    ledger: Ledger
    round: int
    window: int
    ids: tuple[str, ...]
    booking: Booking | None = None
    calls: list[Call] = field(default_factory=list)
    is_itemised: bool = False
    """Whether a transport enters each attempt. Otherwise the whole window is one call."""

    def __post_init__(self) -> None:
        self.ledger.accounts.append(self)

    def add_call(self, **facts: Any) -> None:
        place = {"round": self.round, "window": self.window, "attempt": len(self.calls) + 1}
        self.calls.append(Call(ids=self.ids, **place, **facts))

    def amend_last_call(self, if_outcome: str, **facts: Any) -> None:
        if self.calls and self.calls[-1].outcome == if_outcome:
            self.calls[-1] = self.calls[-1].model_copy(update=facts)
