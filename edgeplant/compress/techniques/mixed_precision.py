"""Which layers suffer most from INT8, and how few of them must stay in float."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from edgeplant.compress.converters.onnxruntime import WEIGHTED, inline_shared_weights, layers_of
from edgeplant.compress.presets import Calibration, resolve_calibration
from edgeplant.compress.techniques.base import FailedExport
from edgeplant.runtime.machine import default_threads
from edgeplant.runtime.progress import track

log = logging.getLogger("edgeplant")
_MOST_RANKING_INPUTS = 64
Range = tuple[np.ndarray, np.ndarray]  # the low and high end: of a tensor, or of each channel
PROBES = 16  # inputs
_ROUNDED = ("Conv", "Add", "Mul", "HardSwish", "Relu", "Clip", "Concat", "GlobalAveragePool")


def fewest_float_layers(failed: FailedExport) -> list[str]:
    """Return the fewest of the most sensitive layers that pass the gate in float, or else those with the least drop."""
    calibration = resolve_calibration(failed.settings)
    assert calibration is not None
    inputs = failed.calibration_inputs(min(_MOST_RANKING_INPUTS, calibration.samples))
    ranked = ranked_layers(failed.onnx_file, calibration, inputs)
    excess_by_count = {0: failed.excess_points}

    def passes(count: int) -> bool:
        log.info("Trying with %d of %d layers in float.", count, len(ranked))
        excess_by_count[count] = failed.excess_with(ranked[:count])
        return excess_by_count[count] <= 0

    # With more than half in float, it would be INT8 in name only.
    count = fewest(passes, most=max(1, len(ranked) // 2))
    if count is None:
        count = min(excess_by_count, key=lambda tried: excess_by_count[tried])
    return ranked[:count]


def ranked_layers(source: Path, calibration: Calibration, inputs: Sequence[np.ndarray]) -> list[str]:
    """The ONNX file's layers with weights, by the harm that rounding each alone does to the outputs; the worst first.

    A layer takes in its input, and what follows it up to the next layer. NNCF gives a depthwise layer's input a range
    for each channel, which an average clips far more than a range over all of them.
    """
    model = onnx.load(source)
    inline_shared_weights(model.graph)
    nodes = {node.name: node for node in model.graph.node}
    clipped = {node.input[0] for node in nodes.values() if node.op_type in ("Relu", "Clip")}  # which engines fuse
    tensors = {
        layer: {nodes[layer].input[0], *(nodes[n].output[0] for n in own if nodes[n].op_type in _ROUNDED)} - clipped
        for layer, own in layers_of(model.graph).items()
    }
    ranges = _ranges(model, set().union(*tensors.values()), inputs, calibration.method)
    depthwise = _depthwise_inputs(model.graph) if calibration.engine == "openvino" else {}
    by_channel = _ranges(model, set(depthwise.values()), inputs, calibration.method, across=(0, 2, 3))
    exact, harm = _outputs(model, inputs[:PROBES]), {}
    for layer, own in track(tensors.items(), "Ranking layers", len(tensors)):
        reach = {name: ranges[name] for name in own & ranges.keys()}
        reach |= {name: ends for name, ends in by_channel.items() if name == depthwise.get(layer)}
        rounded = _with_rounding(model, nodes[layer], reach, calibration)
        harm[layer] = sum(map(_error, exact, _outputs(rounded, inputs[:PROBES])))
    return sorted(harm, key=lambda layer: -harm[layer])


def fewest(passes: Callable[[int], bool], most: int) -> int | None:
    """The least count from 1 to `most` that passes, by doubling and then halving; None if `most` fails too."""
    failed, count = 0, 1
    while not passes(count := min(count, most)):
        if count == most:
            return None
        failed, count = count, 2 * count
    while count - failed > 1:
        middle = (failed + count) // 2
        failed, count = (failed, middle) if passes(middle) else (middle, count)
    return count


def _depthwise_inputs(graph: onnx.GraphProto) -> dict[str, str]:
    filters = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 4 and tensor.dims[1] == 1}
    return {node.name: node.input[0] for node in graph.node if node.op_type == "Conv" and node.input[1] in filters}


def _session(model: onnx.ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = default_threads(), 3
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL  # or it would quantize more itself
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _outputs(model: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    session = _session(model)
    return [output for pixels in inputs for output in session.run(None, {model.graph.input[0].name: pixels[None]})]


def _error(exact: np.ndarray, rounded: np.ndarray) -> float:
    """Relative and squared, over the rows that both have."""
    exact, rounded = (each[: min(len(exact), len(rounded))].astype(float) for each in (exact, rounded))
    return float(np.square(exact - rounded).sum() / (np.square(exact).sum() + 1e-12))


def _ranges(
    model: onnx.ModelProto,
    names: set[str],
    inputs: Sequence[np.ndarray],
    method: str,
    across: tuple[int, ...] | None = None,
) -> dict[str, Range]:
    """Of those tensors that are float, as this method of calibration finds them."""
    (shown := onnx.ModelProto()).CopyFrom(model)
    wanted = sorted(
        names & {output for node in model.graph.node for output in node.output} - {o.name for o in model.graph.output}
    )
    if not wanted:
        return {}
    shown.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
    session, seen = _session(shown), dict[str, list[np.ndarray]]()
    for pixels in inputs:
        for name, values in zip(wanted, session.run(wanted, {model.graph.input[0].name: pixels[None]}), strict=True):
            if values.dtype == np.float32 and values.size:
                ends: Any = values.min(across), values.max(across)
                if method == "percentile":
                    ends = np.percentile(values, (0.01, 99.99), across)
                seen.setdefault(name, []).append(np.array(ends, float))
    ranges = {
        name: (np.min(ends, (0, 1)), np.max(ends, (0, 1))) if method == "minmax" else np.mean(ends, axis=0)
        for name, ends in seen.items()
    }
    return {
        name: (np.minimum(low, 0), np.maximum(high, 0))
        for name, (low, high) in ranges.items()
        if 0 < np.max(high - low) < math.inf
    }


def _with_rounding(
    model: onnx.ModelProto, layer: onnx.NodeProto, ranges: dict[str, Range], calibration: Calibration
) -> onnx.ModelProto:
    (changed := onnx.ModelProto()).CopyFrom(model)
    graph = changed.graph
    for tensor in (each for each in graph.initializer if each.name == layer.input[1] and layer.op_type in WEIGHTED):
        weight, channel = numpy_helper.to_array(tensor), int(layer.op_type in ("MatMul", "ConvTranspose"))
        across = tuple(axis for axis in range(weight.ndim) if axis != channel or not calibration.per_channel)
        step = np.abs(weight).max(axis=across, keepdims=True).clip(1e-12) / (63 if calibration.reduce_range else 127)
        tensor.CopyFrom(numpy_helper.from_array(((weight / step).round() * step).astype(np.float32), tensor.name))
    for index, node in reversed(list(enumerate(graph.node))):
        for place, name in ((place, name) for place, name in enumerate(node.output) if name in ranges):
            low, high = ranges[name]
            if calibration.symmetric and low.min() < 0:
                low, high = -np.maximum(-low, high), np.maximum(-low, high)
            scale, node.output[place] = np.maximum(high - low, 1e-12) / 255, f"{name}:exact"
            numbers: dict[str, np.ndarray] = {
                f"{name}:scale": np.array(scale, np.float32),
                f"{name}:zero": np.array(np.round(-low / scale), np.uint8),
            }
            graph.initializer.extend(numpy_helper.from_array(value, key) for key, value in numbers.items())
            graph.node.insert(index + 1, helper.make_node("DequantizeLinear", [f"{name}:int", *numbers], [name]))
            graph.node.insert(
                index + 1, helper.make_node("QuantizeLinear", [f"{name}:exact", *numbers], [f"{name}:int"])
            )
    return changed
