"""Real threads, under gevent too, and state that must not cross a fork or a pickle."""

import asyncio
import contextvars
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value built once, on first use, and built anew after a fork or in an unpickled copy."""

    def __init__(self) -> None:
        self.value: T | None = None
        _per_process.add(self)

    def get(self, build: Callable[[], T]) -> T:
        if (value := self.value) is not None:
            return value
        with self.lock():
            if self.value is None:
                self.value = build()
            return self.value

    def take(self) -> T | None:
        """Hand the value over to be closed. The next `get` builds another."""
        with self.lock():
            value, self.value = self.value, None
            return value

    def lock(self) -> Any:
        # Made at first use: one from before gevent's patching would block every greenlet.
        return vars(self).setdefault("_lock", threading.RLock())

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return PerProcess, ()


_per_process: weakref.WeakSet[PerProcess[Any]] = weakref.WeakSet()
_inherited: list[object] = []


def _start_afresh() -> None:
    for holder in list(_per_process):
        # Kept alive: finalising them here would close sockets that the parent is still using.
        _inherited.append(holder.value)
        holder.__dict__ = {"value": None}


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def start_thread(name: str, work: Callable[[], object]) -> Callable[[], object]:
    """Start a daemon thread. Returns a function that waits for its end."""
    gevent = sys.modules.get("gevent.monkey")
    if not (gevent and gevent.is_module_patched("threading")):
        thread = threading.Thread(target=work, name=name, daemon=True)
        thread.start()
        return thread.join
    # gevent's threads are greenlets, which would share the caller's event loop and its core.
    sys.modules["gevent"].get_hub()  # two threads that make their first at once can deadlock
    start, allocate_lock = gevent.get_original("_thread", ["start_new_thread", "allocate_lock"])
    (running := allocate_lock()).acquire()
    start(lambda: (work(), running.release()), ())
    return lambda: running.acquire()


def in_background(work: Callable[..., T], *arguments: object) -> Future[T]:
    """Run `work` on a thread of its own. In a pool, slow work would hold up everyone else's."""
    ended: Future[T] = Future()
    ended.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            ended.set_result(context.run(work, *arguments))
        except StopIteration as error:  # asyncio cannot pass this one on, and would wait for ever
            ended.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            ended.set_exception(error)

    start_thread("listwise-work", run)
    return ended


async def in_thread(work: Callable[..., T], *arguments: object) -> T:
    return await asyncio.wrap_future(in_background(work, *arguments))


def result_of(future: Future[T]) -> T:
    """Wait with a timer: without one, gevent sees no way to be woken, and raises."""
    while not wait([future], timeout=60).done:
        pass
    return future.result()


class Stop:
    """Tells work on other threads that nobody is waiting for it any more."""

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


_environment: PerProcess[None] = PerProcess()


@contextmanager
def environment_with(variables: Mapping[str, str], *, insist: bool = False) -> Iterator[None]:
    """For libraries that take no other configuration as they load. The user's own values win."""
    with _environment.lock():
        before = {name: os.environ[name] for name in variables if name in os.environ}
        os.environ.update(variables if insist else {**variables, **before})
        try:
            yield
        finally:
            for name in variables.keys() - before.keys():
                del os.environ[name]
            os.environ.update(before)
