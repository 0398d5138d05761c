"""ONNX Runtime's files: the ONNX itself, or a Q/DQ graph from its static quantizer."""

from __future__ import annotations

import contextlib
import io
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from edgeplant.compress.converters.graphs import after_last_weights, by_layer
from edgeplant.compress.presets import Calibration
from edgeplant.compress.source import ExportSource

FILES = ("model.onnx",)
WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
# Those, and what lies between them in a CNN. Softmax and the norms of a transformer lose too much in 8 bits.
_QUANTIZED = (
    *WEIGHTED,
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
    write_qdq(
        source.onnx_file,
        target,
        calibration,
        inputs,
        floats,
        operators=_QUANTIZED,
        activation_type=quantization.QuantType.QUInt8,  # with signed activations, x86 stays as slow as FP32
        extra_options={"OpTypesToExcludeOutputQuantization": ["Gemm"]},  # logits in 256 steps would tie
    )


def write_qdq(
    onnx_file: Path,
    target: Path,
    calibration: Calibration,
    inputs: Sequence[np.ndarray],
    floats: Sequence[str],
    *,
    operators: Sequence[str],
    float_nodes: Sequence[str] = (),
    activation_type: quantization.QuantType,
    extra_options: Mapping[str, object],
) -> None:
    """Write a graph with Q/DQ nodes around the `operators`, where they are not to stay in float.

    That goes for the layers `floats`, the single `float_nodes` and both ends of the model.
    """
    model = onnx.load(onnx_file)
    inline_shared_weights(model.graph)
    add_pre_process_metadata(model)  # torch has already folded batch norm and constants, which is that step's job
    layers = layers_of(model.graph)
    in_float = [*float_nodes, *(node for layer in floats for node in layers[layer])]
    percentile = calibration.method == "percentile"
    with contextlib.redirect_stdout(io.StringIO()):  # the percentile calibrator prints as it goes
        quantization.quantize_static(
            model,
            target,
            _CalibrationReader(model.graph.input[0].name, inputs),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=list(operators),
            nodes_to_exclude=[*_normalisation_nodes(model.graph), *_decoding_nodes(model.graph), *in_float],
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
    layers = [node for node in graph.node if node.op_type in WEIGHTED]
    return ["int8" if dequantized.issuperset(layer.input[:2]) else float_precision for layer in layers]


def layers_of(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """Map each node with weights to the nodes of its layer."""
    return by_layer(_sources(graph), {node.name for node in graph.node if node.op_type in WEIGHTED})


def _producers(graph: onnx.GraphProto) -> dict[str, str]:
    """Map each value's name to the node that computes it."""
    return {output: node.name for node in graph.node for output in node.output}


def _sources(graph: onnx.GraphProto) -> dict[str, list[str]]:
    """Map each node to those that feed it. A Shape node passes on no values, and so ends a path."""
    producers = _producers(graph)
    return {
        node.name: [producers[name] for name in node.input if name in producers]
        for node in graph.node
        if node.op_type != "Shape"
    }


def _normalisation_nodes(graph: onnx.GraphProto) -> list[str]:
    """The nodes before the first weights. Quantized, they would round each pixel twice and run slower."""
    first = next(index for index, node in enumerate(graph.node) if node.op_type in WEIGHTED)
    return [node.name for node in graph.node[:first]]


def _decoding_nodes(graph: onnx.GraphProto) -> list[str]:
    """The nodes that make scores and boxes, with their convolutions, since the engine has none from INT8 to float."""
    producers = _producers(graph)
    kinds = {node.name: node.op_type for node in graph.node if node.op_type in WEIGHTED}
    ends = [producers[output.name] for output in graph.output]
    ends += [producers[node.input[1]] for node in graph.node if node.op_type == "RoiAlign"]
    between, last_layers = after_last_weights(_sources(graph), kinds, ends)
    return [*between, *(name for name in last_layers if kinds[name] == "Conv")]


def inline_shared_weights(graph: onnx.GraphProto) -> None:
    """Give each layer its own copy of a weight that it shares.

    torch stores equal tensors once, behind Identity nodes, where the quantizer takes them for activations.
    """
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "Identity" and node.input[0] in stored]:
        graph.initializer.add().CopyFrom(stored[node.input[0]])
        graph.initializer[-1].name = node.output[0]
        graph.node.remove(node)
