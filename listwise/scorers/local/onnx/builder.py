"""Assembles an ONNX model, one operator at a time.

It writes the few protobuf messages itself, because importing the onnx package takes longer than
all the rest of loading a model. The numbers are those of the fields in onnx.proto.
"""

import struct

import numpy as np

from listwise.scorers.local.onnx.weights import Array

RUNTIME_DOMAIN = "com.microsoft"

_IR_VERSION = 8
_OPSETS = {"": 17, RUNTIME_DOMAIN: 1}
_ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int64": 7}

Attribute = int | float | list[int]
_Field = int | float | str | bytes


class Builder:
    """Values go by their names. An array given as an operator's input becomes a constant."""

    def __init__(self) -> None:
        self.matrices: dict[str, Array] = {}
        """To be handed to the session apart, since a serialised model cannot pass 2 GB."""
        self._inputs: list[bytes] = []
        self._constants: list[bytes] = []
        self._nodes: list[bytes] = []

    def input(self, name: str, element_type: str, *shape: int | str) -> str:
        self._inputs.append(_value_info(name, element_type, shape))
        return name

    def op(self, kind: str, *inputs: str | Array, domain: str = "", **attributes: Attribute) -> str:
        return self._node(kind, domain, inputs, 1, attributes)[0]

    def split(self, value: str, parts: int, *sizes: str, axis: int) -> list[str]:
        return self._node("Split", "", (value, *sizes), parts, {"axis": axis})

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, np.array(shape, dtype=np.int64))

    def serialized(self, output: str, *shape: int | str) -> bytes:
        graph = (
            _field(1, *self._nodes)
            + _field(2, "model")
            + _field(5, *self._constants)
            + _field(11, *self._inputs)
            + _field(12, _value_info(output, "float32", shape))
        )
        opsets = [_field(1, domain) + _field(2, version) for domain, version in _OPSETS.items()]
        return _field(1, _IR_VERSION) + _field(7, graph) + _field(8, *opsets)

    def _node(
        self,
        kind: str,
        domain: str,
        inputs: tuple[str | Array, ...],
        output_count: int,
        attributes: dict[str, Attribute],
    ) -> list[str]:
        outputs = [f"{kind}_{len(self._nodes)}_{number}" for number in range(output_count)]
        self._nodes.append(
            _field(1, *(each if isinstance(each, str) else self.constant(each) for each in inputs))
            + _field(2, *outputs)
            + _field(4, kind)
            + _field(5, *(_attribute(name, value) for name, value in attributes.items()))
            + _field(7, domain)
        )
        return outputs

    def constant(self, array: Array) -> str:
        name = f"constant_{len(self._constants)}"
        tensor = _field(1, *array.shape) + _field(2, _ELEMENT_TYPES[array.dtype.name])
        if array.ndim < 2:
            data = _field(9, array.astype(array.dtype.newbyteorder("<")).tobytes())
        else:
            self.matrices[name] = np.ascontiguousarray(array)
            data = _field(13, _field(1, "location") + _field(2, "memory")) + _field(14, 1)
        self._constants.append(tensor + _field(8, name) + data)
        return name


def _value_info(name: str, element_type: str, shape: tuple[int | str, ...]) -> bytes:
    dimensions = [_field(1 if isinstance(size, int) else 2, size) for size in shape]
    tensor_type = _field(1, _ELEMENT_TYPES[element_type]) + _field(2, _field(1, *dimensions))
    return _field(1, name) + _field(2, _field(1, tensor_type))


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, list):
        return _field(1, name) + _field(8, *value) + _field(20, 7)
    if isinstance(value, float):
        return _field(1, name) + _field(2, value) + _field(20, 1)
    return _field(1, name) + _field(3, value) + _field(20, 2)


def _field(number: int, *values: _Field) -> bytes:
    """A field of a message, repeated once for each value."""
    return b"".join(_tagged(number << 3, value) for value in values)


def _tagged(tag: int, value: _Field) -> bytes:
    if isinstance(value, int):
        return _varint(tag) + _varint(value)
    if isinstance(value, float):
        return _varint(tag | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(tag | 2) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    rest, low_bits = divmod(number % 2**64, 128)
    return bytes([low_bits | 128]) + _varint(rest) if rest else bytes([low_bits])
