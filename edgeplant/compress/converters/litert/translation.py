"""A translation in progress: which LiteRT tensor holds each ONNX tensor, in which order of axes and in which type.

ONNX has a feature map's channels first and LiteRT has them last. So each tensor is stored in an `Order` of its own, and
is transposed only when a node needs another. Likewise it is quantized or turned to float only when a node needs that.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeplant.compress.converters.litert.flatbuffer import ModelWriter, Steps, Tensor
from edgeplant.compress.converters.litert.quantization import Int8Plan
from edgeplant.compress.converters.litert.static_graph import StaticGraph
from edgeplant.compress.ptq.graph import Node

Order = tuple[int, ...]  # for each stored axis, the ONNX axis that it is
CHANNELS_LAST: Order = (0, 2, 3, 1)
FUSED_ACTIVATIONS = {(0.0, np.inf): "RELU", (0.0, 6.0): "RELU6"}  # by the bounds that they clip to


def plain(rank: int) -> Order:
    """ONNX's own order."""
    return tuple(range(rank))


def bounds_of(graph: StaticGraph, node: Node) -> tuple[float, float]:
    """What a Relu or a Clip limits its input to."""
    if node.op_type == "Relu":
        return 0.0, np.inf
    return graph.argument(node, 1, "min", -np.inf), graph.argument(node, 2, "max", np.inf)


class Translation:
    """A node's translator reads its inputs from here, adds operators to `writer`, and stores its outputs here."""

    def __init__(self, graph: StaticGraph, int8: Int8Plan | None) -> None:
        self.graph = graph
        self.int8 = int8
        self.writer = ModelWriter()
        self._stored: dict[str, tuple[Tensor, Order]] = {}
        self._transposed: dict[tuple[Tensor, Order], Tensor] = {}
        self._converted: dict[tuple[Tensor, Steps | None], Tensor] = {}
        shape = graph.shapes[graph.input_name]
        self._pixels = self.writer.pixels(shape)
        self.store(graph.input_name, self.writer.operator("DEQUANTIZE", [self._pixels], shape), plain(len(shape)))

    def remaining_nodes(self) -> Iterator[Node]:
        """Yield each node in turn, unless it has been fused into an earlier one."""
        for node in self.graph.nodes:
            if node.output[0] not in self._stored:
                self.writer.scope = node.name
                yield node

    def to_bytes(self) -> bytes:
        outputs = {name: self.read(name, plain(self.rank(name))) for name in self.graph.output_names}
        return self.writer.to_bytes({self.graph.input_name: self._pixels}, outputs)

    def store(self, name: str, tensor: Tensor, order: Order) -> None:
        self._stored[name] = (tensor, order)

    def order(self, name: str) -> Order:
        return self._stored[name][1]

    def rank(self, name: str) -> int:
        return len(self.graph.shapes[name])

    def shape(self, name: str, order: Order) -> tuple[int, ...]:
        return tuple(self.graph.shapes[name][axis] for axis in order)

    def may_round(self, node: Node) -> bool:
        """Whether the model is INT8, and this node is not among those to leave in float."""
        return self.int8 is not None and node.name not in self.int8.float_nodes

    def stays_int8(self, node: Node) -> bool:
        """Whether a node without weights runs in INT8, which it does only where that is what reaches it."""
        return self.may_round(node) and any(self._stored[name][0].steps for name in node.input if name in self._stored)

    def calibrated(self, name: str) -> Steps:
        assert self.int8 is not None
        return self.int8.steps[name]

    def as_stored(self, name: str, order: Order) -> Tensor:
        """A tensor that varies, in this order, and in the type that it has."""
        tensor, own = self._stored[name]
        permutation = tuple(own.index(axis) for axis in order)
        if permutation == plain(len(order)):
            return tensor
        if (tensor, permutation) not in self._transposed:
            self._transposed[tensor, permutation] = self._transpose(tensor, permutation)
        return self._transposed[tensor, permutation]

    def read(self, name: str, order: Order, steps: Steps | None = None) -> Tensor:
        """A tensor in this order, in float or else in these steps. A constant gains axes as in broadcasting."""
        if name in self.graph.constants:
            values = self.graph.constants[name]
            return self.writer.floats(np.array(values, ndmin=len(order)).transpose(order))
        tensor = self.as_stored(name, order)
        if tensor.steps == steps:
            return tensor
        if (tensor, steps) not in self._converted:
            kind = "QUANTIZE" if steps else "DEQUANTIZE"
            self._converted[tensor, steps] = self.writer.operator(kind, [tensor], tensor.shape, steps)
        return self._converted[tensor, steps]

    def operand(self, name: str, order: Order, in_int8: bool) -> Tensor:
        """A tensor in float, or in INT8 with whichever steps it has."""
        if not in_int8:
            return self.read(name, order)
        return self.read(name, order, self._stored[name][0].steps or self.calibrated(name))

    def fuse_activation(self, node: Node, in_int8: bool) -> tuple[str, Steps | None, int]:
        """Let a node's operator do the clipping that follows it, if it can.

        Returns the tensor that the operator then gives, its steps, and the activation for the operator's options.
        """
        name = node.output[0]
        activation = "NONE"
        clip = self.graph.only_consumer(name)
        if clip is not None and clip.op_type in ("Relu", "Clip"):
            bounds = bounds_of(self.graph, clip)
            if bounds in FUSED_ACTIVATIONS:
                name, activation = clip.output[0], FUSED_ACTIVATIONS[bounds]
            elif in_int8 and _saturates_within(self.calibrated(clip.output[0]), *bounds):
                name = clip.output[0]
        steps = self.calibrated(name) if in_int8 else None
        return name, steps, getattr(schema.ActivationFunctionType, activation)

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        return self.writer.operator("RESHAPE", [tensor, self.writer.integers(shape)], shape, tensor.steps)

    def slice(self, tensor: Tensor, starts: Sequence[int], shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        inputs = [tensor, self.writer.integers(starts), self.writer.integers(shape)]
        return self.writer.operator("SLICE", inputs, shape, tensor.steps)

    def pad(self, tensor: Tensor, pads: Sequence[tuple[int, int]], value: float = 0.0) -> Tensor:
        """Pad before and after on each axis. Only a float tensor takes another `value` than 0."""
        if not np.any(pads):
            return tensor
        shape = np.add(tensor.shape, np.sum(pads, axis=1)).tolist()
        inputs = [tensor, self.writer.integers(pads)]
        if value == 0:
            return self.writer.operator("PAD", inputs, shape, tensor.steps)
        return self.writer.operator("PADV2", [*inputs, self.writer.floats(value)], shape)

    def combine(self, kind: str, first: Tensor, second: Any) -> Tensor:
        """Apply an operator such as ADD to a float tensor and another, or a number or an array."""
        if not isinstance(second, Tensor):
            second = self.writer.floats(second)
        return self.writer.operator(kind, [first, second], np.broadcast_shapes(first.shape, second.shape))

    def _transpose(self, tensor: Tensor, permutation: Order) -> Tensor:
        shape = [tensor.shape[axis] for axis in permutation]
        long_axes = [axis for axis in permutation if tensor.shape[axis] > 1]
        if long_axes == sorted(long_axes):  # no value moves
            return self.reshape(tensor, shape)
        return self.writer.operator("TRANSPOSE", [tensor, self.writer.integers(permutation)], shape, tensor.steps)


def _saturates_within(steps: Steps, low: float, high: float) -> bool:
    """Whether rounding to these steps already clips to the bounds, to within one step."""
    return low <= (-127 - steps.zero_point) * steps.scale and (126 - steps.zero_point) * steps.scale <= high
