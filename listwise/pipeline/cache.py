"""Reuses a stage's outcome for the same question. It holds IDs and scores, and never any text."""

import asyncio
import time
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import replace
from threading import Lock

from cachetools import TTLCache
from pydantic import Field

from listwise.pipeline.stage import Stage, StageOutcome
from listwise.pipeline.window import in_thread_if_large
from listwise.transport.ledger import deadline_passed
from listwise.types.result import Usage
from listwise.types.values import Count, Seconds, Value, digest

# These come of one request's own deadline, so another that shared its calls tries for itself.
_OWN_CAUSES = ("timeout", "overloaded", "rate_limited")


class Cache(Value):
    """How much to keep in memory, and for how long."""

    size: Count = Field(1000, description="Rankings. The least recently used goes first.")
    lifetime: Seconds = Field(600.0, description="Seconds.")


class OutcomeStore:
    def __init__(self, limits: Cache) -> None:
        self._lock = Lock()
        self._kept: TTLCache[str, StageOutcome] = TTLCache(
            limits.size, limits.lifetime, lambda: time.monotonic()
        )
        self._running: dict[object, Future[StageOutcome | None]] = {}

    async def run(self, stage: Stage) -> StageOutcome:
        key, ledger = await in_thread_if_large(stage.passages, _key_of, stage), stage.ledger
        # With other terms it would get another's depth, or a batch's place in the queue.
        flight = key, ledger.seconds, bool(ledger.waits)
        ours: Future[StageOutcome | None] = Future()
        ours.set_running_or_notify_cancel()
        while True:
            with self._lock:
                if kept := self._kept.get(key):
                    return _reused(kept)
                if (theirs := self._running.setdefault(flight, ours)) is ours:
                    break
            with ledger.waits.during() if ledger.waits else nullcontext():
                timeout = None if ledger.waits else ledger.seconds_left
                await asyncio.wait([asyncio.wrap_future(theirs)], timeout=timeout)
            if not theirs.done():
                return stage.outcome(failure=deadline_passed())
            shared = theirs.result()
            if shared and not (
                shared.failure and (ledger.waits or shared.failure.cause in _OWN_CAUSES)
            ):
                return _reused(shared)

        outcome = None
        try:
            outcome = await stage.run()
            return outcome
        finally:
            with self._lock:
                del self._running[flight]
                if outcome and not (outcome.failure or outcome.was_hurried):
                    self._kept[key] = outcome
            ours.set_result(outcome)


def _key_of(stage: Stage) -> str:
    ids, revisions = [each.id for each in stage.passages], stage.session.revisions().model_dump()
    return digest([stage.role, revisions, ids, stage.judge.digest_of(stage.passages)])


def _reused(outcome: StageOutcome) -> StageOutcome:
    calls = tuple(call.model_copy(update={"reused": "cache"}) for call in outcome.calls)
    return replace(outcome, calls=calls, usage=Usage())
