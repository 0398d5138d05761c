"""The layers of an ONNX graph, and those of its nodes that no quantizer should touch."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx

from edgeplant.compress.converters.graphs import after_last_weights, by_layer
from edgeplant.compress.ptq.graph import attribute, is_spatial_mean
from edgeplant.compress.ptq.swishes import GATE

WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_MOST_FIRST_BLOCK_LAYERS = 6  # with the stem before it, and the expansion after it


def load_unshared(onnx_file: Path) -> onnx.ModelProto:
    """Read a model, and give each layer its own copy of a weight that it shares.

    torch stores equal tensors once, behind Identity nodes, where a quantizer takes them for activations.
    """
    model = onnx.load(onnx_file)
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "Identity" and node.input[0] in stored]:
        graph.initializer.add().CopyFrom(stored[node.input[0]])
        graph.initializer[-1].name = node.output[0]
        graph.node.remove(node)
    return model


def weighted_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for node in graph.node if node.op_type in WEIGHTED and not node.name.endswith(GATE)]


def layers_of(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """Map each node with weights to the nodes of its layer."""
    return by_layer(_sources(graph), {node.name for node in weighted_nodes(graph)})


def nodes_of_layers(graph: onnx.GraphProto, layers: Sequence[str]) -> list[str]:
    members = layers_of(graph)
    return [node for layer in layers for node in members[layer]]


def normalisation_nodes(graph: onnx.GraphProto) -> list[str]:
    """The nodes before the first weights. Quantized, they would round each pixel twice and run slower."""
    first = next(index for index, node in enumerate(graph.node) if node.op_type in WEIGHTED)
    return [node.name for node in graph.node[:first]]


def decoding_nodes(graph: onnx.GraphProto) -> list[str]:
    """The nodes that make scores and boxes, with their convolutions, since the engine has none from INT8 to float."""
    producers = _producers(graph)
    kinds = {node.name: node.op_type for node in weighted_nodes(graph)}
    ends = [producers[output.name] for output in graph.output]
    ends += [producers[node.input[1]] for node in graph.node if node.op_type == "RoiAlign"]
    between, last_layers = after_last_weights(_sources(graph), kinds, ends)
    return [*between, *(name for name in last_layers if kinds[name] == "Conv")]


def gated_first_block(graph: onnx.GraphProto) -> list[str]:
    """The layers before the second depthwise one, where the stem is followed by a depthwise block with a gate.

    MobileNetV3 and EfficientNet begin so. They tell edges by small differences between large values there, and rounding
    those costs more than rounding all the rest.
    """
    layers = weighted_nodes(graph)
    depthwise = [index for index, node in enumerate(layers) if attribute(node, "group", 1) > 1]
    if len(depthwise) < 2 or depthwise[0] != 1 or depthwise[1] > _MOST_FIRST_BLOCK_LAYERS:
        return []
    first_layers = layers[: depthwise[1]]
    pooled = {node.output[0] for node in graph.node if node.op_type == "GlobalAveragePool" or is_spatial_mean(node)}
    if not any(node.input[0] in pooled for node in first_layers):
        return []
    return [node.name for node in first_layers]


def transformer_nodes(graph: onnx.GraphProto) -> list[str]:
    """The nodes of a transformer, but for its linear layers.

    A few channels of its residual stream reach a hundred times as far as the rest, and its layer norms keep any scale
    from evening that out.
    """
    nodes = {node.name: node for node in graph.node}
    stored = {tensor.name for tensor in graph.initializer}
    found = []
    for layer, members in layers_of(graph).items():
        is_product = nodes[layer].op_type == "MatMul"
        if is_product and nodes[layer].input[1] in stored:
            found += members[1:]
        elif is_product or any(nodes[name].op_type == "LayerNormalization" for name in members):
            found += members
    return found


def _producers(graph: onnx.GraphProto) -> dict[str, str]:
    """Map each value's name to the node that computes it."""
    return {output: node.name for node in graph.node for output in node.output}


def _sources(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """Map each node to those that feed it. A Shape node passes on no values, and so ends a path."""
    producers = _producers(graph)
    return {
        node.name: [producers[name] for name in node.input if name in producers]
        for node in graph.node
        if node.op_type != "Shape"
    }
