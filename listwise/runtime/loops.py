"""Background event loops, and state that must not cross a fork or a pickle."""

import asyncio
import os
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

from listwise.errors import UsageError

T = TypeVar("T")

# How long cancelled work gets to release its sockets before the caller moves on without it.
CLEAN_UP_SECONDS = 0.02
_TIME_SLICE_SECONDS = 0.004


class PerProcess(Generic[T]):
    """A value built once, on first use, and built anew after a fork or in an unpickled copy."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self.value: T | None = None
        _per_process.add(self)

    def get(self, build: Callable[[], T]) -> T:
        if (value := self.value) is not None:
            return value
        with self._lock:
            if self.value is None:
                self.value = build()
            return self.value

    def take(self) -> T | None:
        """Hand the value over to be closed. The next `get` builds another."""
        with self._lock:
            value, self.value = self.value, None
            return value

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PerProcess, ()


_per_process: weakref.WeakSet[PerProcess[Any]] = weakref.WeakSet()
_inherited: list[object] = []


def _start_afresh() -> None:
    for holder in list(_per_process):
        # Kept alive: finalising them here would close sockets that the parent is still using.
        _inherited.append(holder.value)
        holder._lock, holder.value = threading.Lock(), None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


class LoopThread:
    """An event loop on a thread of its own, started at first use."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._loop: PerProcess[asyncio.AbstractEventLoop] = PerProcess()

    def get(self) -> asyncio.AbstractEventLoop:
        return self._loop.get(self._start)

    def is_current(self) -> bool:
        try:
            return asyncio.get_running_loop() is self._loop.value
        except RuntimeError:
            return False

    def _start(self) -> asyncio.AbstractEventLoop:
        loop = asyncio.new_event_loop()
        threading.Thread(target=loop.run_forever, name=self.name, daemon=True).start()
        return loop


# Blocking requests run here, and connections live here so that they outlast any caller's loop.
SHARED_LOOP = LoopThread("listwise")


class Background(Generic[T]):
    """A coroutine running on another loop. Unlike a plain future, it ends when its work has."""

    def __init__(self, work: Coroutine[Any, Any, T], on: LoopThread = SHARED_LOOP) -> None:
        self._loop = on.get()
        self._ended: Future[asyncio.Task[T]] = Future()
        self._ended.set_running_or_notify_cancel()
        self._loop.call_soon_threadsafe(self._start, work)

    def _start(self, work: Coroutine[Any, Any, T]) -> None:
        self._task = self._loop.create_task(work)
        self._task.add_done_callback(_mark_seen)
        self._task.add_done_callback(self._ended.set_result)

    def _interrupt(self) -> None:
        self._loop.call_soon_threadsafe(lambda: self._loop.create_task(stop([self._task])))

    def done(self) -> bool:
        return self._ended.done()

    def cancel(self) -> None:
        """Stop the work, and give it a moment to clean up."""
        self._interrupt()
        with suppress(TimeoutError):
            self._ended.result(timeout=10 * CLEAN_UP_SECONDS)

    def result(self) -> T:
        try:
            task = self._ended.result()
        except BaseException:  # Ctrl-C
            self.cancel()
            raise
        return task.result()

    async def aresult(self) -> T:
        """Wait for the result. Cancelling the wait leaves the work running; see `acancel`."""
        return (await asyncio.shield(asyncio.wrap_future(self._ended))).result()

    async def acancel(self) -> None:
        if not self.done():
            self._interrupt()
            await asyncio.wait([asyncio.wrap_future(self._ended)], timeout=CLEAN_UP_SECONDS / 2)


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run `work` on the shared loop and wait for it, from any other thread."""
    if SHARED_LOOP.is_current():
        work.close()
        raise UsageError("A blocking call from inside a scorer would deadlock; await arerank.")
    return Background(work).result()


async def run_on(loop: LoopThread, work: Coroutine[Any, Any, T]) -> T:
    """Await `work` on `loop`, from any loop."""
    running = Background(work, loop)
    try:
        return await running.aresult()
    finally:
        await running.acancel()


async def stop(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel tasks and wait for them, but briefly: one that will not stop must not hold us up."""
    running = [task for task in tasks if task.cancel()]
    for task in tasks:
        task.add_done_callback(_mark_seen)
    if running:
        _, stubborn = await asyncio.wait(running, timeout=CLEAN_UP_SECONDS)
        for task in stubborn:
            task.cancel()


def _mark_seen(task: asyncio.Task[Any]) -> None:
    """Keep asyncio from logging the error of a task that nobody waits for any more."""
    if not task.cancelled():
        task.exception()


async def cooperatively(items: Iterable[T]) -> AsyncIterator[T]:
    """Iterate, letting other tasks and the deadline in every few milliseconds."""
    pause_at = time.monotonic() + _TIME_SLICE_SECONDS
    for item in items:
        yield item
        if time.monotonic() >= pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + _TIME_SLICE_SECONDS
