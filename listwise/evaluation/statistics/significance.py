"""Paired tests of per-query differences."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from listwise.errors import needs_extra
from listwise.evaluation.findings import Paired

_TIE = 1e-9
_POWER = 0.8


def scipy_stats() -> Any:
    with needs_extra("eval"):
        from scipy import stats
    return stats


def paired_test(differences: Sequence[float], alpha: float) -> Paired:
    """Student's paired t-test, two-sided, with its interval."""
    exact = [each if abs(each) > _TIE else 0.0 for each in differences]
    count, mean = len(exact), fmean(exact or [0.0])
    wins, losses = sum(each > 0 for each in exact), sum(each < 0 for each in exact)
    counts = {"wins": wins, "ties": count - wins - losses, "losses": losses}
    if count < 2:
        return Paired(difference=mean, p_value=1.0, **counts)
    t, spread = scipy_stats().t, stdev(exact)
    error = spread / math.sqrt(count)
    reach = float(t.isf(alpha / 2, count - 1)) * error
    p_value = 2 * float(t.sf(abs(mean) / error, count - 1)) if error else 0.0
    # The t-test is too sure of a few equal wins among many ties. Coins fall all one way this often.
    p_value = min(1.0, max(p_value, 2.0 ** (1 - wins - losses)))
    interval = (mean - reach, mean + reach) if spread > _TIE else None
    return Paired(difference=mean, interval=interval, p_value=p_value, spread=spread, **counts)


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected so that the chance of any false finding among them stays within alpha."""
    corrected, highest = [0.0] * len(p_values), 0.0
    for step, position in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - step) * p_values[position]))
        corrected[position] = highest
    return corrected


def queries_needed(spread: float, difference: float, alpha: float) -> int:
    """Roughly how many queries would show a true difference of this size, four times in five."""
    normal = scipy_stats().norm
    return math.ceil(float((normal.isf(alpha / 2) + normal.ppf(_POWER)) * spread / difference) ** 2)
