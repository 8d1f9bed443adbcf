"""Shortens a passage to a token limit: deterministically, between characters, for any tokenizer."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from listwise.text.excerpts import best_first, grams
from listwise.text.narrowing import Keep, by_rarest_matches, narrow
from listwise.text.safety import for_prompt
from listwise.types.result import Cut

GAP = " … "
# Tokenizers are slow on huge inputs, and some crash. Real text stays well under this.
MAX_CHARS_PER_TOKEN = 12

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])|\n\s*")
_TERM = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W\u0e00-\u0e7f\u3040-\u9fff]+")
_MAX_SENTENCE_CHARS = 400
_STEM_CHARS = 6
# What is rare in a text shows only in a good deal of it.
_SEARCHED_CHARS = 50_000


@dataclass(frozen=True)
class Cutter:
    """Cuts passages for one query. `render` joins a passage's fields as the model will see them."""

    count: Callable[[str], int]
    render: Callable[[Mapping[str, str]], str]
    query: str = ""
    keep: Keep = "head"

    def for_prompt(self, fields: Mapping[str, str], limit: int) -> tuple[dict[str, str], float]:
        """Make safe all of a passage that could end up within `limit`, and say what share it is."""
        safe, share = {}, 1.0
        for name, text in fields.items():
            part, part_share = self.narrow(text, limit, self.keep if name == "text" else "head")
            safe[name], share = for_prompt(part), min(share, part_share)
        return safe, share

    def narrow(self, text: str, limit: int, keep: Keep) -> tuple[str, float]:
        chars = 2 * max(limit, 1) * MAX_CHARS_PER_TOKEN
        if keep == "best_first":
            return narrow(text, max(chars, _SEARCHED_CHARS), keep, self._grams)
        return narrow(text, chars, keep, terms(self.query) if keep == "best_match" else ())

    @cached_property
    def _grams(self) -> set[str]:
        return {gram.strip() for gram in grams(self.query)}

    def measure(self, text: str, limit: int) -> int:
        return measure_each([text], limit, lambda texts: [self.count(texts[0])])[0]

    def cut(self, fields: Mapping[str, str], tokens: int, limit: int) -> tuple[str, Cut]:
        """Fit a passage that measures `tokens` into `limit`. Returns its text and the report."""
        kept = dict(fields)
        if headers := [name for name in fields if name != "text"]:
            # A title and its like may take a third, or whatever a short text leaves.
            room = max(limit // 3, limit - self.measure(fields.get("text", ""), limit))
            for name in headers:
                kept[name] = self.shorten(fields[name], room // len(headers), "head")
        if "text" in fields:
            room = limit - self.count(self.render({**kept, "text": ""})) - bool(headers)
            kept["text"] = self.shorten(fields["text"], room, self.keep)
        # The counts of pieces need not add up to the count of the whole.
        text = self.shorten(self.render(kept), limit, "head")
        changed = tuple(name for name in fields if kept[name] != fields[name]) or tuple(fields)[-1:]
        return text, Cut(fields=changed, tokens_before=tokens, tokens_after=self.count(text))

    def shorten(self, text: str, limit: int, keep: Keep) -> str:
        if limit <= 0:
            return ""
        tokens = self.measure(text, limit)
        if tokens <= limit:
            return text
        chars = min(len(text) * limit // tokens, limit * MAX_CHARS_PER_TOKEN)
        if keep == "best_first":
            text, keep = best_first(text, self.query, chars, GAP), "head"
        excerpt = _excerpter(text, self.query, keep)
        while chars > 0:
            piece = excerpt(chars)
            if (tokens := self.count(piece)) <= limit:
                return piece
            chars = min(chars, len(piece)) * limit // tokens - 1
        return ""


def measure_each(
    texts: Sequence[str], limit: int, count_each: Callable[[Sequence[str]], list[int]]
) -> list[int]:
    """Count tokens: exactly where a text may fit `limit`, else by extrapolation."""
    most = max(limit, 1) * MAX_CHARS_PER_TOKEN
    counts = count_each([text[:most] for text in texts])
    return [
        count if len(text) <= most else max(limit + 1, count * len(text) // most)
        for text, count in zip(texts, counts, strict=True)
    ]


def terms(text: str) -> set[str]:
    """Crude stems, or single characters in scripts that are written without spaces."""
    return {term[:_STEM_CHARS] for term in _TERM.findall(text.casefold())}


def _excerpter(text: str, query: str, keep: Keep) -> Callable[[int], str]:
    if keep == "head":
        return lambda chars: _head(text, chars)
    if keep == "head_tail":
        return lambda chars: _head(text, chars // 2) + GAP + _tail(text, chars // 2)
    sentences = [
        sentence[start : start + _MAX_SENTENCE_CHARS]
        for sentence in _SENTENCE_END.split(text)
        for start in range(0, len(sentence), _MAX_SENTENCE_CHARS)
    ] or [text]
    wanted = terms(query)
    ranked = by_rarest_matches([sorted(terms(each) & wanted) for each in sentences])
    return lambda chars: _join_best(sentences, ranked, chars)


def _head(text: str, chars: int) -> str:
    """The first `chars` characters, less a split word where words are short."""
    if len(text) <= chars:
        return text
    space = text.rfind(" ", max(chars - 16, chars // 2), chars + 1)
    return text[: space if space > 0 else chars].rstrip()


def _tail(text: str, chars: int) -> str:
    return _head(text[: -chars - 2 : -1], chars)[::-1]


def _join_best(sentences: list[str], ranked: list[int], chars: int) -> str:
    """Spend `chars` on the best sentences, and show them in their own order."""
    chosen: dict[int, str] = {}
    for position in ranked:
        if chars <= 0:
            break
        chosen[position] = _head(sentences[position], chars)
        chars -= len(sentences[position]) + 1
    pieces = []
    for position in sorted(chosen):
        follows_on = position == 0 or chosen.get(position - 1) == sentences[position - 1]
        pieces += [" " if follows_on else GAP, chosen[position]]
    return "".join(pieces).strip()
