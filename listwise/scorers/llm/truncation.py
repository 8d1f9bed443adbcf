"""Tells a server that silently cut the prompt from one whose tokenizer merely differs."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Self

# No real context is so small that a cut leaves, or removes, less than this.
_LEAST_TOKENS = 256
_MOST_FOR_A_SCHEMA = 800
_CALLS_KEPT = 16
_SAMPLED_CHARS = 1500


def was_truncated(our_count: int, chars: int, their_count: int | None, may_cut: bool) -> bool:
    """What one call shows by itself."""
    if their_count is None or min(their_count, our_count - their_count) < _LEAST_TOKENS:
        return False
    # Ollama keeps half its context, so at most half of a prompt that overflowed it. A tokenizer
    # can halve our count only in scripts that ours handles badly, hence the bound by characters.
    beyond_any_tokenizer = their_count < 0.55 * min(our_count, chars / 4)
    # A smaller shortfall is a cut only if it also lands where a context would end.
    at_an_end = any(-1 <= their_count - 2**power <= 5 for power in range(11, 21))
    return beyond_any_tokenizer or (may_cut and at_an_end and their_count < 0.8 * our_count)


@dataclass(frozen=True)
class Counted:
    """One prompt, as we and the server counted it. Only a tally of its characters is kept."""

    ours: int
    theirs: int
    length: int
    characters: Counter[str]
    seemed_cut: bool = False

    @classmethod
    def of(cls, prompt: str, ours: int, theirs: int) -> Self:
        # An odd step, so that it does not fall in with text that repeats.
        return cls(ours, theirs, len(prompt), Counter(prompt[:: len(prompt) // _SAMPLED_CHARS | 1]))

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours

    @property
    def is_plain(self) -> bool:
        """Whether it is nearly all ASCII, on which no tokenizer is much thriftier than ours."""
        others = sum(count for each, count in self.characters.items() if not each.isascii())
        return others < 0.01 * self.characters.total()

    def is_like(self, other: Self) -> bool:
        """Whether their language and their share of digits are about the same."""
        ours, theirs = self.characters.total(), other.characters.total()
        gaps = {
            each: self.characters[each] / ours - other.characters[each] / theirs
            for each in self.characters.keys() | other.characters.keys()
        }
        digits = sum(gap for each, gap in gaps.items() if each.isdigit())
        return sum(map(abs, gaps.values())) < 0.28 and abs(digits) < 0.02

    def scaled_to(self, ours: int) -> float:
        """The least that the server would count in so much of such text."""
        # Its template and schema add a fixed number, which must not be multiplied.
        rate = self.ratio if ours < self.ours else min(1, self.ratio, self._rate_less_template)
        return self.theirs + (ours - self.ours) * rate

    @property
    def _rate_less_template(self) -> float:
        return 1 if self.is_plain else max(0, self.theirs - _LEAST_TOKENS) / self.ours


class CountHistory:
    """How one server's token counts have related to ours. Any thread may use it."""

    def __init__(self) -> None:
        self._calls: tuple[Counted, ...] = ()

    @property
    def longest_read(self) -> int:
        """By our count."""
        return max((each.ours for each in self._calls if not each.seemed_cut), default=0)

    def shows_cut(self, call: Counted) -> bool:
        """Note a call, and say whether the server read less of it than earlier ones predict."""
        earlier = self._calls
        is_low = any(call.ratio < 0.85 * each.ratio for each in earlier)
        seemed_cut = is_low and _falls_short(call, earlier)
        # A run of cuts must not push out what shows them to be cuts.
        kept = [each for each in earlier if not (seemed_cut and each.seemed_cut)]
        self._calls = (*kept[1 - _CALLS_KEPT :], replace(call, seemed_cut=seemed_cut))
        return seemed_cut


def _falls_short(call: Counted, earlier: tuple[Counted, ...]) -> bool:
    whole = [each for each in earlier if not each.seemed_cut]
    for each in earlier:
        # A cut ends at the same count every time. One that follows ours is another tokenizer's.
        moved = abs(each.theirs / call.theirs - 1) > 0.05
        if each.seemed_cut and moved and abs(each.ratio / call.ratio - 1) < 0.03:
            return False
    if peers := [each for each in whole if each.is_like(call)]:
        expected = min(each.scaled_to(call.ours) for each in peers)
        # Behind a router, one host may count our schema and the next may not.
        allowed = _LEAST_TOKENS if call.ratio < 1 else _MOST_FOR_A_SCHEMA
        least = min(0.85 * expected, expected - allowed)
    elif peers := [each for each in whole if each.is_plain and call.is_plain]:
        least = 0.8 * call.ours * min(1, *(each.ratio for each in peers))
    else:
        return False
    by_length = 0.9 * call.length * min(each.theirs / each.length for each in peers)
    return _LEAST_TOKENS <= call.theirs < min(least, by_length)
