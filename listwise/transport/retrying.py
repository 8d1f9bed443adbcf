"""Gets one question answered: retries for a failed call, and one re-ask for a bad reply."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from pydantic import NonNegativeFloat, PositiveFloat

from listwise.errors import REPLY_CAUSES, ScorerFailure
from listwise.transport.attempts import Attempt, CallFailed, Fault, Question, Reply
from listwise.transport.ledger import Account, Ledger
from listwise.types.budget import Spend
from listwise.types.values import Count, Value, digest

if TYPE_CHECKING:
    from tenacity import RetryCallState

T = TypeVar("T")

_MAX_BACKOFF_SECONDS = 8


class Retries(Value):
    """How hard to try when a call fails in a way that can pass."""

    attempts: Count = 3
    """For each window, the first included. A re-ask comes on top."""
    backoff: NonNegativeFloat = 0.25
    """The longest first wait, in seconds. Waits are random, and their ceiling doubles."""
    breaker_failures: Count = 5
    """When this many requests in a row meet an outage, calls to the endpoint stop."""
    breaker_cooldown: PositiveFloat = 5.0
    """For this many seconds."""


class Carrier(Protocol):
    """Where attempts go: to a `Connection`, or to the `Playback` of a recording."""

    async def carry(self, question: Question[T], attempts: list[Attempt], ledger: Ledger) -> Reply:
        """Make the last of `attempts`, and note in it how it was sent."""

    async def wait(self, seconds: float) -> None: ...


@dataclass
class Retrier(Generic[T]):
    """Enters each attempt in `account`. An answer counts once `check` has passed it."""

    retries: Retries
    account: Account
    check: Callable[[T], T]
    attempts: list[Attempt] = field(default_factory=list)

    async def ask(self, question: Question[T], carrier: Carrier) -> T:
        self.account.is_itemised = True
        try:
            return await self._with_retries(question, carrier)
        except ScorerFailure as failure:
            if failure.cause not in REPLY_CAUSES or not (again := question.again(failure)):
                raise
            return await self._with_retries(again, carrier)

    async def _with_retries(self, question: Question[T], carrier: Carrier) -> T:
        from tenacity import AsyncRetrying, retry_if_exception

        retrying = AsyncRetrying(
            retry=retry_if_exception(self._may_retry),
            wait=self._backoff,
            sleep=carrier.wait,
            reraise=True,
        )
        try:
            return await retrying(self._attempt, question, carrier)
        finally:
            # It refers to itself, and would keep the whole request alive until a full collection.
            retrying.iter_state.reset()

    def _may_retry(self, error: BaseException) -> bool:
        # Adaptations come on top of the limit. There are few, and each is tried once.
        faults = [each.fault for each in self.attempts if each.fault and each.fault.retryable]
        has_tries = sum(fault.adaptation is None for fault in faults) < self.retries.attempts
        return isinstance(error, CallFailed) and error.fault.retryable and has_tries

    def _backoff(self, state: "RetryCallState") -> float:
        from tenacity import wait_random_exponential

        fault = self.attempts[-1].fault
        if fault is None or fault.adaptation:
            return 0
        backoff = wait_random_exponential(self.retries.backoff, _MAX_BACKOFF_SECONDS)
        hint = fault.retry_after or 0
        return hint + min(backoff(state), max(0, self.account.ledger.seconds_left - hint) / 2)

    async def _attempt(self, question: Question[T], carrier: Carrier) -> T:
        key = digest([question.digest, len(self.attempts) + 1])
        self.attempts.append(attempt := Attempt(key=key, request=question.request))
        try:
            attempt.reply = await carrier.carry(question, self.attempts, self.account.ledger)
            return self.check(question.read(attempt.reply))
        except CallFailed as failure:
            attempt.fault = failure.fault
            raise
        except ScorerFailure as failure:
            attempt.fault = Fault(cause=failure.cause, detail=failure.detail)
            raise
        finally:
            self._enter(attempt, question)

    def _enter(self, attempt: Attempt, question: Question[T]) -> None:
        reply, fault = attempt.reply or Reply(), attempt.fault
        cost = question.cost(reply) if attempt.reply else None
        used = Spend(attempt.sent, reply.input_tokens or 0, reply.output_tokens or 0, cost)
        # A rejected call is free, but one that we gave up on may well be billed.
        is_rejected = not attempt.reply and fault and fault.cause not in ("timeout", "connection")
        is_known = reply.input_tokens or is_rejected or not attempt.sent
        self.account.ledger.charge(attempt.charge_key, used if is_known else question.most_spent)
        if attempt.sent:
            self.account.add_call(
                input_digest=question.digest,
                input_tokens=reply.input_tokens,
                output_tokens=reply.output_tokens,
                cost=cost,
                seconds=attempt.seconds,
                outcome=attempt.outcome,
                detail=fault.detail if fault else "",
            )
