"""OpenVINO's files, with INT8 by NNCF."""

from __future__ import annotations

import contextlib
import io
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import openvino as ov

from edgeplant.compress import ptq
from edgeplant.compress.converters import onnx_layers
from edgeplant.compress.converters.graphs import after_last_weights, by_layer
from edgeplant.compress.presets import Calibration
from edgeplant.compress.source import ExportSource

FILES = ("model.xml", "model.bin")
_WEIGHTED = ("Convolution", "ConvolutionBackpropData", "GroupConvolution", "MatMul")
_RANGE_ESTIMATORS = {"minmax": "MINMAX", "average": "MEAN_MINMAX", "percentile": "MEAN_QUANTILE"}
_WEIGHT_TRANSFORMS = ("Convert", "Subtract", "Multiply", "Reshape", "Transpose", "VariadicSplit")
_WEIGHT_LEVELS = 127  # either side of zero
_REDUCED_WEIGHT_LEVELS = 63.5
_PRECISION_OF_TYPE = {"i8": "int8", "u8": "int8", "f16": "fp16", "bf16": "bf16"}


def convert(source: ExportSource, target: Path, precision: str) -> None:
    model = ov.convert_model(source.onnx_file)
    if precision == "bf16":
        _store_in_bf16(model)
    ov.save_model(model, target, compress_to_fp16=precision == "fp16")


def quantize(
    source: ExportSource,
    target: Path,
    calibration: Calibration,
    inputs: Sequence[np.ndarray],
    floats: Sequence[str],
) -> None:
    logging.getLogger("torch.utils.cpp_extension").setLevel(logging.ERROR)  # NNCF imports it, and it asks for CUDA
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings():  # NNCF logs and draws bars on stdout
        warnings.simplefilter("ignore")
        import nncf
        from nncf.quantization import advanced_parameters as advanced
        from nncf.quantization.range_estimator import RangeEstimatorParametersSet

        logging.getLogger("nncf").setLevel(logging.ERROR)
        original = onnx_layers.load_unshared(source.onnx_file)
        if calibration.equalise:
            floats = [*floats, *onnx_layers.gated_first_block(original.graph)]
        prepared = _prepared(original, calibration, inputs, floats)
        model = ov.convert_model(io.BytesIO(prepared.SerializeToString()))
        is_transformer = calibration.equalise and bool(onnx_layers.transformer_nodes(prepared.graph))
        quantized = nncf.quantize(
            model,
            nncf.Dataset(inputs, lambda pixels: pixels[None].copy()),
            preset=nncf.QuantizationPreset.PERFORMANCE if calibration.symmetric else nncf.QuantizationPreset.MIXED,
            target_device=nncf.TargetDevice.CPU,
            ignored_scope=nncf.IgnoredScope(names=_float_nodes(model, prepared.graph, floats), validate=False),
            subset_size=len(inputs),
            model_type=nncf.ModelType.TRANSFORMER if is_transformer else None,
            fast_bias_correction=calibration.bias_correction != "full",
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                overflow_fix=advanced.OverflowFix.ENABLE if calibration.reduce_range else advanced.OverflowFix.DISABLE,
                disable_bias_correction=not _nncf_corrects_bias(calibration),
                smooth_quant_alphas=advanced.AdvancedSmoothQuantParameters(convolution=-1, matmul=-1),  # done already
                weights_quantization_params=advanced.QuantizationParameters(per_channel=calibration.per_channel),
                activations_range_estimator_params=getattr(
                    RangeEstimatorParametersSet, _RANGE_ESTIMATORS[calibration.method]
                ),
            ),
        )
    ov.save_model(quantized, target, compress_to_fp16=False)


def layer_precisions(model_file: Path) -> list[str]:
    model = ov.Core().read_model(model_file.read_bytes(), model_file.with_suffix(".bin").read_bytes())
    layers = [node for node in model.get_ordered_ops() if node.get_type_name() in _WEIGHTED]
    return [_stored_precision(_stored_weights(layer)) for layer in layers]


def _prepared(
    model: onnx.ModelProto, calibration: Calibration, inputs: Sequence[np.ndarray], floats: Sequence[str]
) -> onnx.ModelProto:
    return ptq.prepare(
        model,
        calibration,
        inputs,
        in_float=set(onnx_layers.nodes_of_layers(model.graph, floats)),
        swish_kernel="fused",
        weight_levels=_REDUCED_WEIGHT_LEVELS if calibration.reduce_range else _WEIGHT_LEVELS,
        correct_bias=calibration.bias_correction != "none" and calibration.rounding == "error",
    )


def _nncf_corrects_bias(calibration: Calibration) -> bool:
    """NNCF cannot see what was lost by weights that come to it rounded, so for those the fast correction is ours."""
    if calibration.bias_correction == "fast":
        return calibration.rounding == "nearest"
    return calibration.bias_correction == "full"


def _float_nodes(model: ov.Model, onnx_graph: onnx.GraphProto, floats: Sequence[str]) -> list[str]:
    """The nodes to leave in float: those that decode the outputs, and those of the ONNX file's layers `floats`."""
    nodes = {node.get_friendly_name(): node for node in model.get_ordered_ops()}
    sources = {
        name: [value.get_node().get_friendly_name() for value in node.input_values()]
        for name, node in nodes.items()
        if node.get_type_name() != "ShapeOf"
    }
    weighted = {name for name, node in nodes.items() if node.get_type_name() in _WEIGHTED}
    ends = [result.get_friendly_name() for result in model.get_results()]
    ends += [sources[name][1] for name, node in nodes.items() if node.get_type_name() == "ROIAlign"]
    in_float, _ = after_last_weights(sources, weighted, ends)
    # A layer keeps its ONNX name or its output's, with an ending where the bias has been split off.
    onnx_names = set()
    for onnx_node in onnx_graph.node:
        if onnx_node.name in floats:
            onnx_names.update([onnx_node.name, *onnx_node.output])
    for layer, layer_nodes in by_layer(sources, weighted).items():
        if layer.removesuffix("/WithoutBiases") in onnx_names:
            in_float.update(layer_nodes)
    return sorted(in_float)


def _store_in_bf16(model: ov.Model) -> None:
    """Round the layers' weights as the CPU would on loading them, which halves the file."""
    for layer in model.get_ordered_ops():
        if layer.get_type_name() not in _WEIGHTED:
            continue
        weights = _stored_weights(layer)
        if weights.get_type_name() == "Constant" and weights.get_output_element_type(0) == ov.Type.f32:
            rounded = ov.opset13.constant(weights.get_data(), ov.Type.bf16)
            weights.output(0).replace(ov.opset13.convert(rounded, ov.Type.f32).output(0))


def _stored_weights(layer: ov.Node) -> ov.Node:
    """Follow a layer's second input back through its scaling and reshaping."""
    weights = layer.input_value(1).get_node()
    while weights.get_type_name() in _WEIGHT_TRANSFORMS:
        weights = weights.input_value(0).get_node()
    return weights


def _stored_precision(weights: ov.Node) -> str:
    if weights.get_type_name() == "FakeQuantize":
        return "int8"
    return _PRECISION_OF_TYPE.get(weights.get_output_element_type(0).get_type_name(), "fp32")
