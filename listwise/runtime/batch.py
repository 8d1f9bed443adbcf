"""Streams work through the shared loop: a few at a time, in order, in flat memory."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

from listwise.runtime.loops import SHARED_LOOP
from listwise.runtime.threads import in_background, result_of

In = TypeVar("In")
Out = TypeVar("Out")

# How far the others may run ahead of one slow request, in multiples of the concurrency.
_LOOKAHEAD = 4
_POLL_SECONDS = 0.01


def map_in_order(
    work: Callable[[In], Awaitable[Out]], inputs: Iterable[In | None], concurrency: int
) -> Generator[Out, None, None]:
    turns = asyncio.Semaphore(concurrency)

    async def in_turn(each: In) -> Out:
        async with turns:
            return await work(each)

    pending: deque[Future[Out]] = deque()
    unreadable: Exception | None = None
    remaining = iter(inputs)
    try:
        while True:
            try:
                if (each := next(remaining)) is not None:
                    pending.append(SHARED_LOOP.submit(in_turn(each)))
            except StopIteration:
                break
            except Exception as error:
                unreadable = error  # raised once the good requests before it are delivered
                break
            while pending and (pending[0].done() or len(pending) >= _LOOKAHEAD * concurrency):
                yield result_of(pending[0])
                pending.popleft()
        while pending:
            yield result_of(pending[0])
            pending.popleft()
    finally:
        for abandoned in reversed(pending):  # last first, or each would hand its turn to the next
            abandoned.cancel()
    if unreadable:
        raise unreadable


def polled(inputs: Iterator[In]) -> Iterator[In | None]:
    """Read `inputs` on another thread, and yield None now and then while none is ready."""
    while True:
        coming = in_background(next, inputs, None)
        while not wait([coming], _POLL_SECONDS).done:
            yield None
        if (found := coming.result()) is None:
            return
        yield found
