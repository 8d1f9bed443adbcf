"""How long a model's calls take, going by recent ones of about the same size."""

import statistics
from collections import defaultdict, deque
from typing import NamedTuple

_RECENT = 24
_FEWEST_PEERS = 4


class Estimate(NamedTuple):
    seconds: float
    spread: float
    overdue: float | None
    """Beyond this a call is far slower than its peers. None while it has too few."""


class Pace:
    """With `proportional`, time grows with size, as on our own cores. A server's need not."""

    def __init__(self, *, proportional: bool = False) -> None:
        self._proportional = proportional
        self._samples: defaultdict[int, deque[float]] = defaultdict(lambda: deque(maxlen=64))
        self._estimates: dict[int, Estimate] = {}

    def note(self, size: int, seconds: float) -> None:
        samples = self._samples[size.bit_length()]
        samples.append(seconds / size if self._proportional else seconds)
        # Replaced whole, because other threads read it.
        self._estimates = self._estimates | {size.bit_length(): _summarise(list(samples))}

    def expect(self, size: int) -> Estimate | None:
        """Where only other sizes are known it errs on the fast side, and so lets work be tried."""
        estimates, wanted = self._estimates, size.bit_length()
        if not estimates:
            return None
        nearest = min(estimates, key=lambda each: abs(each - wanted))
        found = estimates[nearest]
        if nearest == wanted and not self._proportional:
            return found
        scale = size if self._proportional else min(1.0, 2.0 ** (wanted - nearest))
        return Estimate(found.seconds * scale, found.spread * scale, None)


def _summarise(samples: list[float]) -> Estimate:
    recent, ordered = samples[-_RECENT:], sorted(samples)
    # One call that waited for a model to load must not set the pace.
    ceiling = 3 * statistics.median_low(recent)
    mean = statistics.fmean(min(each, ceiling) for each in recent)
    if len(samples) < _FEWEST_PEERS:
        return Estimate(mean, 0.0, None)
    low, middle, high = (ordered[len(ordered) * quarter // 4] for quarter in (1, 2, 3))
    # For normal times the spread is their deviation; of log-normal ones, 1% are overdue.
    overdue = max(mean, middle) * max(1.6, (high / max(low, 1e-9)) ** 1.7)
    return Estimate(mean, (high - low) / 1.35, overdue)
