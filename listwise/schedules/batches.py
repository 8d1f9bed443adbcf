"""One round of windows that do not overlap, for a scorer whose scores compare between calls."""

import math

from listwise.schedules.base import Walk


def in_batches(count: int, most: int) -> Walk:
    """Its order is only each window's in turn. The scores are what merges them."""
    parts = math.ceil(count / most)
    windows = [list(range(count * n // parts, count * (n + 1) // parts)) for n in range(parts)]
    answers = yield windows
    return [each for shown, order in zip(windows, answers, strict=True) for each in order or shown]
