"""Event loops in the background, and the ways onto them."""

import asyncio
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from listwise.errors import UsageError
from listwise.runtime.threads import PerProcess, in_thread, result_of, start_thread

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
        """Await `work` from any loop."""
        return asyncio.wrap_future(self.submit(work))

    def run_blocking(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for `work` from any other thread."""
        if self.is_current():
            work.close()
            raise UsageError("A blocking call from inside a scorer would deadlock; await arerank.")
        running = self.submit(work)
        try:
            return result_of(running)
        finally:
            running.cancel()  # after Ctrl-C

    def is_current(self) -> bool:
        return self._loop.value is not None and asyncio._get_running_loop() is self._loop.value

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


async def computed(work: Callable[..., T], *arguments: object, is_light: bool) -> T:
    """Do CPU work on a thread. On a caller's own loop, light work costs less where it is."""
    if is_light and not SHARED_LOOP.is_current():
        return work(*arguments)
    return await in_thread(work, *arguments)


async def stop(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancel tasks and wait for them, but briefly: one that will not stop must not hold us up."""
    running = [task for task in tasks if task.cancel()]
    for task in tasks:
        task.add_done_callback(_mark_seen)
    if running:
        await asyncio.sleep(0)  # enough for most, and a busy loop's every turn is slow
    if running := [task for task in running if not task.done()]:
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
