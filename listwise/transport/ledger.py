"""One scorer's share of one request: what it must judge, and the account of what it did."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from listwise.errors import ScorerFailure
from listwise.types.budget import Budget, Spend
from listwise.types.result import Call, Cut, Usage
from listwise.types.verdict import Passage

NO_LIMIT = 1e9  # seconds; timers reject infinity


class Place(NamedTuple):
    """Where a window stands in its request. Both count from 1."""

    round: int
    window: int


@dataclass(frozen=True)
class Deadline:
    """The time allowed for a request."""

    seconds: float = NO_LIMIT
    started: float = field(default_factory=time.monotonic)

    @property
    def left(self) -> float:
        return self.started + self.seconds - time.monotonic()


@dataclass
class Job:
    query: str = field(repr=False)
    passages: Sequence[Passage]
    window: int
    """The largest window that the schedule would like."""
    deadline: Deadline = field(default_factory=Deadline)
    budget: Budget = field(default_factory=Budget)

    rounds: int = 0
    calls: list[Call] = field(default_factory=list)
    cuts: dict[str, Cut] = field(default_factory=dict)
    query_truncated: bool = False
    _charges: dict[object, Spend] = field(default_factory=dict)

    def reserve(self, key: object, worst: Spend) -> None:
        """Set the most a call can cost aside, so that concurrent calls cannot overshoot a cap."""
        if self.budget.has_caps and (
            excess := self.budget.exceeded_by(sum(list(self._charges.values()), worst))
        ):
            raise ScorerFailure("over_budget", excess)
        self._charges[key] = worst

    def settle(self, key: object, actual: Spend) -> None:
        self._charges[key] = actual

    def mark_timed_out(self) -> None:
        """Say that it was the deadline that cancelled this round's unfinished calls."""
        for position, call in enumerate(self.calls):
            if call.outcome == "cancelled" and call.round == self.rounds:
                self.calls[position] = call.model_copy(update={"outcome": "timeout"})

    def ordered_calls(self) -> tuple[Call, ...]:
        """The calls in the schedule's order, whichever finished first."""
        return tuple(sorted(self.calls, key=lambda call: (call.round, call.window, call.attempt)))

    def usage(self, seconds: float) -> Usage:
        calls = self.ordered_calls()
        billed = [call.cost for call in calls if call.outcome == "ok" or call.cost is not None]
        return Usage(
            calls=len(calls),
            rounds=len({call.round for call in calls}),
            input_tokens=sum(call.input_tokens or 0 for call in calls),
            output_tokens=sum(call.output_tokens or 0 for call in calls),
            cost=None if None in billed else sum(filter(None, billed)) or None,
            seconds=seconds,
        )
