"""The scorer abstraction."""

import asyncio
import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from listwise.errors import ScorerFailure, UsageError
from listwise.runtime.loops import cooperatively
from listwise.scorers.defaults import Defaults
from listwise.scorers.validation import check_verdict
from listwise.transport.ledger import Job, Place
from listwise.types.budget import Spend
from listwise.types.request import Query
from listwise.types.result import Call, Outcome, Revisions
from listwise.types.values import digest
from listwise.types.verdict import Passage, Verdict


class Scorer(ABC):
    """Judges one window of candidates. A subclass needs only `score`."""

    max_window: int | None = 100
    """How many candidates it can take at once. With None it gets them all, as one window."""

    replaying = False
    """True when answers come from a recording, which then also says when time ran out."""

    @abstractmethod
    async def score(self, query: str, candidates: Sequence[Passage]) -> Verdict:
        """Judge `candidates`, or raise `ScorerFailure`. Must not block the event loop."""

    def revisions(self) -> Revisions:
        """What the scores depend on. Called after `load`."""
        return Revisions(model=type(self).__name__)

    def capacity(self) -> int:
        """How many requests it can work on before they only wait for each other."""
        return 2 if self.max_window is None else 8

    def seconds_unavailable(self) -> float:
        """For how long it is going to refuse all work."""
        return 0.0

    def load(self) -> None:
        """Import, download and probe. It may block and be repeated; no deadline is running."""

    def close(self) -> None:
        """Release what `load` took. A later request loads again."""

    def other_models(self) -> Sequence[str]:
        """The models that `for_request` may choose instead of the one that `revisions` names."""
        return ()

    def defaults(self) -> Defaults:
        """Those that its requests run under, in every stage."""
        return Defaults()

    def for_request(
        self, query: Query, passages: Sequence[Passage], defaults: Defaults
    ) -> "Scorer":
        """The scorer that judges every window of this request."""
        return self

    async def ready(self) -> None:
        """Wait for what `load` left until it is needed, or raise `ScorerFailure`."""

    async def start(self, job: Job) -> "Judge":
        """Begin a request. Only a scorer that keeps state between windows overrides this."""
        return Judge(self, job)


def deadline_passed() -> ScorerFailure:
    return ScorerFailure("timeout", "the deadline passed")


class Interrupted(Exception):
    """A window got no answer because its request was over, through no fault of its own."""


class StartOver(Exception):
    """The request must be walked again from the start, once `prepare` has been awaited."""

    def __init__(self, prepare: Callable[[], Awaitable[None]]) -> None:
        self.prepare = prepare


class Judge:
    """A scorer at work on one request. It validates each verdict and accounts for each call."""

    gives_scores = True

    def __init__(self, scorer: Scorer, job: Job) -> None:
        self.scorer = scorer
        self.job = job
        self.max_window = scorer.max_window

    def revisions(self) -> Revisions:
        return self.scorer.revisions()

    def estimate(self, window_size: int) -> Spend:
        """The most that one call on a window of this size can spend."""
        return Spend(calls=1)

    def has_time_for(self, calls_per_round: Sequence[int]) -> bool:
        """Whether these rounds are likely to end before the deadline."""
        return True

    def preview(self, window: Sequence[Passage]) -> dict[str, Any] | None:
        """The request that `judge` would send, if it sends one."""
        return None

    async def judge(self, window: Sequence[Passage], place: Place) -> Verdict:
        if self.job.deadline.left <= 0:
            raise Interrupted
        ids = tuple(passage.id for passage in window)
        checksums = [_checksum(passage) async for passage in cooperatively(window)]
        input_digest = digest([self.job.query, checksums])
        self.job.reserve(place, self.estimate(len(window)))
        started = time.monotonic()

        def account(outcome: Outcome, detail: str = "", order: Sequence[str] | None = None) -> None:
            self.job.calls.append(
                Call(
                    round=place.round,
                    window=place.window,
                    ids=ids,
                    order=order,
                    input_digest=input_digest,
                    seconds=time.monotonic() - started,
                    outcome=outcome,
                    detail=detail,
                )
            )

        try:
            verdict = check_verdict(await self._score(window), ids)
        except ScorerFailure as failure:
            account(failure.cause, failure.detail)
            raise
        except asyncio.CancelledError:
            account("cancelled")
            raise
        account("ok", order=verdict.order)
        self.job.cuts.update(verdict.cuts)
        self.job.query_truncated |= verdict.query_truncated
        return verdict

    async def _score(self, window: Sequence[Passage]) -> object:
        try:
            return await self.scorer.score(self.job.query, window)
        except (ScorerFailure, UsageError):
            raise
        except Exception as error:
            # Only the type: the message may quote a passage.
            raise ScorerFailure("scorer_error", type(error).__name__) from error


def _checksum(passage: Passage) -> dict[str, str]:
    return {
        name: hashlib.sha256(value.encode(errors="surrogatepass")).hexdigest()
        for name, value in passage.fields.items()
    }
