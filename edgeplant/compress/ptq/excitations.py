"""Squeeze-and-excitation blocks, whose gates can shut some channels almost fully and so make them uneven again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from edgeplant.compress.ptq.graph import Graph, Node, is_spatial_mean

EXCITATION_SCALE = "/excitation_scale"  # ends the name of the node that scales a gate


@dataclass(frozen=True)
class Excitation:
    """The end of a block: a convolution, the gate that it feeds, and that gate's product with the feature map."""

    convolution: Node
    gate: Node
    product: Node


def find_excitations(graph: Graph) -> Iterator[Excitation]:
    for product in graph.nodes:
        if product.op_type != "Mul" or not graph.is_made_by(product.input[1], "Sigmoid", "HardSigmoid"):
            continue
        gate = graph.producers[product.input[1]]
        readers = graph.consumers[product.input[0]]
        is_pooled = any(reader.op_type == "GlobalAveragePool" or is_spatial_mean(reader) for reader in readers)
        if is_pooled and graph.is_made_by(gate.input[0], "Conv") and graph.only_consumer(gate.output[0]):
            convolution = graph.producers[gate.input[0]]
            if graph.own_weight(convolution) is not None:
                yield Excitation(convolution, gate, product)


def scale_gate(graph: Graph, excitation: Excitation) -> None:
    """Multiply the gate by ones, so that the channels before and after it can have scales of their own."""
    channels = len(graph.constants[excitation.convolution.input[1]])
    tensor = excitation.gate.output[0]
    ones = graph.add_constant(f"{tensor}/scale", np.ones((1, channels, 1, 1)))
    graph.append_to(tensor, "Mul", [ones]).name = excitation.gate.name + EXCITATION_SCALE
