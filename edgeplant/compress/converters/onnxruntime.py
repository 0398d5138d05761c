"""ONNX Runtime's files: the ONNX itself, or a Q/DQ graph from its static quantizer."""

from __future__ import annotations

import contextlib
import io
import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from edgeplant.compress import ptq
from edgeplant.compress.converters import onnx_layers, onnxruntime_kernels
from edgeplant.compress.presets import Calibration
from edgeplant.compress.ptq.swishes import SwishKernel
from edgeplant.compress.source import ExportSource

FILES = ("model.onnx",)
# The layers with weights, and what lies between them in a CNN. Softmax and norms lose too much in 8 bits.
_QUANTIZED = (
    *onnx_layers.WEIGHTED,
    "Add",
    "Mul",
    "Relu",
    "Clip",
    "Sigmoid",
    "Concat",
    "MaxPool",
    "AveragePool",
    "Resize",
    "Split",
)
_CHUNK = 4  # the percentile calibrator holds every activation of this many photos at once
_PERCENTILE = 99.99
_WEIGHT_LEVELS = 127  # either side of zero
_REDUCED_WEIGHT_LEVELS = 64


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, name: str, inputs: Sequence[np.ndarray]) -> None:
        self._name = name
        self._inputs = inputs
        self.set_range(0, len(inputs))

    def __len__(self) -> int:
        return math.ceil(len(self._inputs) / _CHUNK) * _CHUNK  # the quantizer insists on whole chunks

    def set_range(self, start_index: int, end_index: int) -> None:
        self._remaining: Iterator[np.ndarray] = iter(self._inputs[start_index:end_index])

    def get_next(self) -> dict[str, np.ndarray] | None:
        pixels = next(self._remaining, None)
        if pixels is None:
            return None
        return {self._name: pixels[None]}


def convert(source: ExportSource, target: Path, precision: str) -> None:
    shutil.copyfile(source.onnx_file, target)


def quantize(
    source: ExportSource,
    target: Path,
    calibration: Calibration,
    inputs: Sequence[np.ndarray],
    floats: Sequence[str],
) -> None:
    model = onnx_layers.load_unshared(source.onnx_file)
    operators = list(_QUANTIZED)
    float_outputs = ["Gemm"]  # logits in 256 steps would tie
    if calibration.equalise:
        onnxruntime_kernels.pool_in_integers(model.graph)
        operators.append("GlobalAveragePool")
        float_outputs.append("MatMul")
    write_qdq(
        model,
        target,
        calibration,
        inputs,
        floats,
        operators=operators,
        float_nodes=onnxruntime_kernels.nodes_to_leave_in_float if calibration.equalise else None,
        swish_kernel="separate",
        activation_type=quantization.QuantType.QUInt8,  # with signed activations, x86 stays as slow as FP32
        extra_options={"OpTypesToExcludeOutputQuantization": float_outputs},
    )
    if calibration.equalise:
        quantized = onnx.load(target)
        onnxruntime_kernels.keep_biases_apart(quantized.graph)
        onnx.save(quantized, target)


def write_qdq(
    model: onnx.ModelProto,
    target: Path,
    calibration: Calibration,
    inputs: Sequence[np.ndarray],
    floats: Sequence[str],
    *,
    operators: Sequence[str],
    float_nodes: Callable[[onnx.GraphProto], list[str]] | None,
    swish_kernel: SwishKernel,
    activation_type: quantization.QuantType,
    extra_options: Mapping[str, object],
) -> None:
    """Write a graph with Q/DQ nodes around the `operators`, where they are not to stay in float.

    That goes for the layers `floats`, the single nodes that `float_nodes` finds, and both ends of the model.
    """
    if calibration.equalise:
        floats = [*floats, *onnx_layers.gated_first_block(model.graph)]

    def in_float(graph: onnx.GraphProto) -> list[str]:
        return [
            *onnx_layers.normalisation_nodes(graph),
            *onnx_layers.decoding_nodes(graph),
            *onnx_layers.nodes_of_layers(graph, floats),
            *(node.name for node in onnx_layers.weighted_nodes(graph) if node.op_type not in operators),
            *(float_nodes(graph) if float_nodes else ()),
        ]

    model = ptq.prepare(
        model,
        calibration,
        inputs,
        in_float=set(in_float(model.graph)),
        swish_kernel=swish_kernel,
        weight_levels=_REDUCED_WEIGHT_LEVELS if calibration.reduce_range else _WEIGHT_LEVELS,
        correct_bias=calibration.bias_correction != "none",
    )
    add_pre_process_metadata(model)  # torch has already folded batch norm and constants, which is that step's job
    percentile = calibration.method == "percentile"
    with contextlib.redirect_stdout(io.StringIO()):  # the percentile calibrator prints as it goes
        quantization.quantize_static(
            model,
            target,
            _CalibrationReader(model.graph.input[0].name, inputs),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=list(operators),
            nodes_to_exclude=in_float(model.graph),
            per_channel=calibration.per_channel,
            reduce_range=calibration.reduce_range,
            activation_type=activation_type,
            weight_type=quantization.QuantType.QInt8,
            calibrate_method=quantization.CalibrationMethod["Percentile" if percentile else "MinMax"],
            extra_options={
                "ActivationSymmetric": calibration.symmetric,
                "CalibMovingAverage": calibration.method == "average",
                "CalibStridedMinMax": _CHUNK if percentile else None,
                "CalibPercentile": _PERCENTILE,
                **extra_options,
            },
        )


def layer_precisions(model_file: Path) -> list[str]:
    graph = onnx.load(model_file).graph
    has_fp16 = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer)
    float_precision = "fp16" if has_fp16 else "fp32"
    dequantized = {node.output[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    layers = onnx_layers.weighted_nodes(graph)
    return ["int8" if dequantized.issuperset(layer.input[:2]) else float_precision for layer in layers]
