"""What the engine needs of a model, whichever library runs it."""

from collections.abc import Sequence
from typing import Protocol

from tokenizers import Tokenizer

from listwise.runtime.threads import Stop
from listwise.scorers.local.pairs import Pair


class Model(Protocol):
    tokenizer: Tokenizer
    weights_digest: str
    """The SHA-256 of the files that hold the weights."""
    max_tokens: int
    batch_size: int
    batch_chars: int
    """The most passages, and about the most text, worth giving to `logits` at once."""
    threads: int
    """How many runs to have going at once."""

    def logits(self, pairs: Sequence[Pair], stop: Stop) -> list[list[float]]:
        """For each pair, a logit for each label. Blocks."""
