"""Placing Q/DQ nodes so that TensorRT can fuse its layers, as NVIDIA's guide to explicit quantization advises."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import onnx
from onnx import numpy_helper

_ACTIVATIONS = ("Relu", "Clip", "LeakyRelu", "HardSwish")
_KEEPS_SCALE = ("Concat", "Resize")  # TensorRT moves a Q node up through these, to their inputs


@dataclass(frozen=True)
class _Branch:
    """A convolution, with the activation after it if it has one."""

    convolution: onnx.NodeProto
    has_silu: bool = False

    @property
    def is_depthwise(self) -> bool:
        return any(attribute.name == "group" and attribute.i > 1 for attribute in self.convolution.attribute)


class _Wiring:
    """Which node computes each value of a graph, and which read it."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.producers = {output: node for node in graph.node for output in node.output}
        self.consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            for value in node.input:
                self.consumers[value].append(node)

    def producer(self, value: str, *op_types: str) -> onnx.NodeProto | None:
        """The node that computes a value, if it is of one of these kinds."""
        node = self.producers.get(value)
        return node if node is not None and node.op_type in op_types else None

    def branch_to(self, value: str) -> _Branch | None:
        """The convolution whose output this value is, directly or through an activation."""
        if activation := self.producer(value, *_ACTIVATIONS):
            value = activation.input[0]
        elif product := self.producer(value, "Mul"):
            sigmoid = self.producer(product.input[1], "Sigmoid")
            convolution = self.producer(product.input[0], "Conv")
            if sigmoid is None or convolution is None or sigmoid.input[0] != product.input[0]:
                return None
            return _Branch(convolution, has_silu=True)
        convolution = self.producer(value, "Conv")
        return None if convolution is None else _Branch(convolution)

    def quantizer_of(self, value: str) -> onnx.NodeProto | None:
        """The Q node of the pair from which a value comes."""
        dequantize = self.producer(value, "DequantizeLinear")
        return None if dequantize is None else self.producer(dequantize.input[0], "QuantizeLinear")


def nodes_to_leave_in_float(graph: onnx.GraphProto) -> list[str]:
    """Name the nodes of a float graph that TensorRT cannot run in INT8, or would gain nothing from.

    An addition that follows no convolution, as in a transformer, would only be rounded. For a depthwise convolution
    with SiLU, version 8 has no INT8 kernel.
    """
    wiring = _Wiring(graph)
    names = []
    for node in graph.node:
        if node.op_type == "Add" and not any(map(wiring.branch_to, node.input)):
            names.append(node.name)
        branch = wiring.branch_to(node.output[0])
        if branch and branch.is_depthwise and branch.has_silu:
            names.append(branch.convolution.name)
    return names


def fuse_residual_additions(graph: onnx.GraphProto) -> None:
    """Take out the Q/DQ pair between a convolution and the addition after it, so that only the skip is quantized.

    The pair after a depthwise convolution stays, since version 8 fails to build that fusion.
    """
    wiring = _Wiring(graph)
    for addition in [node for node in graph.node if node.op_type == "Add"]:
        for index, value in enumerate(addition.input):
            quantize = wiring.quantizer_of(value)
            if quantize is None:
                continue
            source = quantize.input[0]
            branch = wiring.branch_to(source)
            is_only_reader = len(wiring.consumers[source]) == len(wiring.consumers[value]) == 1
            if branch and not branch.is_depthwise and is_only_reader:
                addition.input[index] = source
                graph.node.remove(wiring.producers[value])
                graph.node.remove(quantize)
                break
    read = {value for node in graph.node for value in node.input}
    for tensor in [tensor for tensor in graph.initializer if tensor.name not in read]:
        graph.initializer.remove(tensor)


def share_concat_scales(graph: onnx.GraphProto) -> None:
    """Give the values that meet in a Concat one scale, their largest. With two, a value would be stored twice."""
    wiring = _Wiring(graph)
    groups: dict[str, set[str]] = {}
    for node in graph.node:
        if node.op_type in _KEEPS_SCALE:
            for index, value in enumerate(node.input):
                if quantize := wiring.quantizer_of(value):  # a pair that was put there for a convolution beside it
                    node.input[index] = quantize.input[0]
            values = [*(node.input if node.op_type == "Concat" else node.input[:1]), node.output[0]]
            joined = set(values).union(*(groups.get(value, ()) for value in values))
            groups.update(dict.fromkeys(joined, joined))

    stored = {tensor.name: tensor for tensor in graph.initializer}
    scales_by_group: dict[str, list[onnx.TensorProto]] = defaultdict(list)
    for node in graph.node:
        if node.op_type == "QuantizeLinear" and node.input[0] in groups:
            scales_by_group[min(groups[node.input[0]])].append(stored[node.input[1]])
    for scales in scales_by_group.values():
        largest = max((numpy_helper.to_array(scale) for scale in scales), key=float)
        for scale in scales:
            scale.CopyFrom(numpy_helper.from_array(largest, scale.name))
