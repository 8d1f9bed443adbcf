"""Streams work through the shared loop: a few at a time, in order, in flat memory."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from queue import Empty, Queue
from typing import TypeVar

from listwise.runtime.loops import Background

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

    pending: deque[Background[Out]] = deque()
    unreadable: Exception | None = None
    remaining = iter(inputs)
    try:
        while True:
            try:
                if (each := next(remaining)) is not None:
                    pending.append(Background(in_turn(each)))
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


def polled(inputs: Iterator[In]) -> Iterator[In | None]:
    """Read `inputs` on another thread, and yield None now and then while none is ready."""
    ready: Queue[In | Exception | None] = Queue(maxsize=1)

    def read() -> None:
        try:
            for each in inputs:
                ready.put(each)
        except Exception as error:
            ready.put(error)
        ready.put(None)

    threading.Thread(target=read, name="listwise-reader", daemon=True).start()
    while True:
        try:
            found = ready.get(timeout=_POLL_SECONDS)
        except Empty:
            yield None
            continue
        if found is None:
            return
        if isinstance(found, Exception):
            raise found
        yield found
