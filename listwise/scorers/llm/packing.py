"""Fits windows into a context. Each passage is counted and cut once, so any window of them fits."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from listwise.errors import UsageError
from listwise.runtime.threads import Stop
from listwise.scorers.llm.constraints import reply_tokens
from listwise.scorers.llm.prompts import Prompt
from listwise.text.cutting import Cutter, measure_each
from listwise.text.narrowing import Keep
from listwise.text.safety import for_prompt, join_fields
from listwise.text.tokens import TokenCounter
from listwise.types.result import Cut
from listwise.types.verdict import Passage

# Below this a passage says too little, and a smaller window is the better trade.
USEFUL_TOKENS = 100
# The floor for a window of two, which cannot shrink.
LEAST_TOKENS = 32

_MAX_QUERY_TOKENS = 2048
_CHAT_TEMPLATE_TOKENS = 48
_FAULT_TOKENS = 48
_COUNTED_AT_ONCE = 100
_JOIN_TOKENS = 2  # a text can count differently beside its label than alone


@dataclass(frozen=True)
class TokenBudget:
    """The space that one call has."""

    context: int
    margin: float
    """How many of the model's tokens one of ours may turn into."""
    thinking: int
    max_passage: int
    max_prompt: float = math.inf

    def after_overflow(
        self, our_count: int, their_count: int | None = None, context: int | None = None
    ) -> Self:
        """Less room, by the server's own figures where it gave them."""
        return replace(
            self,
            context=min(self.context, context or self.context),
            margin=max(self.margin, 1.15 * (their_count or 0) / our_count),
            max_prompt=our_count * (0.9 if context and their_count else 0.5),
        )


class Packing:
    """One request's query and passages, as the model will be shown them."""

    def __init__(
        self,
        query: str,
        prompt: Prompt,
        count: TokenCounter,
        budget: TokenBudget,
        keep: Keep,
        instruction: str | None = None,
    ) -> None:
        self.budget, self._prompt, self._count = budget, prompt, count
        self._cutter = Cutter(count, join_fields, query[:10_000], keep)
        limit = min(_MAX_QUERY_TOKENS, budget.context // 6)
        whole_query = for_prompt(self._cutter.narrow(query, limit, "head_tail")[0])
        self._query = self._cutter.shorten(whole_query, limit, "head_tail")
        whole_instruction = for_prompt(instruction or "")
        self._instruction = self._cutter.shorten(whole_instruction, limit, "head_tail")
        self.query_truncated = (self._query, self._instruction) != (whole_query, whole_instruction)
        self._reask_tokens = self._count(prompt.render_reask("")) + _FAULT_TOKENS
        self._frames: dict[int, tuple[int, int]] = {}
        self._texts: dict[str, str] = {}
        self._tokens: dict[str, int] = {}
        self.cuts: dict[str, Cut] = {}

    def add(self, passages: Sequence[Passage], wanted_window: int, stop: Stop) -> Self:
        """Count and cut the passages, and settle `window`: the most that fit in one call."""
        fields, shares, longest = {}, {}, self.budget.max_passage
        for start in range(0, len(passages), _COUNTED_AT_ONCE):
            ids = [each.id for each in passages[start : start + _COUNTED_AT_ONCE]]
            for each in passages[start : start + _COUNTED_AT_ONCE]:
                stop.check()
                fields[each.id], shares[each.id] = self._cutter.for_prompt(each.fields, longest)
                self._texts[each.id] = join_fields(fields[each.id])
            counts = measure_each([self._texts[each] for each in ids], longest, self._count.each)
            self._tokens |= {
                each: round(n / shares[each]) for each, n in zip(ids, counts, strict=True)
            }
        self._longest_first = sorted(self._tokens.values(), reverse=True)

        self._inflation = self._measure_inflation()
        self.window = self._largest_window(min(wanted_window, len(passages)))
        limit = self._passage_limit(self.window)
        for key, tokens in self._tokens.items():
            stop.check()
            if tokens > limit:
                self._texts[key], self.cuts[key] = self._cutter.cut(fields[key], tokens, limit)
                self._tokens[key] = self.cuts[key].tokens_after
        self._longest_first = sorted(self._tokens.values(), reverse=True)
        return self

    def render(self, ids: list[str]) -> tuple[str, str, int]:
        """The system and user messages for a window, and our count of their tokens."""
        texts = [self._texts[each] for each in ids]
        system, user = self._messages(texts)
        frame_tokens, frame_chars = self._frame(len(ids))
        tokens = frame_tokens + sum(self._tokens[each] for each in ids)
        # The sum can mislead where a template reshapes passages; and near the limit, be sure.
        as_expected = len(system) + len(user) == frame_chars + sum(map(len, texts))
        if not as_expected or tokens > 0.9 * self.prompt_limit(len(ids)):
            tokens = self._count(system) + self._count(user)
        return system, user, tokens

    def prompt_limit(self, size: int) -> int:
        """The most tokens, by our count, that leave room for the reply and a re-ask."""
        theirs = self.budget.context - self.output_tokens(size) - _CHAT_TEMPLATE_TOKENS
        return int(min(self.budget.max_prompt, theirs / self.budget.margin - self._reask_tokens))

    def output_tokens(self, size: int) -> int:
        return reply_tokens(self._prompt.reply, size) + self.budget.thinking

    def most_prompt_tokens(self, size: int) -> int:
        """Our count for the longest window of this size."""
        return self._frame(size)[0] + math.ceil(sum(self._longest_first[:size]) * self._inflation)

    def in_models_tokens(self, our_count: int) -> int:
        """The most that the model can make of a prompt, with a re-ask."""
        return (
            math.ceil((our_count + self._reask_tokens) * self.budget.margin) + _CHAT_TEMPLATE_TOKENS
        )

    def _messages(self, texts: list[str]) -> tuple[str, str]:
        return self._prompt.render(self._query, texts, self._instruction)

    def _frame(self, size: int) -> tuple[int, int]:
        """The tokens and characters of a prompt, apart from its passages."""
        if size not in self._frames:
            messages = self._messages([""] * size)
            tokens = sum(self._count.each(messages)) + _JOIN_TOKENS * size
            self._frames[size] = tokens, sum(map(len, messages))
        return self._frames[size]

    def _measure_inflation(self) -> float:
        """How much more room a passage takes in a template that repeats or escapes it."""
        sample = max(self._texts.values(), key=len)[:2000]
        messages = self._messages([sample])
        frame_tokens, frame_chars = self._frame(1)
        if not sample or sum(map(len, messages)) <= frame_chars + len(sample):
            return 1.0
        added = sum(map(self._count, messages)) - frame_tokens
        return max(1.0, 1.1 * added / max(1, self._count(sample)))

    def _passage_limit(self, size: int) -> int:
        """The highest limit under which the longest passages fit together. Short ones lend room."""
        space = (self.prompt_limit(size) - self._frame(size)[0]) / self._inflation
        longest = self._longest_first[:size]

        if sum(longest) <= space:
            return self.budget.max_passage

        def overflows(limit: int) -> bool:
            return sum(min(tokens, limit) for tokens in longest) > space

        return bisect_left(range(self.budget.max_passage + 1), True, key=overflows) - 1

    def _largest_window(self, wanted: int) -> int:
        def too_tight(size: int) -> bool:
            floor = min(self.budget.max_passage, USEFUL_TOKENS if size > 2 else LEAST_TOKENS)
            return self._passage_limit(size) < floor

        if not too_tight(wanted):
            return wanted
        sizes = range(2, wanted)
        if fitting := bisect_left(sizes, True, key=too_tight):
            return sizes[fitting - 1]
        raise UsageError(
            f"A context of {self.budget.context} tokens cannot hold the prompt, two passages and "
            "the reply. Raise context_tokens, or the server's own context."
        )
