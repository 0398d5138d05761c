"""The numbers of an INT8 model: the steps of each activation, and each layer's weights and bias as integers."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgeplant.compress.converters.litert.flatbuffer import Steps
from edgeplant.compress.converters.litert.static_graph import StaticGraph
from edgeplant.compress.presets import Calibration
from edgeplant.compress.ptq.statistics import tensor_ranges

_LEAST_RANGE = 0.01  # the kernels refuse a layer whose output has far finer steps than its input
_MOST_BIAS = 2**30  # which leaves room in 32 bits for the products
_LEAST_WEIGHT_SCALE = 1e-9


@dataclass(frozen=True)
class Int8Plan:
    """What calibration found, and which nodes stay in float."""

    calibration: Calibration
    steps: Mapping[str, Steps]  # of each tensor, if it comes to be rounded
    float_nodes: Collection[str]

    def round_weights(
        self, weights: np.ndarray, least_scales: np.ndarray | float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the int8 of weights whose first axis is the output's channel, and the scale of each channel."""
        rows = weights.reshape(len(weights), -1)
        scales = np.maximum(np.abs(rows).max(axis=1) / weight_levels(self.calibration), least_scales)
        scales = scales.clip(min=_LEAST_WEIGHT_SCALE).astype(np.float32)
        if not self.calibration.per_channel:
            scales[:] = scales.max()
        return np.round(rows / scales[:, None]).astype(np.int8).reshape(weights.shape), scales


def weight_levels(calibration: Calibration) -> int:
    """A weight's steps either side of zero."""
    return 63 if calibration.reduce_range else 127


def least_weight_scales(bias: np.ndarray, input_steps: Steps) -> np.ndarray:
    """A bias is counted in the input's step times the weights', and must not overflow where those are all but zero."""
    return np.abs(bias) / (input_steps.scale * _MOST_BIAS)


def plan_int8(
    graph: StaticGraph, calibration: Calibration, inputs: Sequence[np.ndarray], float_nodes: Collection[str]
) -> Int8Plan:
    names = [name for node in graph.nodes for name in node.output]
    ranges = tensor_ranges(graph.model, names, inputs, calibration.method)
    steps = {name: steps_over(float(low), float(high), calibration.symmetric) for name, (low, high) in ranges.items()}
    # The parts of a concatenation must have its steps. A part that is made in them is rounded only once.
    for node in reversed(graph.nodes):
        if node.op_type == "Concat" and node.name not in float_nodes:
            steps.update({name: steps[node.output[0]] for name in node.input if graph.only_consumer(name)})
    return Int8Plan(calibration, steps, float_nodes)


def steps_over(low: float, high: float, symmetric: bool) -> Steps:
    """The 256 steps that span a range which holds zero."""
    high = max(high, low + _LEAST_RANGE)
    if symmetric and low < 0:
        return Steps(max(-low, high) / 127, zero_point=0)
    scale = (high - low) / 255
    return Steps(scale, zero_point=round(-low / scale) - 128)
