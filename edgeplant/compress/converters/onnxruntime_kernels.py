"""Fitting a graph to the integer kernels that ONNX Runtime has, and to the places where its float ones do better."""

from __future__ import annotations

import onnx

from edgeplant.compress.converters.onnx_layers import layers_of, transformer_nodes, weighted_nodes
from edgeplant.compress.ptq.excitations import EXCITATION_SCALE
from edgeplant.compress.ptq.graph import attribute, is_spatial_mean


def pool_in_integers(graph: onnx.GraphProto) -> None:
    """Write each mean over a feature map as GlobalAveragePool. For ReduceMean, the map would be turned to float."""
    for node in graph.node:
        if is_spatial_mean(node):
            node.op_type = "GlobalAveragePool"
            del node.attribute[:]


def keep_biases_apart(graph: onnx.GraphProto) -> None:
    """Store the bias after each matrix product as a row.

    The engine fuses a product and a flat bias into a Gemm, and runs that in float, at a third of FP32's speed.
    """
    products = {node.output[0] for node in graph.node if node.op_type == "MatMul"}
    added = {name for node in graph.node if node.op_type == "Add" and products & {*node.input} for name in node.input}
    for tensor in graph.initializer:
        if tensor.name in added and len(tensor.dims) == 1:
            tensor.dims.insert(0, 1)
    del graph.value_info[:]  # which may hold their old shapes


def nodes_to_leave_in_float(graph: onnx.GraphProto) -> list[str]:
    return [*transformer_nodes(graph), *_excitation_nodes(graph), *_mobile_stem_nodes(graph)]


def _mobile_stem_nodes(graph: onnx.GraphProto) -> list[str]:
    """The first layer of a depthwise network. It is the most sensitive, and with three inputs no slower in float."""
    if all(attribute(node, "group", 1) == 1 for node in weighted_nodes(graph)):
        return []
    return next(iter(layers_of(graph).values()))


def _excitation_nodes(graph: onnx.GraphProto) -> list[str]:
    """The gates of squeeze-and-excitation blocks, with their scales. They work on one number for each channel."""
    producers = {output: node.name for node in graph.node for output in node.output}
    scales = [node for node in graph.node if node.name.endswith(EXCITATION_SCALE)]
    return [name for node in scales for name in (node.name, producers[node.input[0]])]
