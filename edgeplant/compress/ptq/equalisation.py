"""Cross-layer equalisation: scaling channels until each fills its tensor's range, and undoing that in the next layer.

An engine gives a whole tensor 256 steps. In a depthwise network one channel can reach 50 times as far as the next,
which is left with five. The idea is Nagel and others' (2019). Here the scales come from measured activations, weighed
against the next layer's weights as in SmoothQuant (Xiao and others, 2023), since weights have a scale for each channel.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from edgeplant.compress.ptq import swishes
from edgeplant.compress.ptq.excitations import find_excitations, scale_gate
from edgeplant.compress.ptq.graph import Graph
from edgeplant.compress.ptq.groups import RELU6_LIMIT, Group, find_groups
from edgeplant.compress.ptq.statistics import ChannelRanges, channel_ranges
from edgeplant.compress.ptq.swishes import Swish, SwishKernel

_STRENGTH = 0.7  # 1 evens out the activations alone, and 0 the next layer's weights alone
_MOST_SCALE = 128  # between two channels; one that is all but silent in calibration may not be so in the field
_LEAST_WEIGHT_SHARE = 0.02
_HEADROOM = 1.25  # kept below a ReLU6's limit, for photos that reach further than any in calibration
_KEEP_RANK = ("Relu", "LeakyRelu", "Clip", "Add", "Mul", "HardSwish")


def equalise(graph: Graph, inputs: Sequence[np.ndarray], swish_kernel: SwishKernel, in_float: Collection[str]) -> None:
    """Even out the channels between convolutions.

    Which nodes this adds depends on the graph alone, so a search may take one timing for any weights.
    """
    ranges = channel_ranges(graph, dict.fromkeys(_rounded_feature_maps(graph), 1), inputs)
    gated: list[Swish] = []
    if swish_kernel != "fixed":
        for excitation in list(find_excitations(graph)):
            scale_gate(graph, excitation)
        gated = _let_scales_pass_swishes(graph, swish_kernel, in_float)
    for swish in gated:
        measured = ranges[swish.input]
        ranges[swish.input] = ChannelRanges(np.maximum(measured.low, -swish.limit), measured.high)

    scales_of = {}
    for group in find_groups(graph):
        if group.tensors.isdisjoint(ranges):  # it comes from no convolution, as within a transformer's block
            continue
        scales = _scales(graph, group, ranges)
        group.scale(graph, scales)
        scales_of.update(dict.fromkeys(group.tensors, scales))
    for swish in gated:
        low = ranges[swish.input].low * scales_of.get(swish.input, 1)
        swishes.clip_input(graph, swish, float(low.min()))


def balancing_scales(reach: np.ndarray, weight_shares: np.ndarray | None) -> np.ndarray:
    """A factor for each channel, under which the widest channel is as wide as before."""
    widest = reach.max()
    if not 0 < widest < np.inf:
        return np.ones_like(reach)
    reach = reach.clip(min=widest / _MOST_SCALE)
    scales = 1 / reach
    if weight_shares is not None:
        scales = scales**_STRENGTH * weight_shares.clip(min=_LEAST_WEIGHT_SHARE) ** (1 - _STRENGTH)
    return scales * widest / (scales * reach).max()


def _scales(graph: Graph, group: Group, ranges: Mapping[str, ChannelRanges]) -> np.ndarray:
    reach = np.max([ranges[tensor].reach for tensor in group.tensors if tensor in ranges], axis=0)
    scales = balancing_scales(reach, group.weight_shares(graph))
    if group.has_relu6:  # which goes on clipping at 6, so a channel may only grow, and no further than that
        most = RELU6_LIMIT / (_HEADROOM * reach.clip(min=1e-6))
        return np.minimum(scales, most).clip(min=1)
    return scales


def _let_scales_pass_swishes(graph: Graph, swish_kernel: SwishKernel, in_float: Collection[str]) -> list[Swish]:
    """Open the swishes beside depthwise layers, where channels are uneven. Returns those that got a separate gate."""
    gated = []
    for swish in list(swishes.find_swishes(graph)):
        rounds_input = swish_kernel == "separate" and swish.node.name not in in_float
        if rounds_input and (swish.beside_depthwise or swish.is_hard):
            swishes.separate_gate(graph, swish)
            gated.append(swish)
        elif swish.beside_depthwise or swish.is_hard:
            swishes.scale_output(graph, swish)
    return gated


def _rounded_feature_maps(graph: Graph) -> list[str]:
    """The outputs of convolutions and of the elementwise nodes after them, but for those that a ReLU takes at once."""
    maps = []
    for node in graph.nodes:
        weight = graph.own_weight(node) if node.op_type == "Conv" else None
        follows_a_map = node.op_type in _KEEP_RANK and any(tensor in maps for tensor in node.input)
        if follows_a_map or (weight is not None and weight.ndim == 4):
            maps.append(node.output[0])
    readers = {tensor: graph.only_consumer(tensor) for tensor in maps}
    return [tensor for tensor, reader in readers.items() if reader is None or reader.op_type not in ("Relu", "Clip")]
