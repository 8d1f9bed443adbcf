"""Runs one schedule against one scorer, until it ends, a window fails or time is up."""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from listwise.errors import ScorerFailure, UsageError
from listwise.pipeline.planning import Plan, Planner
from listwise.pipeline.telemetry import span
from listwise.runtime.loops import stop
from listwise.runtime.threads import in_thread
from listwise.schedules.base import Order, Schedule
from listwise.scorers.base import OpenWindow, Session, current_window
from listwise.scorers.validation import check_verdict
from listwise.transport.attempts import Interrupted
from listwise.transport.ledger import Account, Ledger, deadline_passed
from listwise.types.budget import Budget, Spend
from listwise.types.result import Call, Cut, Revisions, Usage
from listwise.types.values import digest
from listwise.types.verdict import Passage, ScoreRange, Verdict

T = TypeVar("T")


@dataclass(frozen=True)
class StageOutcome:
    """What came of one model's pass over the candidates."""

    revisions: Revisions
    offered: Sequence[str]
    depth: int
    """How many of `offered` it was to rank, after the budget had its say."""
    window: int | None = None
    order: Sequence[str] = ()
    """Best first. Empty when the model's ranking is not to be used."""
    seen: frozenset[str] = frozenset()
    scores: Mapping[str, float] = field(default_factory=dict)
    scale: ScoreRange = "unit"
    cuts: Mapping[str, Cut] = field(default_factory=dict)
    query_truncated: bool = False
    failure: ScorerFailure | None = None
    calls: tuple[Call, ...] = ()
    usage: Usage = field(default_factory=Usage)


class Stage:
    """With `keeps_going`, a failed window does not end it. If `is_free`, no budget binds it."""

    def __init__(
        self,
        session: Session,
        schedule: Schedule,
        query: str,
        passages: Sequence[Passage],
        ledger: Ledger,
        *,
        keeps_going: bool = False,
        is_free: bool = False,
    ) -> None:
        self._session, self._planner = session, Planner(schedule, session)
        self._query, self._passages, self._ledger = query, passages, ledger
        self._keeps_going, self._is_free = keeps_going, is_free
        self._spent_before = ledger.spent
        self._depth = len(passages)
        self._window: int | None = None
        self._rounds = 0
        self._scale: ScoreRange | None = None

    async def plan(self) -> Plan:
        """Raises `ScorerFailure` if it would fail before its first call."""
        if not self._passages:
            return Plan()
        await self._start()
        self._settle_depth()
        first = [self._passages[each] for each in self._planner.walker(self._depth).windows[0]]
        return replace(self._planner.plan(self._depth), first_request=self._session.preview(first))

    async def run(self) -> StageOutcome:
        started, earlier_accounts = time.monotonic(), len(self._ledger.accounts)
        try:
            outcome = await self._rank() if self._passages else self.outcome()
        except ScorerFailure as failure:
            outcome = self.outcome(failure=failure)
        calls = tuple(c for each in self._ledger.accounts[earlier_accounts:] for c in each.calls)
        return replace(outcome, calls=calls, usage=Usage.of(calls, time.monotonic() - started))

    async def _rank(self) -> StageOutcome:
        await self._start()
        try:
            return await self._walk()
        except ScorerFailure as failure:
            if not self._session.can_shrink(failure):
                raise
            await self._in_time(self._session.shrink(failure))
        return await self._walk()

    async def _start(self) -> None:
        window = self._planner.schedule.window
        await self._in_time(self._session.start(self._passages, window, self._ledger))

    async def _in_time(self, work: Awaitable[None]) -> None:
        try:
            async with asyncio.timeout(self._ledger.seconds_left):
                await work
        except TimeoutError:
            raise deadline_passed() from None

    def _settle_depth(self) -> None:
        count, budget = len(self._passages), Budget() if self._is_free else self._ledger.budget
        self._depth = self._planner.affordable_depth(count, budget, self._spent_before)
        self._window = self._planner.window_size(self._depth)

    async def _walk(self) -> StageOutcome:
        self._settle_depth()
        passages = self._passages
        if self._depth == 1 and not self._session.scorer.gives_scores:
            return self.outcome([passages[0].id])  # there is only one order, so no call is needed
        positions = {passage.id: position for position, passage in enumerate(passages)}
        walker = self._planner.walker(self._depth)
        ended: list[Verdict | ScorerFailure] = []
        while walker.windows:
            answers = await self._round([[passages[p] for p in each] for each in walker.windows])
            walker.answer([_as_order(each, positions) for each in answers])
            ended += filter(None, answers)
            if None in answers:
                ended.append(deadline_passed())
                walker.finish(lambda _: None)
        if sorted(walker.order) != list(range(self._depth)):
            schedule = self._planner.schedule
            raise UsageError(f"{schedule!r} did not return a permutation of its candidates.")
        verdicts = [each for each in ended if isinstance(each, Verdict)]
        failure = next((each for each in ended if isinstance(each, ScorerFailure)), None)
        order = [passages[position].id for position in walker.order] if verdicts else []
        return self.outcome(order, verdicts, failure)

    def outcome(
        self,
        order: Sequence[str] = (),
        verdicts: Sequence[Verdict] = (),
        failure: ScorerFailure | None = None,
    ) -> StageOutcome:
        return StageOutcome(
            revisions=self._session.revisions(),
            offered=[passage.id for passage in self._passages],
            depth=self._depth,
            window=self._window,
            order=order,
            seen=frozenset(each for verdict in verdicts for each in verdict.order or ()),
            scores={k: v for verdict in verdicts for k, v in (verdict.scores or {}).items()},
            scale=self._scale or "unit",
            cuts={k: v for verdict in verdicts for k, v in verdict.cuts.items()},
            query_truncated=any(verdict.query_truncated for verdict in verdicts),
            failure=failure,
        )

    async def _round(
        self, windows: Sequence[Sequence[Passage]]
    ) -> list[Verdict | ScorerFailure | None]:
        """Judge windows at once. None stands for one that ran out of time."""
        self._rounds += 1
        accounts = [
            Account(self._ledger, self._rounds, number, tuple(each.id for each in window))
            for number, window in enumerate(windows, 1)
        ]
        tasks = list(map(asyncio.create_task, map(self._judge, windows, accounts)))
        try:
            pending = set(tasks)
            while pending:
                done, pending = await asyncio.wait(
                    pending, timeout=self._ledger.seconds_left, return_when=asyncio.FIRST_EXCEPTION
                )
                if any(self._ends_walk(_answer_of(each)) for each in done) or not done:
                    break
            answers = [_answer_of(task) for task in tasks]
        finally:
            await stop(tasks)

        # In window order, not order of arrival, so that a replay comes to the same conclusion.
        if error := next(filter(self._ends_walk, answers), None):
            raise error  # type: ignore[misc]
        for account in accounts:
            account.amend_last_call("cancelled", outcome="timeout")
        if None in answers and not self._keeps_going:
            raise deadline_passed()
        return answers  # type: ignore[return-value]

    def _ends_walk(self, answer: Verdict | BaseException | None) -> bool:
        if isinstance(answer, ScorerFailure):
            return not self._keeps_going or self._session.can_shrink(answer)
        return isinstance(answer, BaseException)

    async def _judge(self, window: Sequence[Passage], account: Account) -> Verdict:
        """The one way to a scorer: every verdict is validated here, and every call entered."""
        if self._ledger.seconds_left <= 0:
            raise Interrupted
        current_window.set(OpenWindow(self._session, account))
        shown = await _in_thread_if_large(window, _digest_of, self._query, window)
        started, outcome, detail = time.monotonic(), "cancelled", ""
        try:
            with span(
                "listwise.window", round=account.round, window=account.window, size=len(window)
            ):
                answer = await self._score(window)
                verdict = await _in_thread_if_large(window, check_verdict, answer, account.ids)
                self._check_scale(verdict)
            outcome = "ok"
        except ScorerFailure as failure:
            outcome, detail = failure.cause, failure.detail
            raise
        finally:
            if not account.is_itemised:
                self._ledger.charge(object(), Spend(calls=not self._is_free))
                seconds = time.monotonic() - started
                account.add_call(
                    input_digest=shown, seconds=seconds, outcome=outcome, detail=detail
                )
        account.amend_last_call("ok", order=verdict.order)
        return verdict

    async def _score(self, window: Sequence[Passage]) -> object:
        try:
            return await self._session.scorer.score(self._query, window)
        except (ScorerFailure, UsageError, Interrupted):
            raise
        except Exception as error:
            # Only the type: the message may quote a passage.
            raise ScorerFailure("scorer_error", type(error).__name__) from error

    def _check_scale(self, verdict: Verdict) -> None:
        if verdict.scores:
            self._scale = self._scale or verdict.scale
            if verdict.scale != self._scale:
                raise ScorerFailure("bad_score", "two windows were scored on different scales")


async def _in_thread_if_large(window: Sequence[Passage], work: Callable[..., T], *given: Any) -> T:
    """An ordinary window takes less time than starting a thread would."""
    is_large = len(window) > 200 or sum(len(each.text) for each in window) > 200_000
    return await in_thread(work, *given) if is_large else work(*given)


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


def _digest_of(query: str, window: Sequence[Passage]) -> str:
    def checksum(text: str) -> str:
        return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()

    return digest([query, [{k: checksum(v) for k, v in each.fields.items()} for each in window]])
