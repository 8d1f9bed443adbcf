"""Threads that concurrent requests share.

A request keeps at most one step per thread in the queue, and each step that ends adds the next. So
an urgent request waits for one step at most, and a cancelled one has little to withdraw. Requests
of one priority take turns.
"""

import asyncio
import threading
import weakref
from _queue import SimpleQueue  # gevent replaces the one in `queue`
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from heapq import heappop, heappush
from itertools import count
from typing import Generic, TypeVar

from listwise.runtime.threads import Stop, start_thread

T = TypeVar("T")
_Tasks = SimpleQueue[Callable[[], None] | None]


class Workers:
    """Its threads end with `close`, with garbage collection or with the interpreter."""

    def __init__(self, threads: int) -> None:
        self._size = threads
        self._pool: _Pool | None = None
        self._lock = threading.Lock()
        self._requests = 0

    async def run(
        self, step: Callable[[T, Stop], None], items: Sequence[T], priority: float = 0.0
    ) -> None:
        """Call `step` on every item. Cancellation, or a step's error, stops the others."""
        if not items:
            return
        with self._lock:
            self._pool = pool = self._pool or _Pool(self._size)
            self._requests += 1
        request = _Steps(partial(pool.agenda.add, priority), step, items)
        try:
            for _ in range(self._size):
                request.queue_step()
            await asyncio.wrap_future(request.ended)
        finally:
            request.stop.set()
            with self._lock:
                self._requests -= 1

    def close(self) -> None:
        """End the threads: now if they are idle, or else when the requests under way let go."""
        with self._lock:
            pool, self._pool = self._pool, None
            is_idle = self._requests == 0
        if pool and is_idle:
            pool.end()


class _Agenda:
    """Steps that are ready, lowest priority first."""

    def __init__(self) -> None:
        self.tasks: _Tasks = SimpleQueue()
        self._ready: list[tuple[float, int, Callable[[], None]]] = []
        self._arrivals = count()

    def add(self, priority: float, step: Callable[[], None]) -> None:
        heappush(self._ready, (priority, next(self._arrivals), step))  # atomic, as is the pop
        self.tasks.put(lambda: heappop(self._ready)[-1]())


class _Pool:
    """Unlike `ThreadPoolExecutor`, it serves the threads that outlive the main one."""

    def __init__(self, size: int) -> None:
        self.agenda = _Agenda()
        serving: set[int] = set()
        serve = partial(_serve, self.agenda.tasks, serving)
        joins = [start_thread("listwise-cross-encoder", serve) for _ in range(size)]
        # Also called at exit, where a thread left inside native code would abort the process.
        self.end = weakref.finalize(self, _end, self.agenda.tasks, joins, serving)


def _serve(tasks: _Tasks, serving: set[int]) -> None:
    serving.add(threading.get_native_id())
    while task := tasks.get():
        task()
        del task  # or it would keep its model alive while this thread waits


def _end(tasks: _Tasks, joins: list[Callable[[], object]], serving: set[int]) -> None:
    for _ in joins:
        tasks.put(None)
    if threading.get_native_id() not in serving:
        for join in joins:
            join()


class _Steps(Generic[T]):
    def __init__(
        self, enqueue: Callable[..., None], step: Callable[[T, Stop], None], items: Sequence[T]
    ) -> None:
        self.stop = Stop()
        self.ended: Future[None] = Future()
        self._enqueue = enqueue
        self._step = step
        self._waiting = deque(items)
        self._unfinished = len(items)
        self._lock = threading.Lock()

    def queue_step(self) -> None:
        with self._lock:
            if self._waiting and not self.stop.is_set:
                self._enqueue(partial(self._take_step, self._waiting.popleft()))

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
