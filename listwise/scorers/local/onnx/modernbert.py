"""The trunk of ModernBERT, which Ettin and mmBERT share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from listwise.scorers.local.onnx.builder import RUNTIME_DOMAIN
from listwise.scorers.local.onnx.graph import Graph
from listwise.scorers.local.onnx.weights import Affine, Array, Tensors
from listwise.scorers.local.pairs import ModelInput

_WORDS = "embeddings.tok_embeddings.weight"
_BLOCK = 32
_MASKED = np.float32(-1e30)


@dataclass(frozen=True)
class _Layer:
    is_local: bool
    attention_norm: Affine | None
    query_key_value: Affine
    attention_output: Affine
    feed_forward_norm: Affine
    expand_and_gate: Affine
    contract: Affine


class ModernBert:
    usual = {"hidden_activation": "gelu", "classifier_activation": "gelu", "rope_scaling": None}

    def __init__(self, config: Mapping[str, Any], tensors: Tensors) -> None:
        prefix = tensors.prefix_of(_WORDS)

        def affine(name: str) -> Affine:
            return tensors.affine(prefix + name)

        def is_local(number: int) -> bool:
            if kinds := config.get("layer_types"):
                return bool(kinds[number] == "sliding_attention")
            return bool(number % config.get("global_attn_every_n_layers", 3))

        self._words = tensors.take(prefix + _WORDS)
        self._embedding_norm, self._final_norm = affine("embeddings.norm"), affine("final_norm")
        self._layers = [
            _Layer(
                is_local(number),
                affine(f"layers.{number}.attn_norm") if number else None,
                *(
                    affine(f"layers.{number}.{part}")
                    for part in ("attn.Wqkv", "attn.Wo", "mlp_norm", "mlp.Wi", "mlp.Wo")
                ),
            )
            for number in range(config["num_hidden_layers"])
        ]
        self._thetas = _rotation_bases(config)
        self._reach = config.get("local_attention", 128) // 2
        self._epsilon = float(config.get("norm_eps", 1e-5))
        self.positions: int = config.get("max_position_embeddings", 8192)

    def inputs(self, texts: Sequence[ModelInput]) -> dict[str, Array]:
        positions = np.concatenate([np.arange(len(text.ids), dtype=np.int64) for text in texts])
        return {
            "embeddings": self._words.take([each for text in texts for each in text.ids], axis=0),
            "positions": positions[:, np.newaxis],
            **_blocks(texts, self._reach),
        }

    def write(self, graph: Graph, firsts_only: bool) -> str:
        graph.input("positions", "int64", "tokens", 1)
        graph.input("block_queries", "int64", "blocks", _BLOCK)
        graph.input("block_keys", "int64", "blocks", "keys")
        graph.input("block_mask", "float32", "blocks", 1, _BLOCK, "keys")
        graph.input("block_rows", "int64", "tokens")
        rotations = {
            is_local: [graph.constant(each) for each in self._rotations(theta, graph.head_width)]
            for is_local, theta in self._thetas.items()
        }
        states = graph.norm(graph.embeddings, self._embedding_norm, self._epsilon)
        while self._layers:  # let go of each, as the session will have a copy
            layer = self._layers.pop(0)
            context = self._context(graph, states, layer, rotations[layer.is_local])
            if firsts_only and not self._layers:
                states, context = graph.firsts(states), graph.firsts(context)
            states = graph.op("Add", states, *_times(graph, context, layer.attention_output))
            normed = graph.norm(states, layer.feed_forward_norm, self._epsilon)
            expanded, gate = _times(graph, normed, layer.expand_and_gate, parts=2)
            gated = graph.op("Mul", graph.gelu(expanded), gate)
            states = graph.op("Add", states, *_times(graph, gated, layer.contract))
        return graph.norm(states, self._final_norm, self._epsilon)

    def _context(self, graph: Graph, states: str, layer: _Layer, rotations: list[str]) -> str:
        def rotate(rows: str) -> str:
            operands = graph.reshape(rows, -1, 1, graph.width), "positions", *rotations
            rotated = graph.op("RotaryEmbedding", *operands, domain=RUNTIME_DOMAIN)
            return graph.reshape(rotated, -1, graph.width)

        if layer.attention_norm:
            states = graph.norm(states, layer.attention_norm, self._epsilon)
        queries, keys, values = _times(graph, states, layer.query_key_value, parts=3)
        queries, keys = rotate(queries), rotate(keys)
        if not layer.is_local:
            return graph.context(queries, keys, values)
        blocks = graph.attend(
            graph.op("Gather", queries, "block_queries"),
            graph.op("Gather", keys, "block_keys"),
            graph.op("Gather", values, "block_keys"),
            "",  # no bias
            "",  # no padding mask
            "block_mask",
            heads=graph.heads,
        )
        return graph.op("Gather", graph.reshape(blocks, -1, graph.width), "block_rows")

    def _rotations(self, theta: float, head_width: int) -> tuple[Array, Array]:
        rates = (theta ** -(np.arange(0, head_width, 2) / head_width)).astype(np.float32)
        angles = np.arange(self.positions, dtype=np.float32)[:, np.newaxis] * rates
        return np.cos(angles), np.sin(angles)


def _rotation_bases(config: Mapping[str, Any]) -> dict[bool, float]:
    """By whether a layer is local. transformers 4 and 5 spell them differently."""
    newer = config.get("rope_parameters") or {}
    full = newer.get("full_attention", {}).get("rope_theta") or config.get(
        "global_rope_theta", 16e4
    )
    local = newer.get("sliding_attention", {}).get("rope_theta")
    return {False: full, True: local or config.get("local_rope_theta", 1e4) or full}


def _times(graph: Graph, states: str, dense: Affine, parts: int = 1) -> list[str]:
    rows = graph.rows(states)
    biases = [None] * parts if dense.bias is None else np.split(dense.bias, parts)
    return [rows.times(*part) for part in zip(np.split(dense.weight, parts), biases, strict=True)]


def _blocks(texts: Sequence[ModelInput], reach: int) -> dict[str, Array]:
    """Local attention, for a block of tokens at a time, so that its cost is linear in the length.

    The blocks start afresh in each text, whose result therefore does not depend on the others.
    """
    queries, keys, allowed, rows = [], [], [], []
    offsets = np.arange(-reach, _BLOCK + reach)
    is_near = np.abs(offsets - np.arange(_BLOCK)[:, np.newaxis]) <= reach
    first_token = first_row = 0
    for text in texts:
        length = len(text.ids)
        starts = np.arange(0, length, _BLOCK)[:, np.newaxis]
        around = starts + offsets
        queries.append(first_token + np.minimum(starts + np.arange(_BLOCK), length - 1))
        keys.append(first_token + around.clip(0, length - 1))
        allowed.append((around >= 0) & (around < length - text.unattended))
        rows.append(first_row + np.arange(length))
        first_token, first_row = first_token + length, first_row + _BLOCK * len(starts)
    is_seen = np.concatenate(allowed)[:, np.newaxis, np.newaxis] & is_near
    return {
        "block_queries": np.concatenate(queries, dtype=np.int64),
        "block_keys": np.concatenate(keys, dtype=np.int64),
        "block_mask": np.where(is_seen, np.float32(0), _MASKED),
        "block_rows": np.concatenate(rows, dtype=np.int64),
    }
