"""Finds the stretches of a long text that bear on a query, in any script.

Text is matched by short runs of letters and not by whole words. That needs no stemmer, and no
spaces between words, and it finds a word inside a compound or behind a prefix.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator

import regex

_GRAM_CHARS = 5
_MAX_GRAMS = 256
_STRETCHES_IN_AN_EXCERPT = 12
# A word counts for this much less each time it is shown, which makes room for the query's others.
_REPEAT_DISCOUNT = 0.7

# Accents, and the vowel marks that Hebrew and Arabic mostly leave out.
_OPTIONAL_MARK = regex.compile(r"[\u0300-\u036f\u0591-\u05bd\u064b-\u065f]+")
_NOT_A_WORD = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_DENSE_RUN = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\u3099\u309a\u30fc]+")
_SENTENCE_END = r"(?:[.!?]\s+|\n\s*|(?![.!?])\p{Sentence_Terminal}\s*)"


def fold_letters(text: str) -> str:
    """Free of case and accents."""
    if text.isascii():
        return text.lower()
    return _OPTIONAL_MARK.sub("", unicodedata.normalize("NFKD", text).casefold())


def fold(text: str) -> str:
    """Free of punctuation too, and with a space on either side of each word."""
    return _NOT_A_WORD.sub(" ", _DENSE_RUN.sub(r" \g<0> ", f" {fold_letters(text)} "))


def grams(query: str) -> dict[str, float]:
    """What to look for in folded text, each with its share of the word that it comes from."""
    shares: dict[str, float] = {}
    for word in fold(query).split():
        if _DENSE_RUN.match(word):  # a whole phrase, in which a word is a character or two
            shares |= dict.fromkeys([*word, *_runs(word, 2)], 0.5)
        else:
            runs = _runs(f" {word} ", _GRAM_CHARS)
            shares |= dict.fromkeys(runs, 1 / min(len(runs), 2 * _GRAM_CHARS))
        if len(shares) >= _MAX_GRAMS:
            break
    return dict(list(shares.items())[:_MAX_GRAMS])


def best_first(text: str, query: str, chars: int, gap: str) -> str:
    """At least `chars` characters of the best stretches, with `gap` where one does not follow on.

    The best comes first because models give the opening of a passage the most weight. Stretches
    that match nothing follow in their own order, so a text with no match keeps its start.
    """
    stretches = _stretches(text, max(1, chars // _STRETCHES_IN_AN_EXCERPT))
    excerpt, previous = "", -1
    for position in _by_relevance(stretches, grams(query)):
        if position == previous + 1:
            excerpt += stretches[position]
        else:
            excerpt = excerpt.rstrip() + gap + stretches[position].lstrip()
        previous = position
        if len(excerpt) >= chars:
            break
    return excerpt.strip()


def _runs(word: str, size: int) -> list[str]:
    return [word[start : start + size] for start in range(max(1, len(word) - size + 1))]


def _stretches(text: str, least: int) -> list[str]:
    """Whole sentences, of `least` characters together. A very long one breaks at a space."""
    most = max(3 * least, 200)
    # The last choice takes a bracket along, so that row[2] cannot break into a label.
    pattern = rf".{{{least},{most}}}?{_SENTENCE_END}|.{{1,{most}}}(?:\s+|$)|.{{1,{most}}}\[?"
    return regex.findall(pattern, text, regex.DOTALL)


def _by_relevance(stretches: list[str], sought: dict[str, float]) -> Iterator[int]:
    """Positions, best first. As in BM25, what is rare in this text counts for most."""
    found = {
        position: [gram for gram in sought if gram in folded]
        for position, folded in enumerate(map(fold, stretches))
    }
    spread = Counter(gram for matches in found.values() for gram in matches)
    weights = {
        gram: sought[gram] * math.log((len(stretches) + 1) / (count + 0.5))
        for gram, count in spread.items()
    }

    def worth(position: int) -> float:
        # Rounded, so that a recording's ties fall alike whichever library takes the logarithm.
        return round(math.fsum(weights[gram] for gram in found[position]), 9)

    while found:
        best = max(found, key=worth)
        yield best
        for gram in found.pop(best):
            weights[gram] *= _REPEAT_DISCOUNT
