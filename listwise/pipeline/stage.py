"""Runs one schedule against one scorer, until it ends, a window fails or time is up."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from listwise.errors import ScorerFailure, UsageError
from listwise.pipeline import planning
from listwise.pipeline.telemetry import span
from listwise.runtime.loops import stop
from listwise.schedules.base import Order, Schedule
from listwise.scorers.base import Interrupted, Judge, Scorer, StartOver, deadline_passed
from listwise.transport.ledger import Job, Place
from listwise.types.result import Revisions, Usage
from listwise.types.verdict import Passage, Scale, Verdict

T = TypeVar("T")


@dataclass
class Stage:
    """One model's pass over the candidates. After `run`, its fields hold what came of it."""

    scorer: Scorer
    schedule: Schedule
    job: Job
    survives_failures: bool = False

    order: list[str] = field(default_factory=list)
    """The IDs within the depth, best first. Empty when the model's ranking is not to be used."""
    seen: set[str] = field(default_factory=set)
    scores: dict[str, float] = field(default_factory=dict)
    scale: Scale = "unit"
    failure: ScorerFailure | None = None
    depth: int = 0
    window: int | None = None
    _judge: Judge | None = None
    _seconds: float = 0.0

    def revisions(self) -> Revisions:
        return (self._judge or self.scorer).revisions()

    def usage(self) -> Usage:
        return self.job.usage(self._seconds)

    async def run(self) -> None:
        self.depth = len(self.job.passages)
        if not self.depth:
            return
        started = time.monotonic()
        try:
            judge = await self._in_time(self.scorer.start(self.job))
            try:
                await self._walk(judge)
            except StartOver as again:
                await self._in_time(again.prepare())
                await self._walk(judge)
        except ScorerFailure as failure:
            self.failure = failure
        self._seconds = time.monotonic() - started

    async def _in_time(self, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self.job.deadline.left):
                return await work
        except TimeoutError:
            raise deadline_passed() from None

    async def _walk(self, judge: Judge) -> None:
        self._judge, self.seen, self.scores, self.failure = judge, set(), {}, None
        self.depth = planning.affordable_depth(self.schedule, judge)
        self.window = planning.window_size(self.schedule, judge, self.depth)
        passages = self.job.passages
        if self.depth == 1 and not judge.gives_scores:
            self.order = [passages[0].id]  # there is only one order, so no call is needed
            return

        positions = {passage.id: position for position, passage in enumerate(passages)}
        walker = planning.walker(self.schedule, judge, self.depth)
        while walker.windows:
            windows = [[passages[position] for position in window] for window in walker.windows]
            verdicts, out_of_time = await self._round(judge, windows)
            walker.answer([self._absorb(each, positions) if each else None for each in verdicts])
            if out_of_time:
                walker.finish(lambda _: None)
        if sorted(walker.order) != list(range(self.depth)):
            raise UsageError(f"{self.schedule!r} did not return a permutation of its candidates.")
        if self.seen:
            self.order = [passages[position].id for position in walker.order]

    async def _round(
        self, judge: Judge, windows: Sequence[Sequence[Passage]]
    ) -> tuple[list[Verdict | None], bool]:
        """Judge windows at once. Returns their verdicts, and whether time ran out."""
        self.job.rounds += 1
        tasks = [
            asyncio.create_task(_judge_window(judge, window, Place(self.job.rounds, number)))
            for number, window in enumerate(windows, 1)
        ]
        try:
            pending = set(tasks)
            while pending:
                done, pending = await asyncio.wait(
                    pending, timeout=self.job.deadline.left, return_when=asyncio.FIRST_EXCEPTION
                )
                if any(map(self._ends_walk, map(_error_of, done))) or self.job.deadline.left <= 0:
                    break
            errors = [_error_of(task) for task in tasks]
        finally:
            await stop(tasks)

        # In window order, not order of arrival, so that a replay comes to the same conclusion.
        for error in errors:
            if error and self._ends_walk(error):
                raise error
            if isinstance(error, ScorerFailure):
                self.failure = self.failure or error
        out_of_time = any(isinstance(error, Interrupted) for error in errors)
        if out_of_time:
            self.job.mark_timed_out()
            if not self.survives_failures:
                raise deadline_passed()
            self.failure = self.failure or deadline_passed()
        verdicts = [None if e else task.result() for task, e in zip(tasks, errors, strict=True)]
        return verdicts, out_of_time

    def _ends_walk(self, error: BaseException | None) -> bool:
        if isinstance(error, ScorerFailure):
            return not self.survives_failures
        return error is not None and not isinstance(error, Interrupted)

    def _absorb(self, verdict: Verdict, positions: dict[str, int]) -> Order:
        order = list(verdict.order or ())
        self.seen.update(order)
        if scores := verdict.scores:
            self.scores.update(scores)
            self.scale = verdict.scale
            order.sort(key=lambda each: (-scores[each], positions[each]))
        return [positions[each] for each in order]


async def _judge_window(judge: Judge, window: Sequence[Passage], place: Place) -> Verdict:
    with span("listwise.window", round=place.round, window=place.window, size=len(window)):
        return await judge.judge(window, place)


def _error_of(task: asyncio.Task[Verdict]) -> BaseException | None:
    return task.exception() if task.done() and not task.cancelled() else Interrupted()
