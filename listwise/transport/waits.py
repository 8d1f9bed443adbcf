"""The time that a batch's request spends waiting, which is not charged to its deadline."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Waits:
    """Waits that overlap count once."""

    def __init__(self) -> None:
        self._reasons: set[object] = set()
        # One value, so that another thread never reads half a change.
        self._ended_and_since: tuple[float, float | None] = 0.0, None

    @property
    def seconds(self) -> float:
        ended, since = self._ended_and_since
        return ended if since is None else ended + time.monotonic() - since

    def mark(self, reason: object, is_waiting: bool) -> None:
        (self._reasons.add if is_waiting else self._reasons.discard)(reason)
        self.add(0.0)

    def add(self, seconds: float) -> None:
        self._ended_and_since = self.seconds + seconds, time.monotonic() if self._reasons else None

    @contextmanager
    def during(self) -> Iterator[None]:
        self.mark(reason := object(), True)
        try:
            yield
        finally:
            self.mark(reason, False)

    async def sleep(self, seconds: float) -> None:
        with self.during():
            await asyncio.sleep(seconds)
