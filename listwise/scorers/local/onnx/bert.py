"""The trunk of BERT, RoBERTa and XLM-R."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from listwise.scorers.local.onnx.builder import RUNTIME_DOMAIN
from listwise.scorers.local.onnx.graph import SLOTS, Graph
from listwise.scorers.local.onnx.weights import Affine, Array, Tensors
from listwise.scorers.local.pairs import ModelInput

_WORDS = "embeddings.word_embeddings.weight"
_LAYER_PARTS = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "expand": "intermediate.dense",
    "contract": "output.dense",
    "output_norm": "output.LayerNorm",
}


@dataclass(frozen=True)
class _Biased(Affine):
    bias: Array


@dataclass(frozen=True)
class _Layer:
    query: _Biased
    key: _Biased
    value: _Biased
    attention_output: _Biased
    attention_norm: _Biased
    expand: _Biased
    contract: _Biased
    output_norm: _Biased


class Bert:
    usual = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}

    def __init__(self, config: Mapping[str, Any], tensors: Tensors) -> None:
        prefix, is_bert = tensors.prefix_of(_WORDS), config["model_type"] == "bert"

        def take(name: str) -> Array:
            return tensors.take(prefix + name)

        def biased(name: str) -> _Biased:
            return _Biased(take(f"{name}.weight"), take(f"{name}.bias"))

        # RoBERTa numbers its positions from just after the padding token's ID.
        first_position = 0 if is_bert else config.get("pad_token_id", 1) + 1
        self._words = take(_WORDS)
        self._positions = take("embeddings.position_embeddings.weight")[first_position:]
        self._token_types = take("embeddings.token_type_embeddings.weight")[: 1 + is_bert]
        self._embedding_norm = biased("embeddings.LayerNorm")
        self._layers = [
            _Layer(**{k: biased(f"encoder.layer.{number}.{v}") for k, v in _LAYER_PARTS.items()})
            for number in range(config["num_hidden_layers"])
        ]
        self._epsilon = float(config.get("layer_norm_eps", 1e-12))
        self.positions = len(self._positions)

    def inputs(self, texts: Sequence[ModelInput]) -> dict[str, Array]:
        return {"embeddings": np.concatenate([self._embed(text) for text in texts])}

    def write(self, graph: Graph, firsts_only: bool) -> str:
        states = graph.norm(graph.embeddings, self._embedding_norm, self._epsilon)
        while self._layers:  # let go of each, as the session will have a copy
            layer = self._layers.pop(0)
            states = _attention(graph, states, layer, firsts_only and not self._layers)
            states = self._feed_forward(graph, states, layer)
        return states

    def _embed(self, text: ModelInput) -> Array:
        embeddings = self._words.take(text.ids, axis=0)
        embeddings += self._token_types.take(text.type_ids, axis=0, mode="clip")
        embeddings += self._positions[: len(text.ids)]
        return embeddings

    def _feed_forward(self, graph: Graph, states: str, layer: _Layer) -> str:
        """The second bias is added early, by the norm, and taken out of the first layer again."""
        norm, expand, contract = layer.attention_norm, layer.expand, layer.contract
        states = graph.norm(states, Affine(norm.weight, norm.bias + contract.bias), self._epsilon)
        bias = expand.bias - _apply(expand.weight, contract.bias)
        activated = graph.gelu(graph.rows(states).times(expand.weight, bias))
        contracted = graph.rows(activated, after_gelu=True).times(contract.weight)
        return graph.norm(graph.op("Add", contracted, states), layer.output_norm, self._epsilon)


def _attention(graph: Graph, states: str, layer: _Layer, firsts_only: bool) -> str:
    """Softmax ignores the key's bias, and lets the value's through to join the output's."""
    if firsts_only:
        residual = graph.firsts(states)
        context = _context_of_firsts(graph, residual, states, layer)
    else:
        residual, rows = states, graph.rows(states)
        queries = rows.times(layer.query.weight, layer.query.bias)
        context = graph.context(
            queries, rows.times(layer.key.weight), rows.times(layer.value.weight)
        )
    output = layer.attention_output
    bias = output.bias + _apply(output.weight, layer.value.bias)
    return graph.op("Add", graph.rows(context).times(output.weight, bias), residual)


def _context_of_firsts(graph: Graph, firsts: str, states: str, layer: _Layer) -> str:
    """The last layer matters only for each pair's first token, which the classifier reads.

    No other token needs a key or a value either. Each head's query goes backwards through the
    key's weights and attends to the states themselves; the value's weights come afterwards.
    """

    def swap(value: str) -> str:
        """Between [slots, heads, ...] and [heads, slots, ...]."""
        return graph.op("Transpose", value, perm=[1, 0, 2])

    by_head = graph.heads, graph.head_width, graph.width
    queries = graph.rows(firsts).times(layer.query.weight, layer.query.bias)
    queries = swap(graph.reshape(queries, SLOTS, graph.heads, graph.head_width))
    probes = swap(graph.op("MatMul", queries, layer.key.weight.reshape(by_head)))
    blends = [
        graph.attend(probe, text, text, heads=1)
        for probe, text in zip(
            graph.split(probes, SLOTS, axis=0), graph.by_text(states), strict=True
        )
    ]
    contexts = graph.op(
        "FusedMatMul",
        swap(graph.op("Concat", *blends, axis=0)),
        layer.value.weight.reshape(by_head),
        transB=1,
        domain=RUNTIME_DOMAIN,
    )
    return graph.reshape(swap(contexts), SLOTS, graph.width)


def _apply(weight: Array, vector: Array) -> Array:
    # Not `@`, which would wake the BLAS library's threads and leave them spinning.
    return np.asarray(np.einsum("oi,i->o", weight, vector))
