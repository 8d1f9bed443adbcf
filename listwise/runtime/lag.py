"""How slow this process has lately been to get round to a task, from load or garbage collection."""

import asyncio
import time

_HALF_LIFE_SECONDS = 10.0


class Lag:
    def __init__(self) -> None:
        self._peak_and_time = 0.0, 0.0  # one value, as any thread may replace it

    @property
    def seconds(self) -> float:
        peak, at = self._peak_and_time
        return float(peak * 0.5 ** (abs(time.monotonic() - at) / _HALF_LIFE_SECONDS))

    def sample(self) -> None:
        """Time one turn of the running loop."""
        asyncio.get_running_loop().call_soon(self._note, time.monotonic())

    def _note(self, asked_at: float) -> None:
        now = time.monotonic()
        self._peak_and_time = max(self.seconds, now - asked_at), now
