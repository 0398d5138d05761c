"""ONNX Runtime's files: the ONNX itself, or a Q/DQ graph from its static quantizer."""

from __future__ import annotations

import contextlib
import io
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

from edgeplant.compress.converters.graphs import after_last_weights, by_layer
from edgeplant.compress.presets import Calibration
from edgeplant.compress.source import ExportSource, onnx_file_of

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


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, name: str, inputs: Sequence[np.ndarray]) -> None:
        self._name, self._inputs = name, inputs
        self.set_range(0, len(inputs))

    def __len__(self) -> int:
        return -(-len(self._inputs) // _CHUNK) * _CHUNK  # the quantizer insists on whole chunks

    def set_range(self, start_index: int, end_index: int) -> None:
        self._next: Iterator[np.ndarray] = iter(self._inputs[start_index:end_index])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return None if (pixels := next(self._next, None)) is None else {self._name: pixels[None]}


def convert(source: ExportSource | Path, target: Path, precision: str = "fp32") -> None:
    shutil.copyfile(onnx_file_of(source), target)


def quantize(
    source: ExportSource | Path,
    target: Path,
    calibration: Calibration,
    inputs: Sequence[np.ndarray],
    floats: Sequence[str] = (),
) -> None:
    unsigned = quantization.QuantType.QUInt8  # with signed activations, x86 stays as slow as FP32
    extras = {"OpTypesToExcludeOutputQuantization": ["Gemm"]}  # logits in 256 steps would tie
    write_qdq(onnx_file_of(source), target, calibration, inputs, _QUANTIZED, unsigned, extras, floats)


def write_qdq(
    source: Path,
    target: Path,
    calibration: Calibration,
    inputs: Sequence[np.ndarray],
    operators: Sequence[str],
    activations: quantization.QuantType,
    extras: Mapping[str, object],
    floats: Sequence[str] = (),
) -> None:
    model = onnx.load(source)
    inline_shared_weights(model.graph)
    add_pre_process_metadata(model)  # torch has already folded batch norm and constants, which is that step's job
    layers = layers_of(model.graph)
    in_float = [node for layer in floats for node in layers[layer]]
    percentile = calibration.method == "percentile"
    with contextlib.redirect_stdout(io.StringIO()):  # the percentile calibrator prints as it goes
        quantization.quantize_static(
            model,
            target,
            _Reader(model.graph.input[0].name, inputs),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=list(operators),
            nodes_to_exclude=[*_normalisation_nodes(model.graph), *_decoding_nodes(model.graph), *in_float],
            per_channel=calibration.per_channel,
            reduce_range=calibration.reduce_range,
            activation_type=activations,
            weight_type=quantization.QuantType.QInt8,
            calibrate_method=quantization.CalibrationMethod["Percentile" if percentile else "MinMax"],
            extra_options={
                "ActivationSymmetric": calibration.symmetric,
                "CalibMovingAverage": calibration.method == "average",
                "CalibStridedMinMax": _CHUNK if percentile else None,
                "CalibPercentile": 99.99,
                **extras,
            },
        )


def layer_precisions(model_file: Path) -> list[str]:
    graph = onnx.load(model_file).graph
    nodes, halved = graph.node, any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in graph.initializer)
    dequantized = {node.output[0] for node in nodes if node.op_type == "DequantizeLinear"}
    return [
        "int8" if dequantized.issuperset(node.input[:2]) else "fp16" if halved else "fp32"
        for node in nodes
        if node.op_type in WEIGHTED
    ]


def layers_of(graph: onnx.GraphProto) -> dict[str, list[str]]:
    return by_layer(_sources(graph), {node.name for node in graph.node if node.op_type in WEIGHTED})


def _sources(graph: onnx.GraphProto) -> dict[str, list[str]]:
    maker = {output: node.name for node in graph.node for output in node.output}
    return {n.name: [maker[i] for i in n.input if i in maker] for n in graph.node if n.op_type != "Shape"}


def _normalisation_nodes(graph: onnx.GraphProto) -> list[str]:
    """The nodes before the first weights. Quantized, they would round each pixel twice and run slower."""
    first = next(index for index, node in enumerate(graph.node) if node.op_type in WEIGHTED)
    return [node.name for node in graph.node[:first]]


def _decoding_nodes(graph: onnx.GraphProto) -> list[str]:
    """What makes scores and boxes, its convolutions included, since the engine has none from INT8 to float."""
    maker = {output: node.name for node in graph.node for output in node.output}
    kinds = {node.name: node.op_type for node in graph.node if node.op_type in WEIGHTED}
    ends = [maker[output.name] for output in graph.output]
    ends += [maker[node.input[1]] for node in graph.node if node.op_type == "RoiAlign"]
    between, last_layers = after_last_weights(_sources(graph), kinds, ends)
    return [*between, *(name for name in last_layers if kinds[name] == "Conv")]


def inline_shared_weights(graph: onnx.GraphProto) -> None:
    """torch stores equal tensors once, behind Identity nodes, where the quantizer takes them for activations."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "Identity" and node.input[0] in stored]:
        graph.initializer.add().CopyFrom(stored[node.input[0]])
        graph.initializer[-1].name = node.output[0]
        graph.node.remove(node)
