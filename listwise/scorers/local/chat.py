"""Puts a query, a passage and an instruction into a reranker's chat template.

The template is rendered once, around placeholders. Users' text goes between its control tokens
afterwards, where it can neither reach the template's code nor become a control token.
"""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import groupby

from tokenizers import Tokenizer

from listwise.errors import UsageError
from listwise.scorers.local.pairs import ModelInput, PairTokenizer
from listwise.scorers.local.reading import tokenisable
from listwise.scorers.local.settings import MIN_TOKENS

QUERY, PASSAGE, _INSTRUCTION = "xqueryx", "xpassagex", "xinstructionx"
_PLACEHOLDER = re.compile(f"{QUERY}|{PASSAGE}|{_INSTRUCTION}")
# A text may take a token more or less beside the template's own words than it does alone.
_SEAM_TOKENS = 4

Parts = list[int | str]
"""Control tokens, and the text between them."""


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer, render: Callable[[str | None], list[int]]) -> None:
        """`render` gives the tokens for `QUERY` and `PASSAGE`, under an instruction or none."""
        self._tokenizer = tokenizer
        added = tokenizer.get_added_tokens_decoder()
        self._plain, self._instructed = (
            _parts(tokenizer, render(each), added) for each in (None, _INSTRUCTION)
        )
        self._reserved = {added[part].content for part in self._instructed if isinstance(part, int)}
        self.takes_instruction = _INSTRUCTION in repr(self._instructed)
        self.places_both_texts = QUERY in repr(self._plain) and PASSAGE in repr(self._plain)

    def parts(self, instruction: str) -> Parts:
        return self._instructed if instruction else self._plain

    def tokenizer(self, instruction: str, max_tokens: int) -> "ChatTokenizer":
        parts = self.parts(instruction)
        return ChatTokenizer(self._tokenizer, self._reserved, parts, instruction, max_tokens)

    def check_fits(self, max_tokens: int) -> None:
        if (least := self.tokenizer("", max_tokens).control_tokens + MIN_TOKENS) > max_tokens:
            raise UsageError(f"This model's chat template needs max_tokens of at least {least}.")


class ChatTokenizer(PairTokenizer):
    """For one instruction, which may take up to half of the room that the template leaves."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        reserved: Collection[str],
        parts: Parts,
        instruction: str,
        max_tokens: int,
    ) -> None:
        super().__init__(tokenizer, reserved=reserved)
        self._parts, self._max_tokens, self._instruction = parts, max_tokens, ""
        room = max(max_tokens - len(self._filled([], [])) - _SEAM_TOKENS, 0) // 2
        tokens = self.tokens(tokenisable(instruction))
        self._instruction = self._text(tokens[:room])
        self.instruction_truncated = len(tokens) > room
        self.control_tokens = len(self._filled([], [])) + _SEAM_TOKENS

    def pair(self, query: Sequence[int], passage: Sequence[int]) -> ModelInput:
        ids = self._filled(query, passage)
        while passage and (excess := len(ids) - self._max_tokens) > 0:
            ids = self._filled(query, passage := passage[:-excess])
        return ModelInput(ids, [0] * len(ids))

    def _filled(self, query: Sequence[int], passage: Sequence[int]) -> list[int]:
        """Tokenised afresh, because a token can span a text's edge, as " sky" and ".\\n" do."""
        texts = {
            QUERY: self._text(query),
            PASSAGE: self._text(passage),
            _INSTRUCTION: self._instruction,
        }
        ids: list[int] = []
        for part in self._parts:
            if isinstance(part, int):
                ids.append(part)
            else:
                ids += self.tokens(_PLACEHOLDER.sub(lambda found: texts[found[0]], part))
        return ids

    def _text(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=False))


def _parts(tokenizer: Tokenizer, tokens: list[int], controls: Collection[int]) -> Parts:
    parts: Parts = []
    for is_control, group in groupby(tokens, controls.__contains__):
        run = list(group)
        parts += run if is_control else [tokenizer.decode(run, skip_special_tokens=False)]
    return parts
