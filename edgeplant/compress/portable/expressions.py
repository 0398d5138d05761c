"""Writing ONNX nodes as arithmetic: each operation on a `Value` adds a node to its `Builder`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

_AXES_AS_INPUT_OPSET = 18  # of every reduction; ReduceSum took them so before


class Builder:
    """Collects nodes and constants, for a model of opset 17 or later."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, values: Any, dtype: DTypeLike = np.float32) -> Value:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), name))
        return Value(self, name, np.dtype(dtype))

    def node(self, op_type: str, inputs: Sequence[Value | None], *dtypes: DTypeLike, **attributes: Any) -> list[Value]:
        """Add a node that has an output for each of `dtypes`. None stands for an optional input that is left out."""
        name = f"{op_type}_{len(self.nodes)}"
        outputs = [Value(self, f"{name}_{index}", np.dtype(dtype)) for index, dtype in enumerate(dtypes)]
        input_names = ["" if value is None else value.name for value in inputs]
        self.nodes.append(helper.make_node(op_type, input_names, [each.name for each in outputs], name, **attributes))
        return outputs

    def name(self, value: Value, name: str) -> None:
        """Make a value known by a name of its own, as an output must be."""
        self.nodes.append(helper.make_node("Identity", [value.name], [name], name))

    def vector(self, *numbers: Value | float, dtype: DTypeLike = np.int64) -> Value:
        """Join single numbers, by default into a shape or indices."""
        parts = [
            number.to(dtype).reshape(1) if isinstance(number, Value) else self.constant([number], dtype)
            for number in numbers
        ]
        return self.node("Concat", parts, dtype, axis=0)[0]


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in the graph. A number or an array that meets it becomes a constant of its type."""

    builder: Builder
    name: str
    dtype: np.dtype

    def op(self, op_type: str, *others: Any, **attributes: Any) -> Value:
        """Apply an operator whose output has this value's type."""
        return self.builder.node(op_type, [self, *map(self._like, others)], self.dtype, **attributes)[0]

    def __add__(self, other: Any) -> Value:
        return self.op("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> Value:
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        """Integers are divided without a remainder."""
        return self.op("Div", other)

    def __gt__(self, other: Any) -> Value:
        return self._test("Greater", other)

    def __lt__(self, other: Any) -> Value:
        return self._test("Less", other)

    def __or__(self, other: Value) -> Value:
        return self.op("Or", other)

    def equals(self, other: Any) -> Value:
        return self._test("Equal", other)

    def choose(self, if_true: Value, if_false: Any) -> Value:
        """As `np.where`, with this value as the condition."""
        return self.builder.node("Where", [self, if_true, if_true._like(if_false)], if_true.dtype)[0]

    def to(self, dtype: DTypeLike) -> Value:
        return self.builder.node("Cast", [self], dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))[0]

    def side(self, axis: int) -> Value:
        """The length of an axis, as one float."""
        return self.builder.node("Shape", [self], np.int64)[0].take(axis).to(np.float32)

    def take(self, indices: Value | int | Sequence[int], axis: int = 0) -> Value:
        if not isinstance(indices, Value):
            indices = self.builder.constant(indices, np.int64)
        return self.op("Gather", indices, axis=axis)

    def cut(self, axis: int, start: Value | int, length: Value | int) -> Value:
        first = self.builder.vector(start)
        return self.op("Slice", first, first + self.builder.vector(length), self.builder.vector(axis))

    def reshape(self, *shape: int) -> Value:
        return self.op("Reshape", self.builder.constant(shape, np.int64))

    def with_axes(self, *axes: int) -> Value:
        """Add axes of length 1. Unlike `reshape`, this also works on a tensor with no rows."""
        return self.op("Unsqueeze", self.builder.constant(axes, np.int64))

    def reduce(self, op_type: str, *axes: int) -> Value:
        """Apply an operator such as ReduceSum, which drops these axes."""
        if op_type == "ReduceSum" or self.builder.opset >= _AXES_AS_INPUT_OPSET:
            return self.op(op_type, self.builder.constant(axes, np.int64), keepdims=0)
        return self.op(op_type, axes=axes, keepdims=0)

    def argmax(self, axis: int) -> Value:
        return self.builder.node("ArgMax", [self], np.int64, axis=axis, keepdims=0)[0]

    def _test(self, op_type: str, other: Any) -> Value:
        return self.builder.node(op_type, [self, self._like(other)], np.bool_)[0]

    def _like(self, other: Any) -> Value:
        return other if isinstance(other, Value) else self.builder.constant(other, self.dtype)
