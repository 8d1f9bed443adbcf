"""One window's dealings with the model: retries for a failed call, one re-ask for a bad reply."""

import asyncio
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from listwise.errors import REPLY_CAUSES, ScorerFailure
from listwise.scorers.base import Interrupted
from listwise.scorers.llm.dialect import build_body, lesson_from
from listwise.scorers.llm.replies import read_reply
from listwise.scorers.llm.responses import transient
from listwise.transport.attempts import Attempt, CallFailed, ChatRequest, Fault, Reply
from listwise.transport.ledger import Place
from listwise.transport.recording import Tape, attempt_key
from listwise.types.verdict import Verdict

if TYPE_CHECKING:
    from tenacity import RetryCallState

    from listwise.scorers.llm.session import LLMJudge

_MAX_BACKOFF_SECONDS = 8
_EXTRA_OUTPUT_TOKENS = 4096


class Conversation:
    """With a `tape` it plays that back, and then never suspends."""

    def __init__(
        self,
        judge: "LLMJudge",
        request: ChatRequest,
        ids: Sequence[str],
        prompt_tokens: int,
        tape: Tape | None,
        place: Place,
    ) -> None:
        self._place = place
        self._judge, self._request, self._ids = judge, request, ids
        self._prompt_tokens, self._tape = prompt_tokens, tape
        self.attempts: list[Attempt] = []
        self.sent_at = 0.0

    async def run(self) -> Verdict:
        try:
            return await self._ask(self._request)
        except ScorerFailure as failure:
            if failure.cause not in REPLY_CAUSES:
                raise
            return await self._ask(self._reask(failure))

    def _reask(self, failure: ScorerFailure) -> ChatRequest:
        """The bad reply is not quoted: it can be any length, and a model would only repeat it."""
        request, judge = self._request, self._judge
        note = judge.prompt.render_reask(f"{failure.detail} ({failure.cause})")
        limit = request.max_output_tokens
        if failure.cause == "cut_off":  # probably a model that thinks without our knowing
            spare = judge.packing.room.context - judge.packing.in_models_tokens(self._prompt_tokens)
            most = judge.facts.max_output_tokens or spare
            limit = max(limit, min(limit + _EXTRA_OUTPUT_TOKENS, spare, most))
        changes = {"user": f"{request.user}\n\n{note}", "max_output_tokens": limit}
        return request.model_copy(update=changes)

    async def _ask(self, request: ChatRequest) -> Verdict:
        from tenacity import AsyncRetrying, retry_if_exception

        retrying = AsyncRetrying(
            retry=retry_if_exception(self._may_retry),
            wait=self._wait,
            sleep=_skip_wait if self._tape else asyncio.sleep,
            reraise=True,
        )
        try:
            return await retrying(self._attempt, request)
        finally:
            # It refers to itself, and would keep the whole request alive until a full collection.
            retrying.iter_state.reset()

    def _may_retry(self, error: BaseException) -> bool:
        if not isinstance(error, CallFailed):
            return False
        # Lessons come on top of the limit. There are few, and each is tried once.
        faults = [each.fault for each in self.attempts if each.fault and each.fault.retryable]
        tries = sum(fault.lesson is None for fault in faults)
        return error.fault.retryable and tries < self._judge.settings.retries.attempts

    def _wait(self, state: "RetryCallState") -> float:
        from tenacity import wait_random_exponential

        fault = self.attempts[-1].fault
        if fault is None or fault.lesson:
            return 0
        backoff = wait_random_exponential(
            self._judge.settings.retries.backoff, _MAX_BACKOFF_SECONDS
        )
        hint = fault.retry_after or 0
        return hint + min(backoff(state), max(0, self._judge.job.deadline.left - hint) / 2)

    async def _attempt(self, request: ChatRequest) -> Verdict:
        number = len(self.attempts) + 1
        if self._tape:
            attempt = self._tape.play(request, number)
        else:
            attempt = Attempt(key=attempt_key(request, number), request=request)
        self.attempts.append(attempt)
        try:
            reply = _recall(attempt) if self._tape else await self._send(attempt)
            self._judge.check_reply(reply, request, self._prompt_tokens)
            return _read(reply, request, self._ids)
        except CallFailed as failure:
            attempt.fault = failure.fault
            raise
        except ScorerFailure as failure:
            attempt.fault = Fault(cause=failure.cause, detail=failure.detail)
            raise
        finally:
            if attempt.sent and _cost_is_known(attempt):  # otherwise the worst case stands
                self._judge.job.settle((self._place, number), self._judge.spent_on(attempt))

    async def _send(self, attempt: Attempt) -> Reply:
        judge, endpoint, provider = self._judge, self._judge.endpoint(), self._judge.provider
        # On trial: a lesson is kept only once a request that follows it has been answered.
        lessons = {each.fault.lesson for each in self.attempts if each.fault and each.fault.lesson}
        body: dict[str, Any] = {}

        def prepare() -> dict[str, Any]:
            attempt.adaptations = tuple(sorted(endpoint.adaptations | lessons))
            body.update(build_body(attempt.request, judge.facts, provider, attempt.adaptations))
            worst = judge.most_spent(
                self._prompt_tokens, len(self._ids), attempt.request.max_output_tokens
            )
            judge.job.reserve((self._place, len(self.attempts)), worst)
            attempt.sent, self.sent_at = True, time.monotonic()
            return body

        try:
            attempt.reply = await endpoint.send(
                judge.facts, judge.job.deadline, prepare, is_first_try=len(self.attempts) == 1
            )
        except CallFailed as failure:
            attempt.sent = failure.sent
            changes: dict[str, Any] = {}
            if lesson := lesson_from(failure, body, attempt.request, provider, attempt.adaptations):
                changes = {"lesson": lesson, "retryable": True}
            elif (failure.fault.retry_after or 0) >= judge.job.deadline.left:
                changes = {"retryable": False}
            raise CallFailed(
                failure.fault.model_copy(update=changes), failure.server_said
            ) from None
        finally:
            attempt.seconds = time.monotonic() - self.sent_at if attempt.sent else 0.0
        endpoint.adaptations |= lessons
        return attempt.reply


def _cost_is_known(attempt: Attempt) -> bool:
    """A rejected call is free, but one that we gave up on may well be billed."""
    if attempt.reply:
        return attempt.reply.input_tokens is not None
    return attempt.fault is not None and attempt.fault.cause not in ("timeout", "connection")


def _recall(attempt: Attempt) -> Reply:
    """A bad reply is validated again, not taken on trust; a failed call fails as it did."""
    if attempt.fault and attempt.fault.cause not in REPLY_CAUSES:
        raise CallFailed(attempt.fault)
    if attempt.reply is None:
        raise Interrupted
    attempt.fault = None
    return attempt.reply


def _read(reply: Reply, request: ChatRequest, ids: Sequence[str]) -> Verdict:
    if reply.refused:
        raise ScorerFailure("refusal", "the model declined to answer")
    if reply.finish == "length":
        raise ScorerFailure("cut_off", "the reply ran into the output limit")
    if reply.finish is None:
        raise transient("server_error", "the server gave up before the reply was finished")
    return read_reply(reply.text, request.reply, ids)


async def _skip_wait(seconds: float) -> None:
    pass
