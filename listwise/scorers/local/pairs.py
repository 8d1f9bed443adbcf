"""Turns text into tokens, and a query's and a passage's tokens into the model's input."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from tokenizers import Tokenizer

Template = list[tuple[int | str, int]]
"""An input's parts in order, each with its type: a control token, "query" or "passage"."""


@dataclass(frozen=True)
class ModelInput:
    """The tokens of a query with a passage, or for late interaction those of one text."""

    ids: Sequence[int]
    type_ids: Sequence[int]
    unattended: int = 0
    """How many tokens at the end are hidden from the others' attention."""


class PairTokenizer:
    """Control tokens come from the template alone, never from a text.

    They are the tokenizer's special tokens, and those that are `reserved`.
    """

    def __init__(
        self, tokenizer: Tokenizer, template: Template | None = None, reserved: Collection[str] = ()
    ) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        self._tokenizer = tokenizer

        self._template = template or _template(tokenizer, ["query", "passage"])
        self.control_tokens = sum(isinstance(part, int) for part, _ in self._template)
        parts = [part for part, _ in self._template]
        self.separates_texts = parts.index("passage") > parts.index("query") + 1

        # A SentencePiece vocabulary lists "</s>" as a piece like any other, and so still finds it.
        self._spelt_out = {
            token: self._encode(" ".join(added.content))
            for token, added in tokenizer.get_added_tokens_decoder().items()
            if (added.special and "unk" not in added.content.lower()) or added.content in reserved
        }

    @classmethod
    def of_one_text(cls, tokenizer: Tokenizer, marker: str, reserved: Collection[str]) -> Self:
        """For a model that reads queries and passages apart, and tells which by a marker."""
        tokenizer.no_padding()
        tokenizer.no_truncation()
        template = _template(tokenizer, ["passage"])
        opening: Template = [("query", 0)]
        if marker:
            if (token := tokenizer.token_to_id(marker)) is None:
                raise LookupError(f"its tokenizer lacks the marker {marker!r}")
            opening.insert(0, (token, 0))
        at = template.index(("passage", 0))
        return cls(tokenizer, template[:at] + opening + template[at:], reserved)

    def tokens(self, text: str) -> list[int]:
        tokens = self._encode(text)
        if self._spelt_out.keys().isdisjoint(tokens):
            return tokens
        return [piece for token in tokens for piece in self._spelt_out.get(token, [token])]

    def count(self, text: str) -> int:
        return len(self.tokens(text))

    def pair(self, query: Sequence[int], passage: Sequence[int]) -> ModelInput:
        ids: list[int] = []
        type_ids: list[int] = []
        texts = {"query": query, "passage": passage}
        for part, type_id in self._template:
            tokens = [part] if isinstance(part, int) else texts[part]
            ids += tokens
            type_ids += [type_id] * len(tokens)
        return ModelInput(ids, type_ids)

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)


def _template(tokenizer: Tokenizer, texts: list[str]) -> Template:
    sample_length = len(tokenizer.encode("a", add_special_tokens=False).ids)
    sample = tokenizer.encode("a", "a" if len(texts) == 2 else None)
    parts: Template = []
    position = 0
    while position < len(sample.ids):
        is_control = sample.special_tokens_mask[position]
        part = sample.ids[position] if is_control else texts.pop(0)
        parts.append((part, sample.type_ids[position]))
        position += 1 if is_control else sample_length
    return parts
