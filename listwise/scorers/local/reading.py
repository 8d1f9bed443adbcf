"""Decides what the model reads of a query and a passage that do not fit together."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from listwise.scorers.local.pairs import ModelInput, PairTokenizer
from listwise.scorers.local.settings import KeepPart
from listwise.text.cutting import MAX_CHARS_PER_TOKEN, Cutter
from listwise.types.result import Cut

MAX_CHUNKS = 8
# A regular expression holds the interpreter's lock, and with it the event loop, while it runs.
_BLOCK_CHARS = 50_000

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_LONG_GAP = re.compile(r"\s{41,}")


class Chunking(NamedTuple):
    most: int
    overlap: float
    """The least share of a chunk that the next one repeats."""


_FOR_PAIRS = Chunking(MAX_CHUNKS, overlap=0.25)


@dataclass(frozen=True)
class Reading:
    """The pairs that stand for one passage. It scores as the best of them."""

    pairs: list[ModelInput]
    cut: Cut | None
    query_truncated: bool


class Reader:
    """Fits passages beside one query."""

    def __init__(
        self,
        tokenizer: PairTokenizer,
        query: str,
        max_tokens: int,
        keep: KeepPart,
        prompt: str = "",
        chunking: Chunking = _FOR_PAIRS,
    ) -> None:
        self._tokenizer = tokenizer
        self._keep, self._chunking = keep, chunking
        self._room = max_tokens - tokenizer.control_tokens
        self._max_chars = self._room * MAX_CHARS_PER_TOKEN
        query = tokenisable(query)
        self._query, self._query_length = self._leading_tokens(prompt + query, self._max_chars)
        self._cutter = Cutter(
            tokenizer.count,
            _join,
            query[: self._max_chars],
            "best_match" if keep == "best_chunk" else keep,
        )

    def read(self, fields: Mapping[str, str]) -> Reading:
        fields = {name: tokenisable(value) for name, value in fields.items()}
        tokens, length = self._leading_tokens(_join(fields), self._max_chars)
        query = self._query[: self._query_share(length)]
        room = self._room - len(query)
        if length == len(tokens) <= room:
            excerpts, cut = [tokens], None
        elif self._keep == "head" or not fields.get("text"):
            excerpts, cut = self._head(fields, tokens[:room], length)
        elif self._keep == "best_chunk":
            excerpts, cut = self._chunks(fields, length, room)
        else:
            excerpts, cut = self._excerpt(fields, length, room)
        pairs = [self._tokenizer.pair(query, excerpt) for excerpt in excerpts]
        return Reading(pairs, cut, query_truncated=len(query) < self._query_length)

    def _leading_tokens(self, text: str, max_chars: int) -> tuple[list[int], int]:
        """The tokens of a text's start, and its whole length: extrapolated, if there is more."""
        tokens = self._tokenizer.tokens(text[:max_chars])
        if len(text) <= max_chars:
            return tokens, len(tokens)
        return tokens, max(len(tokens) + 1, len(tokens) * len(text) // max_chars)

    def _query_share(self, passage_length: int) -> int:
        """The longer text gives way first, as it did when these models were trained."""
        half = (self._room + (self._query_length > passage_length)) // 2
        return max(half, self._room - passage_length)

    def _head(
        self, fields: Mapping[str, str], kept: list[int], length: int
    ) -> tuple[list[list[int]], Cut]:
        names = [name for name in fields if fields[name]]
        whole = 0
        while whole < len(names) - 1:
            opening = _join({name: fields[name] for name in names[: whole + 1]})
            if self._leading_tokens(opening, self._max_chars)[1] > len(kept):
                break
            whole += 1
        return [kept], Cut(fields=names[whole:], tokens_before=length, tokens_after=len(kept))

    def _excerpt(
        self, fields: Mapping[str, str], length: int, room: int
    ) -> tuple[list[list[int]], Cut]:
        text = fields["text"]
        if self._keep != "head_tail":
            text, _ = self._cutter.narrow(text, room, self._cutter.keep)
        excerpt, cut = self._cutter.cut({**fields, "text": text}, length, room)
        if text != fields["text"] and "text" not in cut.fields:
            cut = cut.model_copy(update={"fields": (*cut.fields, "text")})
        return [self._tokenizer.tokens(excerpt)], cut

    def _chunks(
        self, fields: Mapping[str, str], length: int, room: int
    ) -> tuple[list[list[int]], Cut]:
        """Overlapping chunks of the text, from its start to its end, each under the title."""
        headers = {name: value for name, value in fields.items() if name != "text" and value}
        header, header_length = self._leading_tokens(_join(headers), self._max_chars)
        header = header[: room // 3]
        size = room - len(header)
        stride = math.ceil(size * (1 - self._chunking.overlap))
        capacity = size + stride * (self._chunking.most - 1)

        text = fields["text"]
        if self._cutter.measure(text, capacity) > capacity:
            # Too long to read it all: keep the end, and the rest's best matches for the query.
            ending = text[-size * 2 :]
            rest, _ = self._cutter.narrow(text[: -len(ending)], capacity, "best_match")
            rest_room = capacity - self._tokenizer.count(ending) - 2
            text = f"{self._cutter.shorten(rest, rest_room, 'best_match')} {ending}"
        body = self._tokenizer.tokens(f" {text}" if header else text)[-capacity:]

        last_start = max(len(body) - size, 0)
        gaps = math.ceil(last_start / stride)
        starts = [last_start * gap // max(gaps, 1) for gap in range(gaps + 1)]
        chunks = [header + body[start : start + size] for start in starts]
        changed = [*(headers if len(header) < header_length else ()), "text"]
        return chunks, Cut(fields=changed, tokens_before=length, tokens_after=len(chunks[0]))


def _join(fields: Mapping[str, str]) -> str:
    return " ".join(value for value in fields.values() if value)


def tokenisable(text: str) -> str:
    """Change only what would crash a tokenizer or hide the rest: the model has its own cleaning."""
    return "".join(_LONG_GAP.sub(" ", _SURROGATE.sub("\ufffd", block)) for block in _blocks(text))


def _blocks(text: str) -> Iterator[str]:
    return (text[start : start + _BLOCK_CHARS] for start in range(0, len(text), _BLOCK_CHARS))
