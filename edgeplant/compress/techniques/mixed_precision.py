"""Mixed precision: finding the layers that suffer most from INT8, and how few of them must stay in float."""

from __future__ import annotations

import copy
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from edgeplant.compress import ptq
from edgeplant.compress.converters.onnx_layers import (
    WEIGHTED,
    gated_first_block,
    layers_of,
    load_unshared,
    nodes_of_layers,
)
from edgeplant.compress.presets import Calibration, resolve_calibration
from edgeplant.compress.ptq.graph import Graph
from edgeplant.compress.ptq.statistics import Range, tensor_ranges
from edgeplant.compress.techniques.base import FailedExport
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.machine import default_threads
from edgeplant.runtime.progress import track

log = logging.getLogger("edgeplant")
_MOST_RANKING_INPUTS = 64  # that the activations' ranges are taken from
_PROBE_INPUTS = 16  # that a layer's error is measured on
_ALL_BUT_CHANNELS = (0, 2, 3)  # the axes of an NCHW tensor
_LOG_ERRORS_ONLY = 3
# The operators whose outputs an engine rounds to INT8.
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
    """Rank the ONNX file's layers with weights by how far rounding each alone moves the outputs; the worst first.

    A layer takes in its input, and what follows it up to the next layer. NNCF gives a depthwise layer's input a range
    for each channel, which an average clips far more than a range over all of them.
    """
    model = load_unshared(source)
    in_float: list[str] = []
    if calibration.equalise:  # which mends many layers, so that others become the worst
        in_float = gated_first_block(model.graph)
        graph = Graph(model)
        ptq.even_out(graph, inputs, "separate", nodes_of_layers(model.graph, in_float))
        model = graph.to_model()
    nodes = {node.name: node for node in model.graph.node}
    activations = {layer: each for layer, each in _rounded_activations(model.graph).items() if layer not in in_float}
    ranges = _ranges(model, set().union(*activations.values()), inputs, calibration.method)
    depthwise_inputs = {}
    if ENGINES[calibration.engine].int8.depthwise_by_channel:
        depthwise_inputs = _depthwise_inputs(model.graph)
    channel_ranges = _ranges(model, set(depthwise_inputs.values()), inputs, calibration.method, _ALL_BUT_CHANNELS)
    probes = inputs[:_PROBE_INPUTS]
    exact_outputs = _outputs(model, probes)
    errors = {}
    for layer, tensors in track(activations.items(), "Ranking layers", len(activations)):
        layer_ranges = {name: ranges[name] for name in tensors if name in ranges}
        depthwise_input = depthwise_inputs.get(layer)
        if depthwise_input in channel_ranges:
            layer_ranges[depthwise_input] = channel_ranges[depthwise_input]
        rounded = _with_rounding(model, nodes[layer], layer_ranges, calibration)
        errors[layer] = sum(map(_relative_error, exact_outputs, _outputs(rounded, probes)))
    return sorted(errors, key=lambda layer: -errors[layer])


def fewest(passes: Callable[[int], bool], most: int) -> int | None:
    """Find the least count from 1 to `most` that passes, by doubling and then bisecting; None if `most` fails too."""
    failed = 0
    count = 1
    while not passes(count):
        if count == most:
            return None
        failed = count
        count = min(2 * count, most)
    while count - failed > 1:
        middle = (failed + count) // 2
        if passes(middle):
            count = middle
        else:
            failed = middle
    return count


def _rounded_activations(graph: onnx.GraphProto) -> dict[str, set[str]]:
    """Return, for each layer, the tensors that are rounded when it runs in INT8."""
    nodes = {node.name: node for node in graph.node}
    fused = {node.input[0] for node in nodes.values() if node.op_type in ("Relu", "Clip")}  # and so never rounded
    activations = {}
    for layer, members in layers_of(graph).items():
        outputs = {nodes[name].output[0] for name in members if nodes[name].op_type in _ROUNDED}
        activations[layer] = {nodes[layer].input[0], *outputs} - fused
    return activations


def _depthwise_inputs(graph: onnx.GraphProto) -> dict[str, str]:
    """Return the input tensor of each depthwise convolution, by the layer's name."""
    filters = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 4 and tensor.dims[1] == 1}
    return {node.name: node.input[0] for node in graph.node if node.op_type == "Conv" and node.input[1] in filters}


def _session(model: onnx.ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = default_threads()
    options.log_severity_level = _LOG_ERRORS_ONLY
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL  # or it would quantize more itself
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _outputs(model: onnx.ModelProto, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    session = _session(model)
    return [output for pixels in inputs for output in session.run(None, {model.graph.input[0].name: pixels[None]})]


def _relative_error(exact: np.ndarray, rounded: np.ndarray) -> float:
    """Return the squared error as a share of the exact output's energy, over the rows that both have."""
    rows = min(len(exact), len(rounded))
    exact = exact[:rows].astype(float)
    rounded = rounded[:rows].astype(float)
    return float(np.square(exact - rounded).sum() / (np.square(exact).sum() + 1e-12))


def _ranges(
    model: onnx.ModelProto,
    names: set[str],
    inputs: Sequence[np.ndarray],
    method: str,
    axes: tuple[int, ...] | None = None,
) -> dict[str, Range]:
    """Return the range of each named tensor that lies within the model and can be rounded."""
    computed = {output for node in model.graph.node for output in node.output}
    inner = computed - {output.name for output in model.graph.output}
    ranges = tensor_ranges(model, sorted(names & inner), inputs, method, axes)
    return {name: (low, high) for name, (low, high) in ranges.items() if 0 < np.max(high - low) < math.inf}


def _with_rounding(
    model: onnx.ModelProto, layer: onnx.NodeProto, ranges: dict[str, Range], calibration: Calibration
) -> onnx.ModelProto:
    """Return a copy of the model in which the layer's weights, and the tensors in `ranges`, are rounded as in INT8."""
    rounded = copy.deepcopy(model)
    graph = rounded.graph
    if layer.op_type in WEIGHTED:
        for tensor in graph.initializer:
            if tensor.name == layer.input[1]:
                weight = _rounded_weight(numpy_helper.to_array(tensor), layer.op_type, calibration)
                tensor.CopyFrom(numpy_helper.from_array(weight, tensor.name))
    for index, node in reversed(list(enumerate(graph.node))):  # backwards, so that insertions move no index to come
        for position, name in enumerate(node.output):
            if name in ranges:
                _round_output(graph, index, position, ranges[name], calibration.symmetric)
    return rounded


def _rounded_weight(weight: np.ndarray, op_type: str, calibration: Calibration) -> np.ndarray:
    axes = list(range(weight.ndim))
    if calibration.per_channel:
        channel_axis = 1 if op_type in ("MatMul", "ConvTranspose") else 0
        axes = [axis for axis in axes if axis != channel_axis]
    levels = 63 if calibration.reduce_range else 127
    step = np.abs(weight).max(axis=tuple(axes), keepdims=True).clip(1e-12) / levels
    return ((weight / step).round() * step).astype(np.float32)


def _round_output(graph: onnx.GraphProto, index: int, position: int, ends: Range, symmetric: bool) -> None:
    """Pass the output at `position` of the node at `index` through QuantizeLinear and DequantizeLinear."""
    low, high = ends
    if symmetric and low.min() < 0:
        high = np.maximum(-low, high)
        low = -high
    scale = np.maximum(high - low, 1e-12) / 255
    name = graph.node[index].output[position]
    graph.node[index].output[position] = f"{name}:exact"
    parameters: dict[str, np.ndarray] = {
        f"{name}:scale": np.array(scale, np.float32),
        f"{name}:zero": np.array(np.round(-low / scale), np.uint8),
    }
    graph.initializer.extend(numpy_helper.from_array(value, key) for key, value in parameters.items())
    graph.node.insert(index + 1, helper.make_node("QuantizeLinear", [f"{name}:exact", *parameters], [f"{name}:int"]))
    graph.node.insert(index + 2, helper.make_node("DequantizeLinear", [f"{name}:int", *parameters], [name]))
