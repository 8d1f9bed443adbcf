"""What one request finds out about a model, kept so that the next need not fail in the same way."""

import time
from typing import Any

# A server may come back with a larger context, and an overflow may have been a passing one.
_LIFETIME_SECONDS = 600


class Memory:
    """One scorer's, in one process. Any thread may use it."""

    def __init__(self) -> None:
        self._facts: dict[str, tuple[Any, float]] = {}
        self.recorded_without: set[str] = set()
        """Requests that were recorded with nothing learned, and must be asked so again."""

    def learn(self, **learned: Any) -> None:
        until = time.monotonic() + _LIFETIME_SECONDS
        self._facts = self._facts | {name: (each, until) for name, each in learned.items()}

    def learned(self) -> dict[str, Any]:
        now = time.monotonic()
        return {name: each for name, (each, until) in self._facts.items() if until > now}
