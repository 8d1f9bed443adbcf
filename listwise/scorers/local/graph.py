"""Writes the classifier as an ONNX graph.

A run takes the tokens of `SLOTS` pairs end to end, with no padding. Dense layers treat them as one
matrix, so that each weight is fetched from memory once a run; attention takes each pair apart.
"""

import numpy as np

from listwise.scorers.local.onnx_builder import RUNTIME_DOMAIN, Builder
from listwise.scorers.local.products import Fp32Rows, Int8Rows
from listwise.scorers.local.settings import Precision
from listwise.scorers.local.weights import Affine, Array, Layer, Weights

SLOTS = 4


class Graph:
    """From `embeddings` [tokens, width] and `lengths` [SLOTS] to logits [SLOTS, labels]."""

    def __init__(self, weights: Weights, precision: Precision) -> None:
        self._builder = builder = Builder()
        self._rows = Int8Rows if precision == "int8" else Fp32Rows
        self._heads = weights.heads
        self._width = weights.words.shape[1]
        self._head_width = self._width // self._heads
        self._epsilon = weights.norm_epsilon
        self._lengths = builder.input("lengths", "int64", SLOTS)

        states = builder.input("embeddings", "float32", "tokens", self._width)
        states = self._norm(states, weights.embedding_norm)
        for layer in weights.layers:
            states = self._attention(states, layer, firsts_only=layer is weights.layers[-1])
            states = self._norm(self._feed_forward(states, layer), layer.output_norm)
        pooled = Fp32Rows(builder, states).times(weights.pooler.weight, weights.pooler.bias)
        logits = Fp32Rows(builder, builder.op("Tanh", pooled)).times(
            weights.classifier.weight, weights.classifier.bias
        )
        self.serialized = builder.serialized(logits, SLOTS, "labels")
        self.matrices = builder.matrices

    def _attention(self, states: str, layer: Layer, firsts_only: bool) -> str:
        """Softmax ignores the key's bias, and lets the value's through to join the output's."""
        builder = self._builder
        if firsts_only:
            starts = builder.op("CumSum", self._lengths, np.array(0, np.int64), exclusive=1)
            residual = builder.op("Gather", states, starts)
            context = self._context_of_firsts(residual, states, layer)
        else:
            residual = states
            context = self._context(states, layer)
        output = layer.attention_output
        bias = output.bias + _apply(output.weight, layer.value.bias)
        return builder.op("Add", self._rows(builder, context).times(output.weight, bias), residual)

    def _context(self, states: str, layer: Layer) -> str:
        rows = self._rows(self._builder, states)
        queries = self._by_pair(rows.times(layer.query.weight, layer.query.bias))
        keys = self._by_pair(rows.times(layer.key.weight))
        values = self._by_pair(rows.times(layer.value.weight))
        contexts = self._attend(queries, keys, values, self._heads)
        return self._builder.reshape(self._builder.op("Concat", *contexts, axis=1), -1, self._width)

    def _context_of_firsts(self, firsts: str, states: str, layer: Layer) -> str:
        """The last layer matters only for each pair's first token, which the classifier reads.

        No other token needs a key or a value either. Each head's query goes backwards through the
        key's weights and attends to the states themselves; the value's weights come afterwards.
        """
        builder = self._builder
        by_head = self._heads, self._head_width, self._width
        queries = self._rows(builder, firsts).times(layer.query.weight, layer.query.bias)
        queries = self._swap(builder.reshape(queries, SLOTS, self._heads, self._head_width))
        probes = self._swap(builder.op("MatMul", queries, layer.key.weight.reshape(by_head)))
        pairs = self._by_pair(states)
        blends = self._attend(builder.split(probes, SLOTS, axis=0), pairs, pairs, 1)
        contexts = builder.op(
            "FusedMatMul",
            self._swap(builder.op("Concat", *blends, axis=0)),
            layer.value.weight.reshape(by_head),
            transB=1,
            domain=RUNTIME_DOMAIN,
        )
        return builder.reshape(self._swap(contexts), SLOTS, self._width)

    def _feed_forward(self, states: str, layer: Layer) -> str:
        """The second bias is added early, by the norm, and taken out of the first layer again."""
        builder, norm = self._builder, layer.attention_norm
        expand, contract = layer.expand, layer.contract
        states = self._norm(states, Affine(norm.weight, norm.bias + contract.bias))
        bias = expand.bias - _apply(expand.weight, contract.bias)
        expanded = self._rows(builder, states).times(expand.weight, bias)
        activated = builder.op("Gelu", expanded, domain=RUNTIME_DOMAIN)
        contracted = self._rows(builder, activated, after_gelu=True).times(contract.weight)
        return builder.op("Add", contracted, states)

    def _attend(
        self, queries: list[str], keys: list[str], values: list[str], heads: int
    ) -> list[str]:
        options = {"num_heads": heads, "scale": self._head_width**-0.5}
        return [
            self._builder.op("MultiHeadAttention", *pair, domain=RUNTIME_DOMAIN, **options)
            for pair in zip(queries, keys, values, strict=True)
        ]

    def _by_pair(self, rows: str) -> list[str]:
        batch = self._builder.reshape(rows, 1, -1, self._width)
        return self._builder.split(batch, SLOTS, self._lengths, axis=1)

    def _swap(self, value: str) -> str:
        """Between [slots, heads, ...] and [heads, slots, ...]."""
        return self._builder.op("Transpose", value, perm=[1, 0, 2])

    def _norm(self, states: str, norm: Affine) -> str:
        return self._builder.op(
            "LayerNormalization", states, norm.weight, norm.bias, epsilon=self._epsilon
        )


def _apply(weight: Array, vector: Array) -> Array:
    # Not `@`, which would wake the BLAS library's threads and leave them spinning.
    return np.asarray(np.einsum("oi,i->o", weight, vector))
