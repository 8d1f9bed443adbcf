"""Passes over the queries: which a set of variants needs, and running them side by side.

Two on one endpoint would spend their deadlines in each other's queue, so those take turns.
"""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from listwise.errors import UsageError
from listwise.evaluation.data.case import Case
from listwise.evaluation.options import Options
from listwise.evaluation.running.outcome import QueryOutcome
from listwise.evaluation.running.sharing import originals, resource_of
from listwise.reranker import Reranker
from listwise.runtime.loops import SHARED_LOOP, stop
from listwise.types.budget import Spend
from listwise.types.request import Request

InputOrder = Literal["reversed", "shuffled"]
ORDERS: tuple[InputOrder, ...] = ("reversed", "shuffled")
T = TypeVar("T")

OnProgress = Callable[[str, int, int], None]
"""Is given a pass's name, how many of its queries are done, and how many there are."""


@dataclass(frozen=True)
class Pass:
    """One reranker's work on every query."""

    name: str
    reranker: Reranker
    requests: Sequence[Request]


def pass_name(variant: str, order: InputOrder) -> str:
    return f"{variant} ({order})"


def passes_for(
    rerankers: Mapping[str, Reranker], cases: Sequence[Case], options: Options
) -> list[Pass]:
    distinct = {name: rerankers[name] for name in originals(rerankers).values()}
    requests = [case.request for case in cases] if distinct else []  # they are made on demand
    passes = [Pass(name, reranker, requests) for name, reranker in distinct.items()]
    for name, reranker in distinct.items() if options.order_sensitivity else ():
        for order in ORDERS:
            depth = reranker.settings.max_depth
            changed = [_reordered(each, order, depth, options.seed) for each in requests]
            passes.append(Pass(pass_name(name, order), reranker, changed))
    return passes


def _reordered(request: Request, order: InputOrder, depth: int | None, seed: int) -> Request:
    """Only within the depth, so that the model is shown the same candidates."""
    head = request.candidates[:depth]
    if order == "reversed":
        head.reverse()
    else:
        # By random(), whose sequence Python keeps from version to version, as a replay needs.
        draws = random.Random(f"{seed} {request.query_id}")
        head.sort(key=lambda _: draws.random())
    return request.model_copy(update={"candidates": head + request.candidates[len(head) :]})


def most_spent(work: Pass) -> Spend:
    with blaming(work.name):
        return sum((work.reranker.plan(request).spend for request in work.requests), Spend())


def run_passes(
    passes: Sequence[Pass], concurrency: int | None = None, progress: OnProgress | None = None
) -> dict[str, list[QueryOutcome]]:
    tell = progress or (lambda *_: None)
    for each in passes:  # a bad setting in the last should not wait for the first to be paid for
        with blaming(each.name):
            each.reranker.warm_up()
        tell(each.name, 0, len(each.requests))
    turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def in_turn(each: Pass) -> list[QueryOutcome]:
        scorers = each.reranker.settings.scorers
        async with AsyncExitStack() as held:
            for resource in sorted({resource_of(s) for s in scorers if not s.replaying}):
                await held.enter_async_context(turns[resource])
            return await _run(each, concurrency or each.reranker.capacity(), tell)

    outcomes = SHARED_LOOP.run_blocking(_all(map(in_turn, passes)))
    return {each.name: found for each, found in zip(passes, outcomes, strict=True)}


async def _run(work: Pass, concurrency: int, tell: OnProgress) -> list[QueryOutcome]:
    waiting = iter(enumerate(work.requests))
    done: dict[int, QueryOutcome] = {}

    async def worker() -> None:
        for position, request in waiting:
            # So that a fallback's warning says which variant and query it is about.
            traced = request.model_copy(update={"trace_id": f"{work.name}:{request.query_id}"})
            with blaming(f"{work.name}, query {request.query_id!r}"):
                seen = await work.reranker.atrace(traced, in_batch=True)
            done[position] = QueryOutcome.observed(work.reranker.settings, request, seen)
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
