"""All that this process knows of one endpoint, whichever scorers call it.

Only the shared loop changes it, so none of it needs a lock.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from weakref import WeakValueDictionary

from listwise.runtime.threads import PerProcess
from listwise.transport.attempts import CallFailed
from listwise.transport.breaker import Breaker

_SILENCE_SECONDS = 5.0
_OUTAGES = ("timeout", "connection", "server_error")


class Endpoint:
    def __init__(self) -> None:
        self.breaker = Breaker()
        self.seconds_per_call: float | None = None
        self._in_flight = 0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    @asynccontextmanager
    async def slot(self, limit: int) -> AsyncIterator[None]:
        """Wait in line until fewer than `limit` calls are in flight."""
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((limit, turn))
        self._let_in()
        try:
            await turn
            yield
        finally:
            self._in_flight -= not turn.cancelled()
            self._let_in()

    def _let_in(self) -> None:
        while self._waiting:
            limit, turn = self._waiting[0]
            if not turn.cancelled():
                if self._in_flight >= limit:
                    return
                self._in_flight += 1
                turn.set_result(None)
            self._waiting.popleft()

    @contextmanager
    def watching(self, deadline: float) -> Iterator[None]:
        """Learn from a call how the server is doing. A deadline stands for its request."""
        started = time.monotonic()
        try:
            yield
        except CallFailed as failure:
            if failure.cause in _OUTAGES:
                self.breaker.note_failure(deadline, started)
            else:
                self.breaker.note_answer()
            raise
        except asyncio.CancelledError:
            # A caller's tight deadline says nothing about the server; a long silence does.
            silence = 4 * self.seconds_per_call if self.seconds_per_call else _SILENCE_SECONDS
            if time.monotonic() >= max(deadline, started + silence):
                self.breaker.note_failure(deadline, started)
            raise
        self.breaker.note_answer()
        seconds = time.monotonic() - started
        self.seconds_per_call = 0.8 * (self.seconds_per_call or seconds) + 0.2 * seconds


_endpoints: PerProcess[WeakValueDictionary[object, Endpoint]] = PerProcess()


def endpoint_named(name: object) -> Endpoint:
    with _endpoints.lock():
        return _endpoints.get(WeakValueDictionary).setdefault(name, Endpoint())
