"""Picks the part of a huge text that is worth cleaning and tokenising, in milliseconds."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal

from listwise.text.excerpts import fold_letters
from listwise.text.safety import plain

Keep = Literal["best_first", "best_match", "head", "head_tail"]

_BLOCK_CHARS = 4000
_MAX_TERMS = 32


def narrow(text: str, chars: int, keep: Keep, terms: Collection[str]) -> tuple[str, float]:
    """At least `chars` characters of content, and the share of the text that they come from."""
    if len(text) <= 2 * (chars + _BLOCK_CHARS):
        return text, 1.0
    blocks = [text[start : start + _BLOCK_CHARS] for start in range(0, len(text), _BLOCK_CHARS)]
    forwards = range(len(blocks))
    if keep == "best_first":
        taken = _take(blocks, _by_matches(map(fold_letters, blocks), terms), chars)
    elif keep == "best_match":
        longest = sorted(terms, key=lambda term: (-len(term), term))[:_MAX_TERMS]
        taken = _take(blocks, _by_matches(map(str.casefold, blocks), longest), chars)
    elif keep == "head_tail":
        taken = _take(blocks, forwards, chars // 2) | _take(blocks, reversed(forwards), chars // 2)
    else:
        taken = _take(blocks, forwards, chars)
    # Blank blocks stay out, or cleaning the result would cost as much as cleaning it all.
    pieces = (
        blocks[each] if taken.get(each - 1) else f"\n{blocks[each]}"
        for each in sorted(taken)
        if taken[each]
    )
    return "".join(pieces), len(taken) / len(blocks)


def _take(blocks: list[str], order: Iterable[int], chars: int) -> dict[int, int]:
    """The positions of enough blocks, with how much content each has."""
    taken = {}
    for position in order:
        taken[position] = len(plain(blocks[position]))
        chars -= taken[position]
        if chars <= 0:
            break
    return taken


def _by_matches(blocks: Iterable[str], terms: Collection[str]) -> list[int]:
    return by_rarest_matches([[term for term in terms if term in block] for block in blocks])


def by_rarest_matches(matches: list[list[str]]) -> list[int]:
    """Positions, best first. A term counts for more the fewer of them it is found in."""
    spread = Counter(term for match in matches for term in match)
    weights = [math.fsum(1 / spread[term] for term in match) for match in matches]
    return sorted(range(len(matches)), key=lambda position: -weights[position])
