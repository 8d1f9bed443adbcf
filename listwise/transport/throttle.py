"""Slows a whole endpoint down when it meets a rate limit, and speeds it up again.

As in TCP, a refusal halves the calls that may be in flight, and each answer allows one more. One
refusal may be a stray. A run of them also pauses the endpoint, for longer the longer it lasts.
"""

import math
import time

PERSISTENT_STRIKES = 3

_FORGOTTEN_SECONDS = 10.0
_MAX_PAUSE_SECONDS = 5.0
_PAUSE_SHARE = 0.15


class Throttle:
    def __init__(self) -> None:
        self.strikes = 0
        """Refusals in a row. Calls that were in flight together count once."""
        self.paused_until = self.since = 0.0
        self._allowed = math.inf
        self._last_strike_at = -math.inf

    def slots(self, limit: int) -> int:
        is_recent = time.monotonic() - self._last_strike_at < _FORGOTTEN_SECONDS
        return int(min(limit, self._allowed)) if is_recent else limit

    def note_refusal(self, sent_at: float, limit: int, hint: float | None, backoff: float) -> None:
        if sent_at < self._last_strike_at:
            return
        now = time.monotonic()
        is_already_slow = self.slots(limit) <= 2 < limit
        self._allowed = max(1, self.slots(limit) / 2)
        self.since = self.since if self.strikes else now
        self.strikes, self._last_strike_at = self.strikes + 1, now
        if self.strikes > 1 or is_already_slow:
            pause = min(max(backoff, _PAUSE_SHARE * (now - self.since)), 8 * backoff)
            if self.strikes >= PERSISTENT_STRIKES:
                self._allowed, pause = 1, max(pause, hint or 0)
            self.paused_until = now + min(pause, _MAX_PAUSE_SECONDS)

    def note_answer(self, sent_at: float) -> None:
        self._allowed += 1
        if sent_at >= self.since:
            self.strikes = 0
