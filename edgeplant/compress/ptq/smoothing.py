"""SmoothQuant (Xiao and others, 2023): evening out the channels that a transformer's linear layers read."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from edgeplant.compress.ptq.equalisation import balancing_scales
from edgeplant.compress.ptq.graph import Graph
from edgeplant.compress.ptq.statistics import channel_ranges


def smooth(graph: Graph, inputs: Sequence[np.ndarray], in_float: Collection[str]) -> None:
    """Scale the input of each matrix product with weights, within its layer norm if it follows one."""
    layers = []
    for node in graph.nodes:
        if node.op_type != "MatMul" or node.name in in_float:
            continue
        weight = graph.own_weight(node)
        if weight is not None and weight.ndim == 2 and graph.only_consumer(node.input[0]) is not None:
            layers.append(node)
    ranges = channel_ranges(graph, {layer.input[0]: -1 for layer in layers}, inputs)
    for layer in layers:
        tensor, weight_name = layer.input
        sizes = np.abs(graph.constants[weight_name])  # (inputs, outputs)
        relative = sizes / sizes.max(axis=0).clip(min=1e-12)
        scales = balancing_scales(ranges[tensor].reach, np.sqrt(np.square(relative).mean(axis=1)))
        graph.constants[weight_name] = graph.constants[weight_name] / scales[:, None]
        producer = graph.producers[tensor]
        if producer.op_type == "LayerNormalization" and graph.own_weight(producer) is not None:
            for name in filter(None, producer.input[1:]):
                graph.constants[name] = graph.constants[name] * scales
        else:
            graph.append_to(tensor, "Mul", [graph.add_constant(f"{tensor}/scale", scales)])
