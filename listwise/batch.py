"""Streams work through the shared loop: a few at a time, in order, in flat memory."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterable
from typing import TypeVar

from listwise.runtime import Background

In = TypeVar("In")
Out = TypeVar("Out")

# How far the others may run ahead of one slow request, in multiples of the concurrency.
_LOOKAHEAD = 4


def map_in_order(
    work: Callable[[In], Awaitable[Out]], inputs: Iterable[In], concurrency: int
) -> Generator[Out, None, None]:
    turns = asyncio.Semaphore(concurrency)

    async def in_turn(each: In) -> Out:
        async with turns:
            return await work(each)

    pending: deque[Background[Out]] = deque()
    unreadable: Exception | None = None
    remaining = iter(inputs)
    try:
        while True:
            try:
                pending.append(Background(in_turn(next(remaining))))
            except StopIteration:
                break
            except Exception as error:
                unreadable = error  # raised once the good requests before it are delivered
                break
            while pending and (pending[0].done() or len(pending) >= _LOOKAHEAD * concurrency):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for abandoned in reversed(pending):  # last first, or each would hand its turn to the next
            abandoned.cancel()
    if unreadable:
        raise unreadable
