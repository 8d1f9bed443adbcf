"""A request's query and passages, as a rerank service is sent them."""

import math
from collections.abc import Mapping, Sequence

from listwise.runtime.threads import Stop
from listwise.text.cutting import Cutter
from listwise.text.narrowing import Keep
from listwise.text.safety import without_chat_markers
from listwise.text.tokens import TokenCounter
from listwise.types.result import Cut
from listwise.types.verdict import Passage

_MAX_QUERY_TOKENS = 1024
_STANDS_FOR_EMPTY = "-"  # most services refuse an empty document


class Documents:
    """The query, with any instruction, and each passage fit in `room` tokens together."""

    def __init__(
        self, query: str, instruction: str | None, count: TokenCounter, room: int, keep: Keep
    ) -> None:
        self.room, self._keep = room, keep
        self._cutter = cutter = Cutter(count, _joined, query[:10_000], keep)
        most = max(1, min(_MAX_QUERY_TOKENS, room // (4 if instruction else 2)))
        whole = [self._safe(each, most, "head_tail")[0] for each in (query, instruction or "")]
        shown = [cutter.shorten(each, most, "head_tail") for each in whole]
        self.query, self.instruction = shown[0] or _STANDS_FOR_EMPTY, shown[1]
        self.query_truncated, self.query_tokens = shown != whole, sum(map(count, shown))
        self.texts: dict[str, str] = {}
        self.tokens: dict[str, int] = {}
        """Of each passage, with the query's."""
        self.cuts: dict[str, Cut] = {}

    def add(self, passages: Sequence[Passage], longest: int, stop: Stop) -> None:
        limit = max(1, min(longest, self.room - self.query_tokens))
        for passage in passages:
            stop.check()
            parts = {
                name: self._safe(text, limit, self._keep if name == "text" else "head")
                for name, text in passage.fields.items()
            }
            fields = {name: text for name, (text, _) in parts.items()}
            share = min((share for _, share in parts.values()), default=1.0)
            text = _joined(fields)
            if (tokens := math.ceil(self._cutter.measure(text, limit) / share)) > limit:
                text, self.cuts[passage.id] = self._cutter.cut(fields, tokens, limit)
                tokens = self.cuts[passage.id].tokens_after
            self.texts[passage.id] = text or _STANDS_FOR_EMPTY
            self.tokens[passage.id] = tokens + self.query_tokens

    def _safe(self, text: str, limit: int, keep: Keep) -> tuple[str, float]:
        part, share = self._cutter.narrow(text, limit, keep)
        return without_chat_markers(part), share  # some rerankers are chat models inside


def _joined(fields: Mapping[str, str]) -> str:
    return "\n".join(filter(None, fields.values()))
