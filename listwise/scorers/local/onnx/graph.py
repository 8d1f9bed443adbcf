"""The parts of an ONNX graph that every trunk and head is written with.

A run takes the tokens of `SLOTS` texts end to end, with no padding. Dense layers treat them as one
matrix, so that each weight is fetched from memory once a run; attention takes each text apart.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from listwise.scorers.local.onnx.builder import RUNTIME_DOMAIN, Builder
from listwise.scorers.local.onnx.products import Fp32Rows, Int8Rows
from listwise.scorers.local.onnx.weights import Affine, Array
from listwise.scorers.local.pairs import ModelInput
from listwise.scorers.local.settings import Precision

SLOTS = 4


class Graph(Builder):
    """With `has_unattended`, a text may end in tokens that attend, but are not attended to."""

    def __init__(self, width: int, heads: int, precision: Precision, has_unattended: bool) -> None:
        super().__init__()
        self.width, self.heads, self.head_width = width, heads, width // heads
        self._rows = Int8Rows if precision == "int8" else Fp32Rows
        self.embeddings = self.input("embeddings", "float32", "tokens", width)
        self._lengths = self.input("lengths", "int64", SLOTS)
        self._spans = self.input("spans", "int64", 2 * SLOTS) if has_unattended else None

    def rows(self, value: str, after_gelu: bool = False) -> Fp32Rows | Int8Rows:
        return self._rows(self, value, after_gelu)

    def norm(self, states: str, norm: Affine, epsilon: float) -> str:
        shift = [] if norm.bias is None else [norm.bias]
        return self.op("LayerNormalization", states, norm.weight, *shift, epsilon=epsilon)

    def gelu(self, value: str) -> str:
        return self.op("Gelu", value, domain=RUNTIME_DOMAIN)

    def firsts(self, rows: str) -> str:
        starts = self.op("CumSum", self._lengths, np.array(0, np.int64), exclusive=1)
        return self.op("Gather", rows, starts)

    def means(self, rows: str) -> str:
        means = [self.op("ReduceMean", each, axes=[1], keepdims=0) for each in self.by_text(rows)]
        return self.op("Concat", *means, axis=0)

    def by_text(self, rows: str) -> list[str]:
        return self.split(self.reshape(rows, 1, -1, self.width), SLOTS, self._lengths, axis=1)

    def attend(self, *operands: str, heads: int) -> str:
        options = {"num_heads": heads, "scale": self.head_width**-0.5}
        return self.op("MultiHeadAttention", *operands, domain=RUNTIME_DOMAIN, **options)

    def context(self, queries: str, keys: str, values: str) -> str:
        """Each token attends to the whole of its own text."""
        texts = zip(
            self.by_text(queries), self._attended(keys), self._attended(values), strict=True
        )
        contexts = [self.attend(*text, heads=self.heads) for text in texts]
        return self.reshape(self.op("Concat", *contexts, axis=1), -1, self.width)

    def _attended(self, rows: str) -> list[str]:
        if not self._spans:
            return self.by_text(rows)
        batch = self.reshape(rows, 1, -1, self.width)
        return self.split(batch, 2 * SLOTS, self._spans, axis=1)[::2]


def layout_of(texts: Sequence[ModelInput]) -> dict[str, Array]:
    """The inputs that tell a graph where each text lies."""
    spans = np.array([(len(each.ids) - each.unattended, each.unattended) for each in texts], "i8")
    return {"lengths": spans.sum(axis=1), "spans": spans.ravel()}


class Trunk(Protocol):
    """It keeps its embedding tables, so that the session needs no copy of the largest weights."""

    positions: int

    def write(self, graph: Graph, firsts_only: bool) -> str:
        """Add the layers. They end in a state for each token, or for each text's first."""

    def inputs(self, texts: Sequence[ModelInput]) -> dict[str, Array]:
        """The embeddings, and any inputs that `write` added."""
