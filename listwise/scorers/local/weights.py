"""Reads a BERT, RoBERTa or XLM-R classifier's weights into one shape."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import deserialize

from listwise.scorers.local.checkpoint import Checkpoint

Array = NDArray[Any]


@dataclass(frozen=True)
class Affine:
    """A dense layer, whose weight is [outputs, inputs], or a layer norm's scale and shift."""

    weight: Array
    bias: Array


@dataclass(frozen=True)
class Layer:
    query: Affine
    key: Affine
    value: Affine
    attention_output: Affine
    attention_norm: Affine
    expand: Affine
    contract: Affine
    output_norm: Affine


@dataclass(frozen=True)
class Weights:
    words: Array
    positions: Array
    token_types: Array
    embedding_norm: Affine
    layers: list[Layer]
    pooler: Affine
    classifier: Affine
    heads: int
    norm_epsilon: float


def read_weights(checkpoint: Checkpoint, content: bytes) -> Weights:
    config = checkpoint.config
    is_bert = config["model_type"] == "bert"
    trunk = "bert" if is_bert else "roberta"
    pooler = "bert.pooler.dense" if is_bert else "classifier.dense"
    classifier = "classifier" if is_bert else "classifier.out_proj"

    # Checkpoints that began in TensorFlow name a norm's parts gamma and beta.
    stored = {
        name.replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for name, tensor in deserialize(content)  # type: ignore[no-untyped-call]
    }
    if f"{classifier}.weight" not in stored:
        raise checkpoint.no_head()

    def tensor(name: str) -> Array:
        return _as_float32(**stored.pop(name))

    def affine(name: str) -> Affine:
        return Affine(tensor(f"{name}.weight"), tensor(f"{name}.bias"))

    def layer(name: str) -> Layer:
        return Layer(
            query=affine(f"{name}.attention.self.query"),
            key=affine(f"{name}.attention.self.key"),
            value=affine(f"{name}.attention.self.value"),
            attention_output=affine(f"{name}.attention.output.dense"),
            attention_norm=affine(f"{name}.attention.output.LayerNorm"),
            expand=affine(f"{name}.intermediate.dense"),
            contract=affine(f"{name}.output.dense"),
            output_norm=affine(f"{name}.output.LayerNorm"),
        )

    # RoBERTa numbers its positions from just after the padding token's ID.
    first_position = 0 if is_bert else config.get("pad_token_id", 1) + 1
    return Weights(
        words=tensor(f"{trunk}.embeddings.word_embeddings.weight"),
        positions=tensor(f"{trunk}.embeddings.position_embeddings.weight")[first_position:],
        token_types=tensor(f"{trunk}.embeddings.token_type_embeddings.weight")[: 1 + is_bert],
        embedding_norm=affine(f"{trunk}.embeddings.LayerNorm"),
        layers=[
            layer(f"{trunk}.encoder.layer.{number}")
            for number in range(config["num_hidden_layers"])
        ],
        pooler=affine(pooler),
        classifier=affine(classifier),
        heads=config["num_attention_heads"],
        norm_epsilon=float(config.get("layer_norm_eps", 1e-12)),
    )


def _as_float32(dtype: str, shape: list[int], data: bytes) -> Array:
    if dtype == "BF16":  # the upper half of a float32; numpy has no such type
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    stored = np.frombuffer(data, {"F16": "<f2", "F32": "<f4", "F64": "<f8"}[dtype])
    return stored.astype(np.float32, copy=False).reshape(shape)
