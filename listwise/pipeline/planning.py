"""Which windows a schedule will ask about, what they will spend, and how deep it can go."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from listwise.errors import ScorerFailure, UsageError
from listwise.schedules.base import Schedule, Walker
from listwise.schedules.batches import in_batches
from listwise.scorers.base import Session
from listwise.types.budget import Budget, Spend


@dataclass(frozen=True)
class Plan:
    """The calls of a request, and the most they can spend if none has to be repeated."""

    calls_per_round: tuple[int, ...] = ()
    spend: Spend = Spend()  # noqa: RUF009  (frozen)
    depth: int = 0
    first_request: dict[str, Any] | None = field(default=None, repr=False)
    """The body of the first call, exactly as an LLM would be sent it."""

    @property
    def rounds(self) -> int:
        return len(self.calls_per_round)


@dataclass(frozen=True)
class Planner:
    schedule: Schedule
    session: Session

    def window_size(self, count: int) -> int:
        limit = self.session.max_window
        return count if limit is None else min(self.schedule.window, limit)

    def walker(self, count: int) -> Walker:
        if self.session.max_window is None:
            return Walker(in_batches(count, self.session.batch_size or count))
        return Walker(self.schedule.walk(count, self.window_size(count)))

    def rounds(self, count: int) -> tuple[int, ...]:
        """The calls in each."""
        if self.session.max_window is None:
            return (math.ceil(count / (self.session.batch_size or count or 1)),)
        return tuple(map(len, self.walker(count).finish(lambda window: window)))

    def spend_per_round(self, count: int) -> list[Spend]:
        rounds = self.walker(count).finish(lambda window: window)
        return [sum((self.session.estimate(len(w)) for w in each), Spend()) for each in rounds]

    def plan(self, count: int) -> Plan:
        return Plan(self.rounds(count), self.spend(count), count)

    def spend(self, count: int) -> Spend:
        return sum(self.spend_per_round(count), Spend())

    def affordable_depth(self, count: int, budget: Budget, besides: Callable[[int], Spend]) -> int:
        """How many of `count` passages to rerank. Fails before any call if the caps forbid it.

        `besides` is what the other stages spend, if this one goes to a depth.
        """
        depth = count
        if budget.reduce_depth:

            def too_deep(depth: int) -> bool:
                plan = self.plan(depth)
                is_one_window = depth <= self.window_size(count)
                has_time = is_one_window or self.session.had_time_for(plan.calls_per_round)
                return not has_time or budget.exceeded_by(besides(depth) + plan.spend) is not None

            if too_deep(count):
                depths = range(min(2, count), count + 1)
                depth = depths[max(0, bisect_left(depths, True, key=too_deep) - 1)]
        if budget.has_caps:
            spend = self.spend(depth)
            if budget.max_cost and spend.input_tokens and spend.cost is None:
                model = self.session.revisions().model
                raise UsageError(
                    f"max_cost needs a price for {model!r}; give it price=, or for a rerank "
                    "service price_per_search=."
                )
            if excess := budget.exceeded_by(besides(depth) + spend):
                raise ScorerFailure("over_budget", excess)
        return depth
