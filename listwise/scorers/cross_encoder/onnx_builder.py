"""Assembles an ONNX model, one operator at a time."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from listwise.scorers.cross_encoder.weights import Array

RUNTIME_DOMAIN = "com.microsoft"


class Builder:
    """Values go by their names. An array given as an operator's input becomes a constant."""

    def __init__(self) -> None:
        self.matrices: dict[str, Array] = {}
        """To be handed to the session apart, since a serialised model cannot pass 2 GB."""
        self._inputs: list[Any] = []
        self._constants: list[Any] = []
        self._nodes: list[Any] = []

    def input(self, name: str, dtype: type[np.generic], *shape: int | str) -> str:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def op(self, kind: str, *inputs: str | Array, **attributes: Any) -> str:
        return self.op_with_outputs(1, kind, *inputs, **attributes)[0]

    def op_with_outputs(
        self, count: int, kind: str, *inputs: str | Array, **attributes: Any
    ) -> list[str]:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        outputs = [f"{kind}_{len(self._nodes)}_{number}" for number in range(count)]
        self._nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, np.array(shape, dtype=np.int64))

    def serialized(self, output: str) -> bytes:
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self._nodes, "model", self._inputs, outputs, self._constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(RUNTIME_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        return bytes(model.SerializeToString())

    def _constant(self, array: Array) -> str:
        name = f"constant_{len(self._constants)}"
        if array.ndim < 2:
            self._constants.append(numpy_helper.from_array(array, name))
            return name
        self.matrices[name] = np.ascontiguousarray(array)
        placeholder = TensorProto(
            name=name,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        placeholder.external_data.add(key="location", value="memory")
        self._constants.append(placeholder)
        return name
