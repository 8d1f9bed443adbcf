"""Event loops in the background, and the ways onto them."""

import asyncio
from collections.abc import Collection, Coroutine
from concurrent.futures import Future
from contextvars import Context
from typing import Any, TypeVar

from listwise.errors import UsageError
from listwise.runtime.threads import PerProcess, result_of, start_thread

T = TypeVar("T")

# How long cancelled work gets to clean up before the caller moves on without it.
_CLEAN_UP_SECONDS = 0.02


class LoopThread:
    """An event loop on a thread of its own, started at first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._loop: PerProcess[asyncio.AbstractEventLoop] = PerProcess()

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Cancelling the future cancels the work, and does not wait for it."""
        return asyncio.run_coroutine_threadsafe(_unlogged(work), self._loop.get(self._start))

    def run(self, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        """Await `work` from any loop. A socket would keep the caller's context, so it gets none."""
        return asyncio.wrap_future(Context().run(self.submit, work))

    def run_blocking(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for `work` from any other thread."""
        if self._loop.value and asyncio._get_running_loop() is self._loop.value:
            work.close()
            raise UsageError("A blocking call from inside a scorer would deadlock; await arerank.")
        running = self.submit(work)
        try:
            return result_of(running)
        finally:
            running.cancel()  # after Ctrl-C

    def _start(self) -> asyncio.AbstractEventLoop:
        # Made on another thread, because gevent would bind it to the caller's.
        made: Future[asyncio.AbstractEventLoop] = Future()

        def run() -> None:
            try:
                made.set_result(loop := asyncio.new_event_loop())
            except OSError as error:
                made.set_exception(error)
            else:
                loop.run_forever()

        start_thread(self._name, run)
        return result_of(made)


# Connections live here, so that they outlast any caller's loop. Blocking requests wait here too.
SHARED_LOOP = LoopThread("listwise")


async def stop(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel tasks and wait for them, but briefly: one that will not stop must not hold us up."""
    running = [task for task in tasks if task.cancel()]
    for task in tasks:
        task.add_done_callback(_mark_seen)
    if running:
        _, stubborn = await asyncio.wait(running, timeout=_CLEAN_UP_SECONDS)
        for task in stubborn:
            task.cancel()


async def _unlogged(work: Coroutine[Any, Any, T]) -> T:
    if task := asyncio.current_task():
        task.add_done_callback(_mark_seen)
    return await work


def _mark_seen(task: asyncio.Task[Any]) -> None:
    """Keep asyncio from logging the error of a task that nobody waits for any more."""
    if not task.cancelled():
        task.exception()
