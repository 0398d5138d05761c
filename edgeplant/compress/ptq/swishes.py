"""Lets a channel's scale pass a SiLU or hard swish, which unlike a ReLU changes its shape with its input's scale."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgeplant.compress.ptq.graph import Graph, Node, attribute, make_node

# How an engine runs a swish in INT8: as separate nodes with a rounded input, fused into the convolution before it with
# whatever scales it, or fused only as long as nothing is added.
SwishKernel = Literal["separate", "fused", "fixed"]
GATE = "/swish_gate"  # ends the name of a convolution that only scales a gate's input, and is no layer of the network
_HARD_SWISH_LIMIT = 3.0
_SILU_LIMIT = 6.5  # beyond it, a sigmoid in 8 bits is 0 or 1


@dataclass(frozen=True)
class Swish:
    """The product of a convolution's output and a gate that is computed from it."""

    node: Node  # the HardSwish, or a SiLU's Mul
    sigmoid: Node | None  # a SiLU's
    input: str
    output: str
    channels: int
    beside_depthwise: bool  # a depthwise convolution makes its input, or reads its output

    @property
    def is_hard(self) -> bool:
        return self.sigmoid is None

    @property
    def limit(self) -> float:
        """Below minus this, the output is zero."""
        return _HARD_SWISH_LIMIT if self.is_hard else _SILU_LIMIT


def find_swishes(graph: Graph) -> Iterator[Swish]:
    for layer in graph.nodes:
        weight = graph.own_weight(layer) if layer.op_type == "Conv" else None
        tensor = layer.output[0]
        if weight is None or weight.ndim != 4 or tensor in graph.pinned:
            continue
        readers = graph.consumers[tensor]
        op_types = [reader.op_type for reader in readers]
        if op_types == ["HardSwish"]:
            node, sigmoid = readers[0], None
        elif op_types == ["Sigmoid", "Mul"] and graph.only_consumer(readers[0].output[0]) is readers[1]:
            node, sigmoid = readers[1], readers[0]
        else:
            continue
        neighbours = [layer, *graph.consumers[node.output[0]]]
        beside_depthwise = any(attribute(each, "group", 1) > 1 for each in neighbours)
        yield Swish(node, sigmoid, tensor, node.output[0], len(weight), beside_depthwise)


def scale_output(graph: Graph, swish: Swish) -> None:
    """Multiply the output by ones, into which a scale can go. It is free where the engine fuses all of this."""
    ones = graph.add_constant(f"{swish.output}/scale", np.ones((1, swish.channels, 1, 1)))
    graph.append_to(swish.output, "Mul", [ones])


def separate_gate(graph: Graph, swish: Swish) -> None:
    """Feed the gate through a 1x1 depthwise convolution, which can undo a scale of the input.

    For a hard swish that convolution, once clipped, is the whole gate. So it needs no step in float, as it otherwise
    does in an engine that has no INT8 kernel for it.
    """
    name = swish.node.name + GATE
    if swish.sigmoid is None:
        slope, offset, low, high = 1 / 6, 0.5, 0.0, 1.0
    else:
        slope, offset, low, high = 1.0, 0.0, -_SILU_LIMIT, _SILU_LIMIT
    weight = graph.add_constant(f"{name}/weight", np.full((swish.channels, 1, 1, 1), slope))
    bias = graph.add_constant(f"{name}/bias", np.full(swish.channels, offset))
    convolution = make_node("Conv", [swish.input, weight, bias], name, group=swish.channels, kernel_shape=[1, 1])
    limits = [graph.add_constant(f"{name}/low", low), graph.add_constant(f"{name}/high", high)]
    clip = make_node("Clip", [name, *limits], f"{name}/clipped")
    if swish.sigmoid is None:
        product = make_node("Mul", [swish.input, clip.output[0]], swish.output, name=swish.node.name)
        graph.replace(swish.node, [convolution, clip, product])
    else:
        swish.sigmoid.input[0] = clip.output[0]
        graph.replace(swish.sigmoid, [convolution, clip, swish.sigmoid])


def clip_input(graph: Graph, swish: Swish, low: float) -> None:
    """Spend none of the input's 256 steps below `low`, where the output is zero anyway."""
    graph.append_to(swish.input, "Clip", [graph.add_constant(f"{swish.input}/low", low)])
