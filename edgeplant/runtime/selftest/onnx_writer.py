"""Just enough of ONNX's file format to write a small graph, for a machine without the onnx package.

The numbers of the fields are those of onnx.proto.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from edgeplant.runtime.protobuf import field

ELEMENT_TYPES = {"float32": 1, "uint8": 2, "int8": 3, "int32": 6, "int64": 7, "float16": 10}
_IR_VERSION = 8
_INT, _STRING, _INTS = 2, 3, 7  # the kinds of attribute
Attribute = int | str | Sequence[int]


class OnnxWriter:
    """Collects a graph's nodes and constants. Each method that adds one returns the name of its value."""

    def __init__(self) -> None:
        self._nodes: list[bytes] = []
        self._constants: list[bytes] = []

    def constant(self, values: np.ndarray) -> str:
        name = f"constant_{len(self._constants)}"
        dimensions = b"".join(field(1, side) for side in values.shape)
        element_type = field(2, ELEMENT_TYPES[values.dtype.name])
        self._constants.append(dimensions + element_type + field(8, name) + field(9, values.tobytes()))
        return name

    def node(self, op_type: str, *inputs: str, output: str | None = None, **attributes: Attribute) -> str:
        name = f"{op_type}_{len(self._nodes)}"
        parts = [field(1, value) for value in inputs]
        parts += [field(2, output or name), field(3, name), field(4, op_type)]
        parts += [field(5, _attribute(key, value)) for key, value in attributes.items()]
        self._nodes.append(b"".join(parts))
        return output or name

    def model(self, inputs: Mapping[str, Sequence[int]], outputs: Mapping[str, Sequence[int]], opset: int) -> bytes:
        """Return the file. The inputs are uint8 and the outputs float32, each given by its name and shape."""
        parts = [field(1, node) for node in self._nodes]
        parts.append(field(2, "selftest"))
        parts += [field(5, constant) for constant in self._constants]
        parts += [field(11, _value_info(name, "uint8", shape)) for name, shape in inputs.items()]
        parts += [field(12, _value_info(name, "float32", shape)) for name, shape in outputs.items()]
        return field(1, _IR_VERSION) + field(7, b"".join(parts)) + field(8, field(1, "") + field(2, opset))


def _attribute(name: str, value: Attribute) -> bytes:
    if isinstance(value, int):
        return field(1, name) + field(3, value) + field(20, _INT)
    if isinstance(value, str):
        return field(1, name) + field(4, value) + field(20, _STRING)
    return field(1, name) + b"".join(field(8, number) for number in value) + field(20, _INTS)


def _value_info(name: str, dtype: str, shape: Sequence[int]) -> bytes:
    dimensions = b"".join(field(1, field(1, side)) for side in shape)
    tensor_type = field(1, ELEMENT_TYPES[dtype]) + field(2, dimensions)
    return field(1, name) + field(2, field(1, tensor_type))
