"""Turns text into tokens, and a query's and a passage's tokens into the model's input."""

from collections.abc import Sequence
from dataclasses import dataclass

from tokenizers import Tokenizer


@dataclass(frozen=True)
class Pair:
    ids: Sequence[int]
    type_ids: Sequence[int]


class PairTokenizer:
    """Control tokens come from the tokenizer's template alone, never from a text."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        self._tokenizer = tokenizer

        sample = tokenizer.encode("a", "b")
        self._template: list[tuple[int | None, int, int]] = []
        slots = zip(sample.special_tokens_mask, sample.ids, sample.type_ids, strict=True)
        texts = iter(_sides(len(self._encode("a")), len(self._encode("b"))))
        for is_control, token, type_id in slots:
            if is_control:
                self._template.append((None, token, type_id))
            elif (side := next(texts)) is not None:
                self._template.append((side, token, type_id))
        self.control_tokens = sum(side is None for side, _, _ in self._template)

        # A SentencePiece vocabulary lists "</s>" as a piece like any other, and so still finds it.
        self._spelt_out = {
            token: self._encode(" ".join(added.content))
            for token, added in tokenizer.get_added_tokens_decoder().items()
            if added.special and "unk" not in added.content.lower()
        }

    def tokens(self, text: str) -> list[int]:
        tokens = self._encode(text)
        if self._spelt_out.keys().isdisjoint(tokens):
            return tokens
        return [piece for token in tokens for piece in self._spelt_out.get(token, [token])]

    def count(self, text: str) -> int:
        return len(self.tokens(text))

    def pair(self, query: Sequence[int], passage: Sequence[int]) -> Pair:
        ids: list[int] = []
        type_ids: list[int] = []
        for side, token, type_id in self._template:
            tokens = [token] if side is None else (query, passage)[side]
            ids += tokens
            type_ids += [type_id] * len(tokens)
        return Pair(ids, type_ids)

    def _encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)


def _sides(*lengths: int) -> list[int | None]:
    """For each token of the two sample texts: its side if it opens one, else None."""
    return [None if at else side for side, length in enumerate(lengths) for at in range(length)]
