"""One request's deadline, budget and calls, over all its stages. Only its own task writes here."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from listwise.errors import ScorerFailure
from listwise.types.budget import Budget, Spend
from listwise.types.result import Call

NO_LIMIT = 1e9  # seconds; timers reject infinity


def deadline_passed() -> ScorerFailure:
    return ScorerFailure("timeout", "the deadline passed")


class Ledger:
    def __init__(self, seconds: float = NO_LIMIT, budget: Budget | None = None) -> None:
        self.seconds, self.budget = min(seconds, NO_LIMIT), budget or Budget()
        self.deadline = time.monotonic() + self.seconds
        self.accounts: list[Account] = []
        self._charges: dict[object, Spend] = {}

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def spent(self) -> Spend:
        return sum(self._charges.values(), Spend())

    def reserve(self, key: object, most: Spend) -> None:
        """Set aside the most that a call can cost, so that calls at once cannot pass a cap."""
        if self.budget.has_caps and (excess := self.budget.exceeded_by(self.spent + most)):
            raise ScorerFailure("over_budget", excess)
        self.charge(key, most)

    def charge(self, key: object, spend: Spend) -> None:
        """Enter what was spent, in place of what was reserved under `key`."""
        self._charges[key] = spend

    @contextmanager
    def off_the_clock(self, applies: bool) -> Iterator[None]:
        """For a stage whose recording says when time ran out."""
        deadline, paused = self.deadline, time.monotonic()
        self.deadline += NO_LIMIT * applies
        try:
            yield
        finally:
            self.deadline = deadline + (time.monotonic() - paused) * applies


@dataclass
class Account:
    """One window's part of the ledger."""

    ledger: Ledger
    round: int
    window: int
    ids: tuple[str, ...]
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
