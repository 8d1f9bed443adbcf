"""Finds copies among passages, and repeats among queries."""

import hashlib
import unicodedata
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import regex

from listwise.types.request import Query
from listwise.types.verdict import Passage

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_WORD = regex.compile(rf"{_UNSPACED}|[[\p{{L}}\p{{M}}\p{{N}}]--{_UNSPACED}]+", regex.V1)
_ACCENT = regex.compile(r"\p{Block=Combining_Diacritical_Marks}")
_NUMBER = regex.compile(r"\d+")

_NEAR_COPY = 0.8
_NEAR_IDENTICAL = 0.7
# MinHash: two queries that are just alike enough share no band about once in 6,000 times.
_BANDS, _ROWS = 32, 4
# Queries from one template crowd a band's bucket. Comparing them all would take quadratic time.
_COMPARED_IN_BUCKET = 8


def words_of(text: str) -> list[str]:
    folded = unicodedata.normalize("NFKD", text).casefold()
    bare = unicodedata.normalize("NFC", _ACCENT.sub("", folded))
    return _WORD.findall(bare) or folded.split()


def joined(passage: Passage) -> str:
    """As the cross-encoder reads it."""
    return " ".join(passage.fields.values())


def fingerprints(passage: Passage) -> set[bytes]:
    """Copies share one, whatever their case, accents, spacing, punctuation or title."""
    squeezed = {"".join(words_of(text)) for text in {joined(passage), passage.text}}
    return {hashlib.sha256(each.encode(errors="replace")).digest() for each in squeezed if each}


def _phrases_of(passage: Passage) -> set[tuple[str, ...]]:
    words = words_of(passage.text or joined(passage))
    return set(zip(words, words[1:], words[2:], strict=False))


class Originals:
    """Passages, indexed by their three-word phrases so that inexact copies can be found."""

    def __init__(self, passages: Iterable[Passage]) -> None:
        distinct = {frozenset(_phrases_of(each)) for each in passages}
        self._sizes = [len(each) for each in distinct]
        self._holders: dict[tuple[str, ...], list[int]] = {}
        for position, phrases in enumerate(distinct):
            for each in phrases:
                self._holders.setdefault(each, []).append(position)

    def are_copied_by(self, passage: Passage, *, only_whole: bool) -> bool:
        """Whether it holds all of one, or else whether either is mostly a part of the other."""
        phrases = _phrases_of(passage)
        shared = Counter(p for each in phrases for p in self._holders.get(each, ()))
        counts = ((count, self._sizes[position]) for position, count in shared.items())
        if only_whole:
            return any(count == size for count, size in counts)
        return any(count >= _NEAR_COPY * min(size, len(phrases)) for count, size in counts)


class Groups:
    """Positions that have been linked, directly or through others."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def leader(self, member: int) -> int:
        parents = self._parents
        while parents[member] != member:
            parents[member] = parents[parents[member]]
            member = parents[member]
        return member

    def link(self, one: int, other: int) -> None:
        self._parents[self.leader(one)] = self.leader(other)

    def link_by(self, keys: Iterable[Iterable[Hashable]]) -> None:
        """Given each position's keys, link those that share one."""
        first: dict[Hashable, int] = {}
        for member, own in enumerate(keys):
            for key in own:
                self.link(member, first.setdefault(key, member))

    def members(self) -> list[list[int]]:
        found = defaultdict(list)
        for member in range(len(self._parents)):
            found[self.leader(member)].append(member)
        return list(found.values())


def group_repeats(queries: Sequence[Query]) -> Groups:
    """Groups the queries that are the same, or nearly, as typed or as rewritten."""
    wordings = [
        [" ".join(words_of(text)) for text in (query.text, query.rewritten) if text]
        for query in queries
    ]
    groups = Groups(len(queries))
    groups.link_by([each.replace(" ", "") for each in own] for own in wordings)
    asker = {each: position for position, own in enumerate(wordings) for each in own}
    texts = sorted(asker)  # so that the order of the file does not matter
    trigrams = [_trigrams(each) for each in texts]
    for one, other in _worth_comparing(texts, trigrams):
        shared = len(trigrams[one] & trigrams[other])
        if shared >= _NEAR_IDENTICAL * (len(trigrams[one]) + len(trigrams[other]) - shared):
            groups.link(asker[texts[one]], asker[texts[other]])
    return groups


def _trigrams(text: str) -> set[int]:
    padded = f" {text} "
    return {zlib.crc32(padded[at : at + 3].encode(errors="replace")) for at in range(len(text))}


def _worth_comparing(
    texts: Sequence[str], trigrams: Sequence[set[int]]
) -> Iterator[tuple[int, int]]:
    """Pairs that share a band and their numbers: error 429 is another question than error 422."""
    stream = hashlib.shake_128(b"listwise").digest(8 * _BANDS * _ROWS)
    multipliers = np.frombuffer(stream, "<u8") | np.uint64(1)
    signatures = np.array(
        [np.outer(np.fromiter(each, np.uint64), multipliers).min(axis=0) for each in trigrams]
    )
    numbers = [frozenset(_NUMBER.findall(each)) for each in texts]
    for band in np.hsplit(signatures, _BANDS):
        buckets: dict[Hashable, deque[int]] = defaultdict(partial(deque, (), _COMPARED_IN_BUCKET))
        for position, row in enumerate(band):
            bucket = buckets[row.tobytes(), numbers[position]]
            yield from ((position, earlier) for earlier in bucket)
            bucket.append(position)
