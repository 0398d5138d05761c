"""Finding the sets of tensors whose channels can be scaled together, and leave the model's outputs as they are."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from edgeplant.compress.ptq.excitations import EXCITATION_SCALE
from edgeplant.compress.ptq.graph import Graph, Node, attribute, is_spatial_mean

# For a positive scale s, these give s times as much for s times the input.
_KEEP_SCALE = ("Relu", "LeakyRelu", "MaxPool", "AveragePool", "GlobalAveragePool", "Resize", "Flatten", "Identity")
_GATES = ("Sigmoid", "HardSigmoid", "Clip")
RELU6_LIMIT = 6.0


@dataclass
class Group:
    """Feature maps that share a scale for each channel. The `producers` multiply by it, and the `consumers` divide."""

    tensors: set[str] = field(default_factory=set)
    producers: list[Node] = field(default_factory=list)
    consumers: list[Node] = field(default_factory=list)
    has_relu6: bool = False

    def scale(self, graph: Graph, scales: np.ndarray) -> None:
        """Multiply the channels of these tensors by `scales`, (channels,)."""
        for node in self.producers:
            for name in filter(None, _scaled_node(graph, node).input[1:]):
                value = graph.constants[name]
                shape = (1, -1, 1, 1) if node.op_type == "Mul" else (-1,) + (1,) * (value.ndim - 1)
                graph.constants[name] = value * scales.reshape(shape)
        for node in self.consumers:
            by_input = _by_input_channel(graph, node)
            scaled = by_input / scales.reshape(len(by_input), 1, -1, 1)
            name = _scaled_node(graph, node).input[1]
            graph.constants[name] = scaled.reshape(graph.constants[name].shape)

    def weight_shares(self, graph: Graph) -> np.ndarray | None:
        """For each channel, how large the weights that read it are beside others with their scale, from 0 to 1.

        None where only depthwise layers read the group, in which each channel's weights have a scale of their own.
        """
        shares = []
        for node in self.consumers:
            sizes = np.abs(_by_input_channel(graph, node)).max(axis=3)
            if sizes.shape[2] > 1:
                relative = sizes / sizes.max(axis=2, keepdims=True).clip(min=1e-12)
                shares.append(np.sqrt(np.square(relative).mean(axis=1)).ravel())
        return np.max(shares, axis=0) if shares else None


def find_groups(graph: Graph) -> list[Group]:
    groups = []
    seen: set[str] = set()
    for node in graph.nodes:
        is_gate = node.name.endswith(EXCITATION_SCALE)
        if _produced_channels(graph, node) and not is_gate and node.output[0] not in seen:
            group, can_be_scaled = _group_around(graph, node.output[0])
            seen |= group.tensors
            if can_be_scaled:
                groups.append(group)
    return groups


def _group_around(graph: Graph, start: str) -> tuple[Group, bool]:
    group = Group()
    channels = set()  # of each end; a 0 stands for a node that can take no scale
    waiting = [start]
    while waiting:
        tensor = waiting.pop()
        if tensor in group.tensors:
            continue
        group.tensors.add(tensor)
        producer = graph.producers.get(tensor)
        if producer is None or tensor in graph.pinned:
            channels.add(0)
            continue
        if passed := _passed_inputs(graph, producer):
            waiting.extend(passed)
            group.has_relu6 |= producer.op_type == "Clip"
        else:
            group.producers.append(producer)
            channels.add(_produced_channels(graph, producer))
        for consumer in graph.consumers[tensor]:
            if tensor in _passed_inputs(graph, consumer):
                waiting.append(consumer.output[0])
            elif consumer.op_type != "Shape":
                group.consumers.append(consumer)
                channels.add(_consumed_channels(graph, consumer))
    return group, len(channels) == 1 and 0 not in channels


def _passed_inputs(graph: Graph, node: Node) -> list[str]:
    """The inputs whose scale the node's output has too."""
    if node.op_type in _KEEP_SCALE or is_spatial_mean(node) or _is_relu6(graph, node):
        return [node.input[0]]
    if node.op_type == "Add":
        return list(node.input)
    if node.op_type == "Mul" and graph.is_made_by(node.input[1], *_GATES):
        return [node.input[0]]
    return []


def _is_relu6(graph: Graph, node: Node) -> bool:
    return node.op_type == "Clip" and [graph.value(name) for name in node.input[1:]] == [0, RELU6_LIMIT]


def _produced_channels(graph: Graph, node: Node) -> int:
    """How many output channels the node's weights can scale; 0 for none."""
    weight = graph.own_weight(_scaled_node(graph, node))
    if weight is None or weight.ndim != 4:
        return 0
    if node.op_type == "Conv":
        return len(weight)
    if node.op_type == "Mul" and weight.shape[1] == weight.size:
        return weight.size
    return 0


def _consumed_channels(graph: Graph, node: Node) -> int:
    """How many input channels the node's weights can scale; 0 for none."""
    if _scaled_node(graph, node) is not node:
        return _produced_channels(graph, node)
    weight = graph.own_weight(node)
    if weight is None:
        return 0
    if node.op_type == "Conv" or (node.op_type == "Gemm" and attribute(node, "transB") == 1):
        return weight.shape[1] * attribute(node, "group", 1)
    return 0


def _by_input_channel(graph: Graph, node: Node) -> np.ndarray:
    """A layer's weights as (groups, outputs in each, inputs in each, kernel)."""
    weight = graph.constants[_scaled_node(graph, node).input[1]]
    if node.op_type == "Mul":
        return weight.reshape(-1, 1, 1, 1)
    groups = attribute(node, "group", 1)
    return weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)


def _scaled_node(graph: Graph, node: Node) -> Node:
    """The node whose weights take a scale for this one: itself, or for a gated product, the factor on its gate."""
    if node.op_type == "Mul" and graph.is_made_by(node.input[1], "Mul"):
        factor = graph.producers[node.input[1]]
        if factor.name.endswith(EXCITATION_SCALE):
            return factor
    return node
