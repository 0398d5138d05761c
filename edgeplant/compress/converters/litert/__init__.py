"""LiteRT's file, translated node by node from the ONNX graph.

Starting from ONNX gives its INT8 the preparation in `ptq`, without which a mobile network's answers fall apart, and
lets it take `--mixed` and other tools' models. LiteRT's own converter starts from torch, and can do none of that.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from edgeplant.compress import ptq
from edgeplant.compress.converters import onnx_layers, onnxruntime_kernels
from edgeplant.compress.converters.litert import arithmetic, flatbuffer, layers, shaping
from edgeplant.compress.converters.litert.quantization import Int8Plan, plan_int8, weight_levels
from edgeplant.compress.converters.litert.static_graph import StaticGraph
from edgeplant.compress.converters.litert.translation import Translation
from edgeplant.compress.presets import Calibration
from edgeplant.compress.ptq.swishes import GATE
from edgeplant.compress.source import ExportSource

FILES = ("model.tflite",)
_TRANSLATORS = {**layers.TRANSLATORS, **arithmetic.TRANSLATORS, **shaping.TRANSLATORS}


def convert(source: ExportSource, target: Path, precision: str) -> None:
    graph = _translatable(onnx_layers.load_unshared(source.onnx_file))
    target.write_bytes(_translated(graph, int8=None))


def quantize(
    source: ExportSource,
    target: Path,
    calibration: Calibration,
    inputs: Sequence[np.ndarray],
    floats: Sequence[str],
) -> None:
    model = onnx_layers.load_unshared(source.onnx_file)
    _translatable(model)  # to refuse it before the long part
    if calibration.equalise:
        floats = [*floats, *onnx_layers.gated_first_block(model.graph)]

    def in_float(graph: onnx.GraphProto) -> set[str]:
        names = {*onnx_layers.decoding_nodes(graph), *onnx_layers.nodes_of_layers(graph, floats)}
        if calibration.equalise:
            names.update(onnxruntime_kernels.nodes_to_leave_in_float(graph))
        return names

    model = ptq.prepare(
        model,
        calibration,
        inputs,
        in_float=in_float(model.graph),
        swish_kernel="separate",
        weight_levels=weight_levels(calibration),
        correct_bias=calibration.bias_correction != "none",
    )
    graph = _translatable(model)
    target.write_bytes(_translated(graph, plan_int8(graph, calibration, inputs, in_float(model.graph))))


def layer_precisions(model_file: Path) -> list[str]:
    return [precision for name, precision in flatbuffer.weighted_layers(model_file.read_bytes()) if GATE not in name]


def _translatable(model: onnx.ModelProto) -> StaticGraph:
    graph = StaticGraph(model)
    if unknown := sorted({node.op_type for node in graph.nodes} - _TRANSLATORS.keys()):
        raise ValueError(f"edgeplant cannot write the ONNX operator {', '.join(unknown)} for LiteRT")
    return graph


def _translated(graph: StaticGraph, int8: Int8Plan | None) -> bytes:
    translation = Translation(graph, int8)
    for node in translation.remaining_nodes():
        _TRANSLATORS[node.op_type](translation, node)
    return translation.to_bytes()
