"""How far variants agree with each other, which needs no grades."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import fmean

from listwise.evaluation.findings import Overlap

Rankings = Mapping[str, Sequence[Sequence[str]]]
"""For each variant, each query's."""


def similarity(ours: Sequence[str], theirs: Sequence[str], cutoff: int) -> float:
    """The share of results in common, averaged over each depth, so that the top counts most."""
    depths = range(1, min(cutoff, max(len(ours), len(theirs))) + 1)
    return fmean([len({*ours[:n]} & {*theirs[:n]}) / n for n in depths] or [1.0])


def overlaps(rankings: Rankings, cutoff: int) -> list[Overlap]:
    return [
        Overlap(
            variants=(one, other),
            same_first=fmean(list(a[:1]) == list(b[:1]) for a, b in pairs),
            similarity=fmean(similarity(a, b, cutoff) for a, b in pairs),
        )
        for one, other in combinations(rankings, 2)
        if (pairs := list(zip(rankings[one], rankings[other], strict=True)))
    ]


def most_different(rankings: Rankings, cutoff: int, count: int) -> list[tuple[int, str, str]]:
    """Queries' positions, each with the two variants that differ most on it."""
    least: dict[int, tuple[float, str, str]] = {}
    for one, other in combinations(rankings, 2):
        for position, pair in enumerate(zip(rankings[one], rankings[other], strict=True)):
            found = similarity(*pair, cutoff), one, other
            if found[0] < least.get(position, (1.0,))[0]:
                least[position] = found
    return [
        (each, *least[each][1:]) for each in sorted(least, key=lambda p: (least[p][0], p))[:count]
    ]
