"""Gets one question answered: retries for a failed call, and asking again after a bad reply."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

from pydantic import NonNegativeFloat, PositiveFloat

from listwise.errors import REPLY_CAUSES, ScorerFailure
from listwise.transport.attempts import Attempt, CallFailed, Fault, Question, Reply
from listwise.transport.ledger import Account
from listwise.types.budget import Spend
from listwise.types.values import Count, Value, digest

T = TypeVar("T")

_MAX_BACKOFF_SECONDS = 8


class Retries(Value):
    """How hard to try when a call fails in a way that can pass."""

    attempts: Count = 3
    """For each window, the first included. Re-asks come on top. It limits racing tries too."""
    backoff: NonNegativeFloat = 0.25
    """The longest first wait, in seconds. Waits are random, and their ceiling doubles."""
    breaker_failures: Count = 5
    """When this many requests in a row meet an outage, calls to the endpoint stop."""
    breaker_cooldown: PositiveFloat = 5.0
    """For this many seconds."""
    batch_patience: NonNegativeFloat = 300.0
    """The seconds that a batch waits for a rate limit or an outage before it stops."""


class Carrier(Protocol):
    """Where attempts go: to a `Connection`, or to the `Playback` of a recording."""

    is_live: bool
    is_reused: bool
    """Whether its answers were paid for in an earlier run."""

    async def carry(
        self, question: Question[T], attempts: list[Attempt], account: Account
    ) -> Reply:
        """Make the last of `attempts`, and note in it how it was sent."""

    async def wait(self, seconds: float, account: Account) -> None: ...


@dataclass
class Retrier(Generic[T]):
    """Enters each attempt in `account`. An answer counts once `check` has passed it."""

    retries: Retries
    account: Account
    check: Callable[[T], T]
    attempts: list[Attempt] = field(default_factory=list)

    async def ask(self, question: Question[T], carrier: Carrier) -> T:
        self.account.is_itemised = True
        while True:
            try:
                return await self._attempt(question, carrier)
            except ScorerFailure as failure:
                reply, fault = self.attempts[-1].reply, self.attempts[-1].fault
                is_bad_reply = failure.cause in REPLY_CAUSES  # a server may say so with an error
                if is_bad_reply and (again := question.again(failure, reply or Reply())):
                    question = again
                    continue
                if not (fault and fault.retryable and self._has_tries()):
                    raise
            if not fault.adaptation:
                await carrier.wait(self._backoff(fault.retry_after or 0), self.account)

    def _has_tries(self) -> bool:
        # Adaptations come on top of the limit. There are few, and each is tried once.
        faults = [each.fault for each in self.attempts if each.fault and each.fault.retryable]
        return sum(not (f.adaptation or f.waited_out) for f in faults) < self.retries.attempts

    def _backoff(self, hint: float) -> float:
        """The server's hint, and a random wait that leaves time for the call."""
        ceiling = self.retries.backoff * 2 ** min(len(self.attempts) - 1, 30)
        spare = max(0, self.account.ledger.seconds_left - hint) / 2
        return hint + random.uniform(0, min(ceiling, _MAX_BACKOFF_SECONDS, spare))

    async def _attempt(self, question: Question[T], carrier: Carrier) -> T:
        key = digest([question.digest, len(self.attempts) + 1])
        self.attempts.append(attempt := Attempt(key=key, request=question.request))
        try:
            attempt.reply = await carrier.carry(question, self.attempts, self.account)
            if carrier.is_live:
                question.observe(attempt.reply)
            return self.check(question.read(attempt.reply))
        except CallFailed as failure:
            attempt.fault = failure.fault
            raise
        except ScorerFailure as failure:
            attempt.fault = Fault(cause=failure.cause, detail=failure.detail)
            raise
        finally:
            for each in (*attempt.rivals, attempt):
                if each.sent:
                    self._enter(each, question, carrier.is_reused)

    def _enter(self, attempt: Attempt, question: Question[T], is_reused: bool) -> None:
        reply, fault = attempt.reply or Reply(), attempt.fault
        cost = question.cost(reply) if attempt.reply else None
        used = Spend(1, reply.input_tokens or 0, reply.output_tokens or 0, cost)
        # A rejected call is free, but one that we gave up on may well be billed.
        is_rejected = bool(fault and not attempt.reply and not fault.may_be_billed)
        if not (is_rejected and fault and fault.waited_out):  # a batch's waiting is not spending
            is_known = reply.input_tokens or cost is not None or is_rejected
            self.account.ledger.charge(used if is_known else question.most_spent)
        self.account.add_call(
            input_digest=question.digest,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cost=cost,
            seconds=attempt.seconds,
            outcome=attempt.outcome,
            detail=fault.detail if fault else "",
            reused="recording" if is_reused else None,
        )
