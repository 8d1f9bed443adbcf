"""An event loop whose clock jumps to the next timer instead of waiting for it."""

import asyncio
import inspect
import random
import selectors
from unittest import mock

from listwise.runtime.lag import Lag
from listwise.runtime.loops import SHARED_LOOP


class _Jumping(selectors.DefaultSelector):
    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "Everything is waiting, and no timer is set."
        self.now += timeout
        return []


async def _at_once(work, *arguments):
    return work(*arguments)


def on_fake_clock(work):
    """Run a coroutine with no threads: this loop is the shared one too, and work takes no time."""
    clock = _Jumping()
    random.seed(0)  # for the waits between retries
    with (
        mock.patch("time.monotonic", lambda: clock.now),
        mock.patch("listwise.runtime.threads.in_background", _in_foreground),
        mock.patch("listwise.pipeline.pipeline._LAG", Lag()),
        asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(clock)) as runner,
        mock.patch.object(SHARED_LOOP._loop, "value", runner.get_loop()),
    ):
        return runner.run(work)


def _in_foreground(work, *arguments):
    return asyncio.ensure_future(_at_once(work, *arguments))


def simulated(test):
    """Runs an async test on the fake clock."""

    def run(*arguments, **keywords):
        on_fake_clock(test(*arguments, **keywords))

    run.__signature__, run.__name__ = inspect.signature(test), test.__name__
    return run
