"""Running a float graph on the calibration inputs, to see its inner tensors."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from edgeplant.compress.ptq.graph import Graph, make_node
from edgeplant.runtime.machine import default_threads

Range = tuple[np.ndarray, np.ndarray]  # the low and high end: of a tensor, or of each channel
_PERCENTILES = (0.01, 99.99)
_LOG_ERRORS_ONLY = 3
_AXES_AS_INPUT_OPSET = 18  # which other tools' files may have


@dataclass(frozen=True)
class ChannelRanges:
    """The least and the largest value of each channel, both (channels,). A range always holds zero."""

    low: np.ndarray
    high: np.ndarray

    @property
    def reach(self) -> np.ndarray:
        return np.maximum(-self.low, self.high)


def run_each(model: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Yield the model's outputs for each input, which lacks its batch axis."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = default_threads()
    options.log_severity_level = _LOG_ERRORS_ONLY
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL  # or it would quantize more itself
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    for pixels in inputs:
        yield session.run(None, {model.graph.input[0].name: pixels[None]})


def channel_ranges(
    graph: Graph, channel_axes: Mapping[str, int], inputs: Sequence[np.ndarray]
) -> dict[str, ChannelRanges]:
    """Measure each tensor that `channel_axes` names. Its channels are on axis 1 of four, or on the last axis, -1."""
    if not channel_axes:
        return {}
    nodes = []
    for tensor, axis in channel_axes.items():
        if axis == 1:
            source, axes = tensor, [2, 3]
        else:
            source, axes = f"{tensor}/rows", [0]
            nodes.append(make_node("Flatten", [tensor], source, axis=-1))
        operands = [source]
        attributes: dict[str, Any] = {"keepdims": axis != 1}
        if graph.opset >= _AXES_AS_INPUT_OPSET:
            operands.append(f"{tensor}/axes")
            nodes.append(make_node("Constant", [], operands[-1], value_ints=axes))
        else:
            attributes["axes"] = axes
        nodes.append(make_node("ReduceMin", operands, f"{tensor}/low", **attributes))
        nodes.append(make_node("ReduceMax", operands, f"{tensor}/high", **attributes))
    outputs = [f"{tensor}/{end}" for tensor in channel_axes for end in ("low", "high")]
    lows = dict.fromkeys(channel_axes, np.zeros(1, np.float32))
    highs = dict(lows)
    for ends in run_each(graph.to_model(nodes, outputs), inputs):
        for tensor, low, high in zip(channel_axes, ends[0::2], ends[1::2], strict=True):
            lows[tensor] = np.minimum(lows[tensor], low.min(axis=0, initial=0))
            highs[tensor] = np.maximum(highs[tensor], high.max(axis=0, initial=0))
    return {tensor: ChannelRanges(lows[tensor], highs[tensor]) for tensor in channel_axes}


def tensor_ranges(
    model: onnx.ModelProto,
    names: Sequence[str],
    inputs: Sequence[np.ndarray],
    method: str,
    axes: tuple[int, ...] | None = None,
) -> dict[str, Range]:
    """Return the range over `axes` of each named tensor that is float, as this method of calibration finds it."""
    if not names:
        return {}
    exposed = copy.deepcopy(model)
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    ends_by_input: dict[str, list[np.ndarray]] = defaultdict(list)
    for tensors in run_each(exposed, inputs):
        for name, values in zip(names, tensors, strict=True):
            if values.dtype == np.float32 and values.size > 0:
                ends_by_input[name].append(_ends(values, method, axes))
    ranges = {}
    for name, ends in ends_by_input.items():
        if method == "minmax":
            low, high = np.min(ends, axis=(0, 1)), np.max(ends, axis=(0, 1))
        else:
            low, high = np.mean(ends, axis=0)
        ranges[name] = (np.minimum(low, 0), np.maximum(high, 0))
    return ranges


def _ends(values: np.ndarray, method: str, axes: tuple[int, ...] | None) -> np.ndarray:
    """Return the low and the high end of one input's values."""
    if method == "percentile":
        return np.array(np.percentile(values, _PERCENTILES, axes), float)
    return np.array([values.min(axes), values.max(axes)], float)
