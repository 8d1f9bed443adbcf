"""Dense layers in fp32 and in int8. In both, a token's result depends on that token alone."""

import numpy as np

from listwise.scorers.local.onnx.builder import RUNTIME_DOMAIN, Builder
from listwise.scorers.local.onnx.weights import Array

_GELU_MINIMUM = -0.17
# GELU's outputs are hardly ever far below zero, so most of their 256 levels go above it.
_GELU_ZERO = 24
_CENTRED_ZERO = 128
_TINY = 1e-12


class Fp32Rows:
    """A [tokens, width] value, ready to be multiplied."""

    def __init__(self, builder: Builder, value: str, after_gelu: bool = False) -> None:
        self._builder = builder
        self._value = value

    def times(self, weight: Array, bias: Array | None = None) -> str:
        biases = [] if bias is None else [bias]
        return self._builder.op("Gemm", self._value, weight, *biases, transB=1)


class Int8Rows:
    """The same, quantised with a scale for each token.

    One scale for them all would be set by the control tokens, whose values are up to ten times
    the others', and would tie a pair's score to the pairs that share its run.
    """

    def __init__(self, builder: Builder, value: str, after_gelu: bool = False) -> None:
        zero = _GELU_ZERO if after_gelu else _CENTRED_ZERO
        least_scale = -_GELU_MINIMUM / zero if after_gelu else _TINY
        magnitudes = value if after_gelu else builder.op("Abs", value)
        peaks = builder.op("ReduceMax", magnitudes, axes=[1], keepdims=0)
        scales = builder.op("Div", peaks, np.array(255 - zero, np.float32))
        scales = builder.op("Max", scales, np.array(least_scale, np.float32))
        self._builder = builder
        self._zero = np.array(zero, np.uint8)
        zeros = builder.op("Expand", self._zero, builder.op("Shape", scales))
        self._levels = builder.op("QuantizeLinear", value, scales, zeros, axis=0)
        self._scales = builder.reshape(scales, -1, 1)

    def times(self, weight: Array, bias: Array | None = None) -> str:
        levels, scales = quantise(weight)
        product = self._builder.op(
            "MatMulIntegerToFloat",
            self._levels,
            levels.T,
            np.array(1, np.float32),
            scales,
            self._zero,
            domain=RUNTIME_DOMAIN,
        )
        product = self._builder.op("Mul", product, self._scales)
        return product if bias is None else self._builder.op("Add", product, bias)


def quantise(weight: Array) -> tuple[Array, Array]:
    """An [outputs, inputs] matrix as int8 levels, and a scale for each output.

    A processor without VNNI adds the products of two neighbouring inputs in 16 bits, and clips
    the sum. Inputs reach 255, so two neighbouring levels must not add up to more than 128.
    """
    neighbours = weight[:, :-1:2] + weight[:, 1::2]
    peaks = np.maximum(np.abs(weight).max(axis=1), np.abs(neighbours).max(axis=1))
    scales = np.maximum(peaks / 127, _TINY)
    return np.rint(weight / scales[:, np.newaxis]).astype(np.int8), scales
