"""Reads a BERT, RoBERTa or XLM-R classifier's weights into one shape."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches numpy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from listwise.scorers.cross_encoder.checkpoint import Checkpoint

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


def read_weights(checkpoint: Checkpoint, path: Path) -> Weights:
    config = checkpoint.config
    is_bert = config["model_type"] == "bert"
    trunk = "bert" if is_bert else "roberta"
    pooler = "bert.pooler.dense" if is_bert else "classifier.dense"
    classifier = "classifier" if is_bert else "classifier.out_proj"

    with safe_open(path, framework="numpy") as file:
        # Checkpoints that began in TensorFlow name a norm's parts gamma and beta.
        stored_as = {
            name.replace(".gamma", ".weight").replace(".beta", ".bias"): name
            for name in file.keys()  # noqa: SIM118
        }
        if f"{classifier}.weight" not in stored_as:
            raise checkpoint.no_head()

        def tensor(name: str) -> Array:
            return np.asarray(file.get_tensor(stored_as[name]), dtype=np.float32)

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
            norm_epsilon=config.get("layer_norm_eps", 1e-12),
        )
