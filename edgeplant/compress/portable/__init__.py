"""The portable model: one ONNX graph from a photo of any size to its final answer, for an app to ship."""

from __future__ import annotations

import json
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper, version_converter

from edgeplant import __version__
from edgeplant.compress.converters.onnx_layers import WEIGHTED
from edgeplant.compress.portable.decoding import DECODERS, NetworkRun
from edgeplant.compress.portable.expressions import Builder, Value
from edgeplant.compress.portable.preprocessing import model_input
from edgeplant.compress.ptq.graph import make_node, standard_opset
from edgeplant.compress.ptq.statistics import run_each
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.products import LABELS, Product, Products

FORMAT_VERSION = 1
INPUT = "photo"  # (1, height, width, 3) uint8 RGB
_LEAST_OPSET = 17
_ANTIALIAS_OPSET = 18
_LEAST_IR_VERSION = 8


def check_portable(produces: Products, preprocess: Preprocess) -> None:
    """Refuse a model whose whole way from photo to answer cannot be one graph."""
    if Product.VOTES in produces:
        reason = "a vote, which runs a second model on each lesion. Export its finder and its classifier on their own"
    elif Product.INSTANCE_MASKS in produces:
        reason = "masks of instances. Train with --task detect for boxes, or --task segment for pixels"
    elif preprocess.tile_wh:
        reason = "a model that cuts photos into tiles. Train one without --tile"
    elif preprocess.retinex or preprocess.clahe:
        reason = "model.retinex or model.clahe. Train without them; model.grey_world works"
    elif preprocess.crops and not produces <= LABELS:
        reason = "a model that outlines things in a crop of the photo. Use --resize letterbox or stretch"
    else:
        return
    raise EdgeplantError(f"--portable is not for {reason}, or leave --portable out.")


def portable_model(
    network: onnx.ModelProto, classes: Sequence[str], preprocess: Preprocess, postprocess: Postprocess
) -> onnx.ModelProto:
    """Put a network that takes pixels between its preprocessing and its decoding."""
    least_opset = _ANTIALIAS_OPSET if preprocess.pillow_filter else _LEAST_OPSET
    if standard_opset(network).version < least_opset:
        network = version_converter.convert_version(network, least_opset)
    network = compose.add_prefix(network, "network/")
    _keep_float_layers(network.graph)
    width, height = preprocess.size_wh
    (on_blank,) = run_each(network, [np.zeros((height, width, 3), np.uint8)])

    builder = Builder(standard_opset(network).version)
    photo = Value(builder, INPUT, np.dtype(np.uint8))
    pixels, placement = model_input(photo.op("Squeeze", builder.vector(0)), preprocess)
    builder.name(pixels.with_axes(0), network.graph.input[0].name)
    builder.nodes.extend(network.graph.node)
    raw = [Value(builder, each.name, blank.dtype) for each, blank in zip(network.graph.output, on_blank, strict=True)]
    run = NetworkRun(pixels, preprocess.size_wh, placement, raw, [blank.shape for blank in on_blank])
    outputs = []
    for name, (value, shape) in DECODERS[postprocess.kind](run, postprocess).items():
        builder.name(value, name)
        outputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape))

    graph = helper.make_graph(
        nodes=builder.nodes,
        name="edgeplant",
        inputs=[helper.make_tensor_value_info(INPUT, onnx.TensorProto.UINT8, (1, "height", "width", 3))],
        outputs=outputs,
        initializer=[*builder.constants, *network.graph.initializer],
    )
    model = helper.make_model(
        graph,
        ir_version=max(network.ir_version, _LEAST_IR_VERSION),
        opset_imports=network.opset_import,
        producer_name="edgeplant",
        producer_version=__version__,
    )
    helper.set_model_props(model, _metadata(classes, postprocess))
    return model


def _metadata(classes: Sequence[str], postprocess: Postprocess) -> dict[str, str]:
    """Every value is JSON."""
    values: dict[str, object] = {"format_version": FORMAT_VERSION, "classes": classes}
    if postprocess.thresholds:
        values["thresholds"] = postprocess.thresholds
    if postprocess.severity is not None:
        values.update(grades=postprocess.severity.grades, severity_over=postprocess.severity.over)
    return {key: json.dumps(value) for key, value in values.items()}


def _keep_float_layers(graph: onnx.GraphProto) -> None:
    """Put a node that changes no value before each float layer that reads INT8.

    ONNX Runtime would otherwise quantize the layer, unless an app turned that off as our runtime does.
    """
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type in WEIGHTED and node.input[0] in dequantized and node.input[1] not in dequantized:
            lowest = numpy_helper.from_array(np.array(np.finfo(np.float32).min), f"{node.name}/lowest")
            graph.initializer.append(lowest)
            guard = make_node("Max", [node.input[0], lowest.name], f"{node.name}/in_float")
            node.input[0] = guard.output[0]
            graph.node.insert(index, guard)
