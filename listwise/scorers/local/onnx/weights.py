"""Reads tensors from safetensors files, as float32."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import deserialize

Array = NDArray[Any]

WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class Affine:
    """A dense layer, whose weight is [outputs, inputs], or a layer norm's scale and shift."""

    weight: Array
    bias: Array | None = None


class Tensors:
    """Each is handed out once, so that no second copy of the model stays in memory."""

    def __init__(self, content: bytes) -> None:
        # Checkpoints that began in TensorFlow name a norm's parts gamma and beta.
        self._stored = {
            name.replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
            for name, tensor in deserialize(content)  # type: ignore[no-untyped-call]
        }

    def __contains__(self, name: str) -> bool:
        return name in self._stored

    def prefix_of(self, name: str) -> str:
        """A trunk that was saved with a head has a prefix, such as "bert.". Alone, it has none."""
        return next((key.removesuffix(name) for key in self._stored if key.endswith(name)), "")

    def take(self, name: str) -> Array:
        return _as_float32(**self._stored.pop(name))

    def affine(self, name: str) -> Affine:
        bias = f"{name}.bias"
        return Affine(self.take(f"{name}.weight"), self.take(bias) if bias in self else None)


def _as_float32(dtype: str, shape: list[int], data: bytes) -> Array:
    if dtype == "BF16":  # the upper half of a float32; numpy has no such type
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    stored = np.frombuffer(data, {"F16": "<f2", "F32": "<f4", "F64": "<f8"}[dtype])
    return stored.astype(np.float32, copy=False).reshape(shape)
