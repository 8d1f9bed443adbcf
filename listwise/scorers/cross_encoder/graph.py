"""Writes the classifier as an ONNX graph, for one unpadded pair at a time."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from listwise.scorers.cross_encoder.settings import Precision
from listwise.scorers.cross_encoder.weights import Affine, Array, Layer, Weights

_RUNTIME = "com.microsoft"


class Graph:
    def __init__(self, weights: Weights, precision: Precision) -> None:
        self.tensors: dict[str, Array] = {}
        self._nodes: list[Any] = []
        self._initializers: list[Any] = []
        self._weights = weights
        self._precision = precision
        self._width = weights.words.shape[1]

        states = self._norm("embeddings", weights.embedding_norm)
        for layer in weights.layers[:-1]:
            states = self._after_attention(states, self._attend(states, layer), layer)
        last = weights.layers[-1]
        first = self._op("Gather", states, np.array([0]), axis=1)
        first = self._after_attention(first, self._attend_from_first(first, states, last), last)
        pooled = self._op("Tanh", self._dense(first, weights.pooler))
        self._output = self._dense(pooled, weights.classifier)

    def serialized(self) -> bytes:
        graph = helper.make_graph(
            self._nodes,
            "cross_encoder",
            [helper.make_tensor_value_info("embeddings", TensorProto.FLOAT, [1, "n", self._width])],
            [helper.make_tensor_value_info(self._output, TensorProto.FLOAT, None)],
            self._initializers,
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)]
        return bytes(
            helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()
        )

    def _attend(self, states: str, layer: Layer) -> str:
        parts = [self._dense(states, part) for part in (layer.query, layer.key, layer.value)]
        return self._op(
            "MultiHeadAttention", *parts, domain=_RUNTIME, num_heads=self._weights.heads
        )

    def _attend_from_first(self, first: str, states: str, layer: Layer) -> str:
        heads, width = self._weights.heads, self._width
        size = width // heads
        query = self._reshape(self._dense(first, layer.query), heads, 1, size)
        probes = self._op("MatMul", query, layer.key.weight.reshape(heads, size, width) / size**0.5)
        states = self._reshape(states, -1, width)
        affinities = self._op("Gemm", self._reshape(probes, heads, width), states, transB=1)
        blends = self._op("MatMul", self._op("Softmax", affinities), states)
        values = layer.value.weight.reshape(heads, size, width).transpose(0, 2, 1)
        context = self._op("MatMul", self._reshape(blends, heads, 1, width), values)
        return self._op("Add", self._reshape(context, 1, 1, width), layer.value.bias)

    def _after_attention(self, states: str, context: str, layer: Layer) -> str:
        attended = self._op("Add", self._dense(context, layer.attention_output), states)
        states = self._norm(attended, layer.attention_norm)
        expanded = self._op("Gelu", self._dense(states, layer.expand), domain=_RUNTIME)
        return self._norm(
            self._op("Add", self._dense(expanded, layer.contract), states), layer.output_norm
        )

    def _dense(self, states: str, dense: Affine) -> str:
        return self._op("Add", self._op("MatMul", states, dense.weight.T), dense.bias)

    def _norm(self, states: str, norm: Affine) -> str:
        return self._op(
            "LayerNormalization", states, norm.weight, norm.bias, epsilon=self._weights.norm_epsilon
        )

    def _reshape(self, states: str, *shape: int) -> str:
        return self._op("Reshape", states, np.array(shape, dtype=np.int64))

    def _op(self, kind: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, array: Array) -> str:
        name = f"constant_{len(self._initializers)}"
        if array.ndim < 2:
            self._initializers.append(numpy_helper.from_array(array, name))
            return name
        self.tensors[name] = np.ascontiguousarray(array)
        placeholder = TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        placeholder.external_data.add(key="location", value="memory")
        self._initializers.append(placeholder)
        return name
