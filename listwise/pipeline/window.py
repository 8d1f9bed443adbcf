"""The one way to a scorer: every verdict is validated here, and every call entered."""

import hashlib
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from listwise.errors import ScorerFailure, UsageError
from listwise.pipeline.telemetry import span
from listwise.runtime.threads import in_thread
from listwise.scorers.base import OpenWindow, Session, VisibleRequest, current_window
from listwise.scorers.remote import RemoteSession
from listwise.scorers.validation import check_verdict
from listwise.transport.attempts import Interrupted
from listwise.transport.ledger import Account, Ledger
from listwise.types.budget import Spend
from listwise.types.values import digest
from listwise.types.verdict import USAGE_FIELDS, Passage, ScoreRange, Verdict, are_light

T = TypeVar("T")


class WindowJudge:
    """For the windows of one stage. If it `is_free`, its calls do not count against the budget."""

    def __init__(self, session: Session, request: VisibleRequest, is_free: bool) -> None:
        self._session, self._request, self._is_free = session, request, is_free
        self.scale: ScoreRange | None = None
        self._dearest = Spend()

    @property
    def instruction(self) -> str | None:
        return self._request.instruction if self._session.reads_instruction else None

    async def judge(self, window: Sequence[Passage], account: Account) -> Verdict:
        if account.ledger.seconds_left <= 0:
            raise Interrupted
        ledger, verdict = account.ledger, Verdict()
        # What a user's own scorer will spend is known only from what it has spent.
        if not self._is_free and (
            excess := ledger.budget.exceeded_by(ledger.spent + self._dearest)
        ):
            raise ScorerFailure("over_budget", excess)
        current_window.set(OpenWindow(self._session, account, self.instruction))
        is_remote = isinstance(self._session, RemoteSession)  # it has digests of its own
        shown = "" if is_remote else await in_thread_if_large(window, self.digest_of, window)
        started, outcome, detail = time.monotonic(), "cancelled", ""
        place = {"round": account.round, "window": account.window, "size": len(window)}
        try:
            with span("listwise.window", **place):
                answer = await self._score(window)
                verdict = await in_thread_if_large(window, check_verdict, answer, account.ids)
                self._check_scale(verdict)
            outcome = "ok"
        except ScorerFailure as failure:
            outcome, detail = failure.cause, failure.detail
            raise
        finally:
            if not account.is_itemised:
                took, shown = time.monotonic() - started, shown or self.digest_of(window)
                used = {name: getattr(verdict, name) for name in USAGE_FIELDS}
                account.add_call(
                    input_digest=shown, seconds=took, outcome=outcome, detail=detail, **used
                )
                self._charge(ledger, verdict)
        account.amend_last_call("ok", order=verdict.order)
        return verdict

    def digest_of(self, passages: Sequence[Passage]) -> str:
        def checksum(text: str) -> str:
            return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()

        shown = [{name: checksum(text) for name, text in each.fields.items()} for each in passages]
        return digest([self._request.query, shown, *filter(None, [self.instruction])])

    def _charge(self, ledger: Ledger, verdict: Verdict) -> None:
        used = Spend(0, verdict.input_tokens or 0, verdict.output_tokens or 0, verdict.cost)
        self._dearest = max(self._dearest, used, key=lambda e: (e.cost or 0, e.input_tokens))
        ledger.charge(Spend() if self._is_free else used + Spend(calls=1))

    async def _score(self, window: Sequence[Passage]) -> object:
        try:
            return await self._session.scorer.score(self._request.query, window)
        except (ScorerFailure, UsageError, Interrupted):
            raise
        except Exception as error:
            # Only the type: the message may quote a passage.
            raise ScorerFailure("scorer_error", type(error).__name__) from error

    def _check_scale(self, verdict: Verdict) -> None:
        if verdict.scores:
            self.scale = self.scale or verdict.scale
            if verdict.scale != self.scale:
                raise ScorerFailure("bad_score", "two windows were scored on different scales")


async def in_thread_if_large(passages: Sequence[Passage], work: Callable[..., T], *given: Any) -> T:
    """For a mere checksum or check, which for an ordinary window is quicker than a thread."""
    return work(*given) if are_light(passages) else await in_thread(work, *given)
