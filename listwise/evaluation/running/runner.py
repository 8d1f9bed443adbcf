"""Runs variants side by side, except those that would compete for one endpoint.

Each `LLM` keeps its own count of calls in flight. Two at once would send a server double what it
can bear, and each would spend its deadlines in the other's queue, so they take turns.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from listwise.errors import UsageError
from listwise.evaluation.running.observing import observe
from listwise.evaluation.running.outcome import Outcome
from listwise.evaluation.running.sharing import resource_of
from listwise.reranker import Reranker
from listwise.runtime.loops import run_blocking, stop
from listwise.types.request import Request

T = TypeVar("T")

OnProgress = Callable[[str, int, int], None]
"""Is given a pass's name, how many of its queries are done, and how many there are."""


@dataclass(frozen=True)
class Pass:
    """One reranker's work on every query."""

    name: str
    reranker: Reranker
    requests: Sequence[Request]


def run_passes(
    passes: Sequence[Pass], concurrency: int | None = None, progress: OnProgress | None = None
) -> dict[str, list[Outcome]]:
    tell = progress or (lambda *_: None)
    for each in passes:  # a bad setting in the last should not wait for the first to be paid for
        with blaming(each.name):
            each.reranker.warm_up()
        tell(each.name, 0, len(each.requests))
    turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def in_turn(each: Pass) -> list[Outcome]:
        scorers = each.reranker.pipeline.scorers
        async with AsyncExitStack() as held:
            for resource in sorted({resource_of(s) for s in scorers if not s.replaying}):
                await held.enter_async_context(turns[resource])
            return await _run(each, concurrency or each.reranker.pipeline.capacity(), tell)

    outcomes = run_blocking(_all(map(in_turn, passes)))
    return {each.name: found for each, found in zip(passes, outcomes, strict=True)}


async def _run(work: Pass, concurrency: int, tell: OnProgress) -> list[Outcome]:
    waiting = iter(enumerate(work.requests))
    done: dict[int, Outcome] = {}

    async def worker() -> None:
        for position, request in waiting:
            # So that a fallback's warning says which variant and query it is about.
            traced = request.model_copy(update={"trace_id": f"{work.name}:{request.query_id}"})
            with blaming(f"{work.name}, query {request.query_id!r}"):
                seen = await observe(work.reranker, traced)
            done[position] = Outcome.observed(work.reranker.pipeline, request, seen)
            tell(work.name, len(done), len(work.requests))

    await _all(worker() for _ in range(min(concurrency, len(work.requests))))
    return [done[position] for position in sorted(done)]


async def _all(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """The first error stops the rest, and is raised as it is."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await stop(tasks)


@contextmanager
def blaming(place: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise type(error)(f"{place}: {error}") from error.__cause__
