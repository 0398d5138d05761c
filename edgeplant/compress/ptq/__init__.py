"""Preparing a float ONNX model for post-training quantization, which an engine's own quantizer then carries out."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np
import onnx

from edgeplant.compress.presets import Calibration
from edgeplant.compress.ptq.equalisation import equalise
from edgeplant.compress.ptq.graph import Graph
from edgeplant.compress.ptq.rounding import round_weights
from edgeplant.compress.ptq.smoothing import smooth
from edgeplant.compress.ptq.swishes import SwishKernel

_ROUNDING_INPUTS = 64  # means and covariances settle far sooner than extremes do


def prepare(
    model: onnx.ModelProto,
    calibration: Calibration,
    inputs: Sequence[np.ndarray],
    *,
    in_float: Collection[str],
    swish_kernel: SwishKernel,
    weight_levels: float,
    correct_bias: bool,
) -> onnx.ModelProto:
    """Return a float model that gives nearly the same outputs, and loses less when it is quantized.

    The quantizer will leave the nodes `in_float` alone, and give weights `weight_levels` steps either side of zero.
    """
    graph = Graph(model)
    if calibration.equalise:
        even_out(graph, inputs, swish_kernel, in_float)
    by_error = calibration.rounding == "error"
    if by_error or correct_bias:
        round_weights(
            graph,
            inputs[:_ROUNDING_INPUTS],
            in_float,
            levels=weight_levels,
            per_channel=calibration.per_channel,
            by_error=by_error,
            correct_bias=correct_bias,
        )
    return graph.to_model()


def even_out(graph: Graph, inputs: Sequence[np.ndarray], swish_kernel: SwishKernel, in_float: Collection[str]) -> None:
    """Even out the channels that convolutions and linear layers read. The graph's outputs stay as they are."""
    equalise(graph, inputs, swish_kernel, in_float)
    smooth(graph, inputs, in_float)
