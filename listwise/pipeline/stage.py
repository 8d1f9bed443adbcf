"""Runs one schedule against one scorer, until it ends, a window fails or time is up."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from listwise.errors import ScorerFailure, UsageError
from listwise.pipeline.planning import Plan, Planner
from listwise.pipeline.window import WindowJudge
from listwise.runtime.loops import SHARED_LOOP, stop
from listwise.schedules.base import Order, Schedule
from listwise.scorers.base import Session, VisibleRequest
from listwise.scorers.fixtures import StageFixture, openings_of
from listwise.transport.admission import Booking
from listwise.transport.attempts import Interrupted
from listwise.transport.ledger import Account, Ledger, deadline_passed
from listwise.transport.recording import Recording
from listwise.types.budget import Budget, Spend
from listwise.types.result import Call, Cut, Revisions, Usage
from listwise.types.values import digest
from listwise.types.verdict import Passage, ScoreRange, Verdict

T = TypeVar("T")

_CAUSES_OF_TIMING = ("timeout", "overloaded", "rate_limited", "model_unavailable")


@dataclass(frozen=True)
class StageOutcome:
    """What came of one model's pass over the candidates."""

    revisions: Revisions
    offered: Sequence[str]
    depth: int
    """How many of `offered` it was to rank, after the budget and the deadline had their say."""
    was_hurried: bool = False
    """Whether the deadline lowered the depth."""
    window: int | None = None
    order: Sequence[str] = ()
    """Best first. Empty when the model's ranking is not to be used."""
    seen: frozenset[str] = frozenset()
    scores: Mapping[str, float] = field(default_factory=dict)
    scale: ScoreRange = "unit"
    cuts: Mapping[str, Cut] = field(default_factory=dict)
    query_truncated: bool = False
    read_instruction: bool = False
    failure: ScorerFailure | None = None
    calls: tuple[Call, ...] = ()
    usage: Usage = field(default_factory=Usage)


@dataclass
class Stage:
    role: str
    session: Session
    schedule: Schedule
    request: VisibleRequest
    passages: Sequence[Passage]
    ledger: Ledger
    recording: Recording | None = None
    """Keeps what the clock decided here, so that a replay decides the same."""
    keeps_going: bool = False
    """Whether it goes on after a failed window."""
    is_free: bool = False
    """Whether no budget binds it."""
    later_seconds: float = 0.0
    later_spend: Callable[[int], Spend] = lambda depth: Spend()
    """What the next stage will need, which this one plans to leave."""

    def __post_init__(self) -> None:
        self.planner = Planner(self.schedule, self.session)
        self.judge = WindowJudge(self.session, self.request, self.is_free)
        self._depth = self._affordable = len(self.passages)
        self._window: int | None = None
        self._booking: Booking | None = None
        self._noted = StageFixture()
        self._rounds = 0

    def expected_seconds(self) -> float | None:
        """Roughly, on an idle model. None if its pace is not known."""
        if not (demand := self.session.demand(self.passages)):
            return None
        count = len(self.passages)
        work = self.planner.rounds(count), demand.size_at(count)
        return demand.queue.seconds_alone(self.ledger.booking(demand.queue, demand.slots, 0), work)

    async def start(self) -> None:
        self.session.occasion = self._fixture_name() if self.recording else ""
        await self._in_time(self.session.start(self.passages, self.schedule.window, self.ledger))

    async def plan(self) -> Plan:
        """Raises `ScorerFailure` if it would fail before its first call."""
        if not self.passages:
            return Plan()
        await self.start()
        self._fit_budget(Spend())
        first_request = self.session.preview(self._first_window())
        return replace(self.planner.plan(self._depth), first_request=first_request)

    async def run(self) -> StageOutcome:
        started, earlier_accounts = self.ledger.clock(), len(self.ledger.accounts)
        name = self._fixture_name() if self.recording else ""
        if self.recording:
            self._noted = self.recording.read(StageFixture, name) or self._noted
        try:
            outcome = await self._rank() if self.passages else self.outcome()
        except ScorerFailure as failure:
            outcome = self.outcome(failure=failure)
        finally:
            self._leave()
        if self.recording and not self.is_replay:
            self.recording.write(self._worth_noting(outcome), name)
        calls = tuple(c for each in self.ledger.accounts[earlier_accounts:] for c in each.calls)
        return replace(outcome, calls=calls, usage=Usage.of(calls, self.ledger.clock() - started))

    async def _rank(self) -> StageOutcome:
        spent_before, noted = self.ledger.spent, self._noted
        if self.is_replay and noted.cause and not noted.was_started:
            raise ScorerFailure(noted.cause, noted.detail)
        await self.start()
        while True:
            try:
                return await self._walk(spent_before)
            except ScorerFailure as failure:
                if not self.session.can_shrink(failure):
                    raise
                self._leave()
                await self._in_time(self.session.shrink(failure))

    async def _in_time(self, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self.ledger.seconds_left):
                return await work
        except TimeoutError:
            raise deadline_passed() from None

    def _fit_budget(self, spent: Spend) -> None:
        budget = Budget() if self.is_free else self.ledger.budget
        self._depth = self._affordable = self.planner.affordable_depth(
            len(self.passages), budget, lambda depth: spent + self.later_spend(depth)
        )
        self._window = self.planner.window_size(self._depth)

    async def _fit_deadline(self) -> None:
        """Book the model. That may lower the depth, or turn the request away."""
        noted, ledger, depth = self._noted, self.ledger, self._depth
        # Recording again keeps to a depth, and so to its answers, unless there is more time now.
        keeps_depth = noted.depth and (self.is_replay or ledger.seconds <= (noted.deadline or 0))
        if keeps_depth:
            self._depth = min(depth, noted.depth or depth)
        if self.is_replay and noted.cause:
            raise ScorerFailure(noted.cause, noted.detail)
        if self.is_replay or not (demand := self.session.demand(self.passages)):
            return
        queue, size = demand.queue, demand.size_at(depth)
        self._booking = ledger.booking(queue, demand.slots, size, self.later_seconds)
        if not (
            keeps_depth or (self.recording and self.session.has_recorded(self._first_window()))
        ):
            least = min(depth, self.schedule.window, self.session.max_window or depth)
            admitting = queue.admit(
                self._booking,
                lambda depth: (self.planner.rounds(depth), demand.size_at(depth)),
                range(least, depth + 1),
            )
            admitted = SHARED_LOOP.run(admitting)
            self._depth = await (admitted if ledger.waits else self._in_time(admitted))

    def _leave(self) -> None:
        self.ledger.release(self.role)
        if self._booking:
            self._booking.is_over = True

    async def _walk(self, spent_before: Spend) -> StageOutcome:
        self._fit_budget(spent_before)
        passages = self.passages
        if self._depth == 1 and not self.session.scorer.gives_scores:
            return self.outcome([passages[0].id])  # there is only one order, so no call is needed
        await self._fit_deadline()
        self._window = self.planner.window_size(self._depth)
        has_caps = self.ledger.budget.has_caps and not self.is_free
        spends = self.planner.spend_per_round(self._depth) if has_caps else []
        if has_caps:
            self.ledger.hold(self.role, self.later_spend(self._depth))
        positions = {passage.id: position for position, passage in enumerate(passages)}
        walker = self.planner.walker(self._depth)
        ended: list[Verdict | ScorerFailure] = []
        while walker.windows:
            spends = spends[1:]
            self.ledger.still_planned = sum(spends, Spend())
            answers = await self._round([[passages[p] for p in each] for each in walker.windows])
            walker.answer([_as_order(each, positions) for each in answers])
            ended += filter(None, answers)
            if None in answers:
                ended.append(deadline_passed())
                walker.finish(lambda _: None)
        if sorted(walker.order) != list(range(self._depth)):
            raise UsageError(f"{self.schedule!r} did not return a permutation of its candidates.")
        verdicts = [each for each in ended if isinstance(each, Verdict)]
        failure = next((each for each in ended if isinstance(each, ScorerFailure)), None)
        order = [passages[position].id for position in walker.order] if verdicts else []
        outcome = self.outcome(order, verdicts, failure)
        if self.session.batch_size and len(ended) > 1 and not all(e.scores for e in verdicts):
            raise ScorerFailure(
                "bad_score", "the list was split, and orders alone cannot be merged"
            )
        if self.session.batch_size and (scores := outcome.scores):
            order.sort(key=lambda each: (-scores.get(each, -math.inf), positions[each]))
        return replace(outcome, order=order)

    async def _round(
        self, windows: Sequence[Sequence[Passage]]
    ) -> list[Verdict | ScorerFailure | None]:
        """Judge windows at once. None stands for one that ran out of time."""
        self._rounds += 1
        accounts = [
            Account(self.ledger, self._rounds, number, tuple(p.id for p in window), self._booking)
            for number, window in enumerate(windows, 1)
        ]
        tasks = list(map(asyncio.create_task, map(self.judge.judge, windows, accounts)))
        try:
            pending = set(tasks)
            while pending:
                # A batch's clock can stand still, just short of the deadline.
                timeout = max(self.ledger.seconds_left, 0.01 if self.ledger.waits else 1e-6)
                done, pending = await asyncio.wait(
                    pending, timeout=timeout, return_when=asyncio.FIRST_EXCEPTION
                )
                if (
                    any(map(self._ends_walk, map(_answer_of, done)))
                    or self.ledger.seconds_left <= 0
                ):
                    break
            answers = [_answer_of(task) for task in tasks]
        finally:
            await stop(tasks)

        # In window order, not order of arrival, so that a replay comes to the same conclusion.
        if error := next(filter(self._ends_walk, answers), None):
            raise error  # type: ignore[misc]
        for account in accounts:
            account.amend_last_call("cancelled", outcome="timeout")
        if None in answers and not self.keeps_going:
            raise deadline_passed()
        return answers  # type: ignore[return-value]

    def _ends_walk(self, answer: Verdict | BaseException | None) -> bool:
        if isinstance(answer, ScorerFailure):
            return not self.keeps_going or self.session.can_shrink(answer)
        return isinstance(answer, BaseException)

    def outcome(
        self,
        order: Sequence[str] = (),
        verdicts: Sequence[Verdict] = (),
        failure: ScorerFailure | None = None,
    ) -> StageOutcome:
        scores = {k: v for verdict in verdicts for k, v in (verdict.scores or {}).items()}
        return StageOutcome(
            revisions=self.session.revisions(),
            offered=[passage.id for passage in self.passages],
            depth=self._depth,
            was_hurried=self._depth < self._affordable,
            window=self._window,
            order=order,
            seen=frozenset(each for verdict in verdicts for each in verdict.order or ()),
            scores=scores,
            scale=self.session.scale_of(self.judge.scale or "unit", scores.values()),
            cuts={k: v for verdict in verdicts for k, v in verdict.cuts.items()},
            query_truncated=any(verdict.query_truncated for verdict in verdicts),
            read_instruction=bool(verdicts and self.judge.instruction),
            failure=failure,
        )

    def _first_window(self) -> list[Passage]:
        return [self.passages[each] for each in self.planner.walker(self._depth).windows[0]]

    @property
    def is_replay(self) -> bool:
        return bool(self.recording and self.recording.replaying)

    def _fixture_name(self) -> str:
        revisions, budget = self.session.revisions(), self.ledger.budget.model_dump()
        asked = [revisions.model, revisions.prompt_digest, repr(self.schedule), budget]
        shown = [self.request.query[:10_000], openings_of(self.passages)]
        # Whether or not it is read: that can depend on a model which is not loaded yet.
        told = filter(None, [self.request.instruction])
        return f"stage-{digest([self.role, asked, *shown, *told])}"

    def _worth_noting(self, outcome: StageOutcome) -> StageFixture | None:
        """What the recorded calls do not say themselves."""
        noted: dict[str, object] = {}
        if outcome.was_hurried:
            noted |= {"depth": outcome.depth, "deadline": self.ledger.seconds}
        is_in_calls = self._rounds and self.session.scorer.recording
        if (failure := outcome.failure) and failure.cause in _CAUSES_OF_TIMING and not is_in_calls:
            noted |= {"cause": failure.cause, "detail": failure.detail}
            noted["was_started"] = self._window is not None
        return StageFixture.model_validate(noted) if noted else None


def _answer_of(task: asyncio.Task[Verdict]) -> Verdict | BaseException | None:
    if not task.done() or task.cancelled() or isinstance(task.exception(), Interrupted):
        return None
    return task.exception() or task.result()


def _as_order(answer: object, positions: Mapping[str, int]) -> Order | None:
    if not isinstance(answer, Verdict):
        return None
    order = list(answer.order or ())
    if scores := answer.scores:
        order.sort(key=lambda each: (-scores[each], positions[each]))
    return [positions[each] for each in order]
