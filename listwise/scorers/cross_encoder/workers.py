"""Threads that concurrent requests share fairly.

A request keeps at most one step per thread in the queue, and each step that ends puts the next at
the back. So requests take turns, whatever their sizes, and a cancelled one has little to withdraw.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from typing import Generic, TypeVar

T = TypeVar("T")


class Stop:
    """Tells a request's running steps that nobody is waiting for them any more."""

    def __init__(self) -> None:
        self.is_set = False
        self.interrupts: set[Callable[[], None]] = set()
        """Each ends a run that is inside native code. Add one, and then `check`."""

    def set(self) -> None:
        self.is_set = True
        for interrupt in self.interrupts.copy():
            interrupt()

    def check(self) -> None:
        if self.is_set:
            raise CancelledError


class Workers:
    """Its threads end with `close`, with garbage collection or with the interpreter."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix="listwise-cross-encoder")
        self._lock = threading.Lock()
        self._requests = 0

    async def run(self, step: Callable[[T, Stop], None], items: Sequence[T]) -> None:
        """Call `step` on every item. Cancellation, or a step's error, stops the others."""
        if not items:
            return
        with self._lock:
            self._requests += 1
            request = _Request(self._executor, step, items)
        try:
            for _ in range(min(self._threads, len(items))):
                request.queue_step()
            await asyncio.wrap_future(request.ended)
        finally:
            request.stop.set()
            with self._lock:
                self._requests -= 1

    def close(self) -> None:
        """End the threads: now if they are idle, or else when the requests under way are done."""
        with self._lock:
            # A request that arrives just too late gets threads of its own. None starts till then.
            retired, self._executor = self._executor, ThreadPoolExecutor(self._threads)
            is_idle = self._requests == 0
        if is_idle:
            retired.shutdown()


class _Request(Generic[T]):
    def __init__(
        self, executor: ThreadPoolExecutor, step: Callable[[T, Stop], None], items: Sequence[T]
    ) -> None:
        self.stop = Stop()
        self.ended: Future[None] = Future()
        self._executor = executor
        self._step = step
        self._waiting = deque(items)
        self._unfinished = len(items)
        self._lock = threading.Lock()

    def queue_step(self) -> None:
        with self._lock:
            if self._waiting and not self.stop.is_set:
                self._executor.submit(self._take_step, self._waiting.popleft())

    def _take_step(self, item: T) -> None:
        try:
            self.stop.check()
            self._step(item, self.stop)
            self.queue_step()
            with self._lock:
                self._unfinished -= 1
                if self._unfinished == 0:
                    self.ended.set_result(None)
        except BaseException as error:  # a panic in a tokenizer is no Exception
            failure = error if isinstance(error, Exception) else RuntimeError(type(error).__name__)
            with suppress(InvalidStateError):  # already cancelled, or failed
                self.ended.set_exception(failure)
            self.stop.set()
