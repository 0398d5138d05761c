"""TensorRT's file: ONNX, from which the device builds its plan. Precision is in the graph, as version 11 requires."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization

from edgeplant.compress.converters import onnxruntime as onnxruntime_converter
from edgeplant.compress.converters import tensorrt_fusions
from edgeplant.compress.converters.onnx_layers import load_unshared
from edgeplant.compress.presets import Calibration
from edgeplant.compress.ptq.graph import standard_opset
from edgeplant.compress.source import ExportSource
from edgeplant.runtime.engines.table import TENSORRT_FP16_GRAPH

FILES = onnxruntime_converter.FILES
layer_precisions = onnxruntime_converter.layer_precisions
# With more, YOLO11 fails to build. TensorRT carries INT8 through pooling and the like by itself.
_QUANTIZED = ("Conv", "Add")
_FP16_QDQ_OPSET = 19  # the first in which Q/DQ nodes take FP16


def convert(source: ExportSource, target: Path, precision: str) -> None:
    model = onnx.load(source.onnx_file)
    onnx.save(_in_fp16(model) if precision == "fp16" else model, target)


def quantize(
    source: ExportSource,
    target: Path,
    calibration: Calibration,
    inputs: Sequence[np.ndarray],
    floats: Sequence[str],
) -> None:
    """Write signed, symmetric INT8, with float biases and weights, and Q/DQ nodes where they let layers fuse.

    The graph is written twice. Version 11 runs what is not quantized in FP16 only if the graph says so, and version 8
    cannot read Q/DQ nodes in FP16.
    """
    onnxruntime_converter.write_qdq(
        load_unshared(source.onnx_file),
        target,
        calibration,
        inputs,
        floats,
        operators=_QUANTIZED,
        float_nodes=tensorrt_fusions.nodes_to_leave_in_float,
        swish_kernel="fixed",
        activation_type=quantization.QuantType.QInt8,
        extra_options={
            "WeightSymmetric": True,
            "QuantizeBias": False,
            "AddQDQPairToWeight": True,
            "DedicatedQDQPair": True,
            "OpTypesToExcludeOutputQuantization": list(_QUANTIZED),
        },
    )
    model = onnx.load(target)
    tensorrt_fusions.fuse_residual_additions(model.graph)
    tensorrt_fusions.share_concat_scales(model.graph)
    onnx.save(model, target)
    if standard_opset(model).version < _FP16_QDQ_OPSET:
        model = onnx.version_converter.convert_version(model, _FP16_QDQ_OPSET)
    onnx.save(_in_fp16(model), target.with_name(TENSORRT_FP16_GRAPH))


def _in_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Turn every float into FP16, but for the model's inputs and outputs."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of each weight too small for FP16
        halved = OnnxModel(convert_float_to_float16(model, keep_io_types=True))
    halved.topological_sort()  # its casts come last, and TensorRT 8 reads nodes in order
    return halved.model
