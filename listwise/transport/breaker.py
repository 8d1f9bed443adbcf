"""A circuit breaker: during an outage, fail at once instead of waiting to fail."""

import time

from listwise.transport.ledger import Origin
from listwise.transport.retrying import Retries


class Breaker:
    """After the cooldown every call is let through, and the next failure opens it again.

    A lone trial call would not do: its refused siblings would end the request and cancel it.
    """

    def __init__(self) -> None:
        self.up_at: float | None = None
        """When the latest call that was answered was sent."""
        self.down_since = 0.0
        self.failed: dict[int, Origin] = {}
        """The requests that have failed since the server last showed life."""
        self._last_failure_at = 0.0

    def seconds_open(self, limits: Retries, origin: Origin) -> float:
        if len(self.failed) < limits.breaker_failures or self._spares(origin):
            return 0.0
        return max(0.0, self._last_failure_at + limits.breaker_cooldown - time.monotonic())

    def _spares(self, origin: Origin) -> bool:
        """While all failures are one tenant's or one query's, others may still be served."""
        tenants = {each.tenant for each in self.failed.values()}
        queries = {each.query for each in self.failed.values()}
        return len(self.failed) > 1 and (
            (len(tenants) == 1 and origin.tenant not in tenants)
            or (len(queries) == 1 and origin.query not in queries)
        )

    def note_life(self, answered_at: float | None = None) -> None:
        self.failed = {}
        if answered_at is not None:
            self.up_at = max(answered_at, self.up_at or 0)

    def note_failure(self, origin: Origin, sent_at: float) -> None:
        """Calls that were in flight together are one blip, and a request counts only once."""
        if sent_at >= self._last_failure_at:
            self._last_failure_at = time.monotonic()
            self.down_since = self.down_since if self.failed else self._last_failure_at
            self.failed = dict([*self.failed.items(), (origin.request, origin)][-1000:])
