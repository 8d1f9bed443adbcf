"""What a schedule will spend, and how deep a budget lets it go."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Any

from listwise.errors import ScorerFailure
from listwise.schedules.base import OneWindow, Schedule, Walker
from listwise.scorers.base import Judge
from listwise.types.budget import Spend


@dataclass(frozen=True)
class Plan:
    """The calls of a request, and the most they can spend if none has to be repeated."""

    calls_per_round: tuple[int, ...] = ()
    spend: Spend = Spend()  # noqa: RUF009  (frozen)
    first_request: dict[str, Any] | None = field(default=None, repr=False)
    """The body of the first call, exactly as an LLM would be sent it."""

    @property
    def rounds(self) -> int:
        return len(self.calls_per_round)


def window_size(schedule: Schedule, judge: Judge, count: int) -> int:
    return count if judge.max_window is None else min(schedule.window, judge.max_window)


def walker(schedule: Schedule, judge: Judge, count: int) -> Walker:
    chosen = OneWindow() if judge.max_window is None else schedule
    return Walker(chosen.walk(count, window_size(schedule, judge, count)))


def plan(schedule: Schedule, judge: Judge, count: int) -> Plan:
    rounds = walker(schedule, judge, count).finish(lambda window: window)
    estimates = (judge.estimate(len(window)) for windows in rounds for window in windows)
    return Plan(tuple(map(len, rounds)), sum(estimates, Spend()))


def affordable_depth(schedule: Schedule, judge: Judge) -> int:
    """How many of the job's passages to rerank. Fails before any call if the caps forbid it."""
    budget, count = judge.job.budget, len(judge.job.passages)
    depth = count
    if budget.reduce_depth:
        one_window = window_size(schedule, judge, count)

        def too_deep(depth: int) -> bool:
            planned = plan(schedule, judge, depth)
            # One window is always tried, or an endpoint that was once slow could never recover.
            too_slow = depth > one_window and not judge.has_time_for(planned.calls_per_round)
            return too_slow or budget.exceeded_by(planned.spend) is not None

        if too_deep(count):
            depths = range(min(2, count), count + 1)
            depth = depths[max(0, bisect_left(depths, True, key=too_deep) - 1)]
    if budget.has_caps and (excess := budget.exceeded_by(plan(schedule, judge, depth).spend)):
        raise ScorerFailure("over_budget", excess)
    return depth
