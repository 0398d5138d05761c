"""One ONNX file from a torch network, checked against it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from edgeplant.compress.onnx_network import OnnxNetwork
from edgeplant.runtime.decode import Outputs
from edgeplant.runtime.engines import open_engine
from edgeplant.runtime.engines.table import ONNX_ENGINE
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.machine import default_threads
from edgeplant.training.network import Network

OPSET = 17  # the newest that JetPack 5's TensorRT reads
TOLERANCE = 1e-3  # of an output's largest value, or of 1 if that is more
ROWS_CHECKED = 90  # percent; among boxes that score alike, the last bit decides which ones stay
_MOST_CAUSE_CHARACTERS = 300


def export_onnx(network: Network, path: Path, inputs: Sequence[np.ndarray]) -> float | None:
    """Export for one input at a time, and return how far the outputs on `inputs` are from torch's, like TOLERANCE.

    A network that came as ONNX is written as it is, and has no such difference.
    """
    if isinstance(network, OnnxNetwork):
        network.save(path)
        return None
    dynamic_axes = {}
    if network.outputs_are_rows:
        dynamic_axes = {name: {0: "rows"} for name in network.output_names}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # tracing warns of every shape that it fixes; the check below decides
            # The tracing exporter takes a tenth of the time of the newer one, and keeps the weights in the file.
            torch.onnx.export(
                network.for_export(),
                (torch.from_numpy(inputs[0][None].copy()),),
                path,
                input_names=["pixels"],
                output_names=list(network.output_names),
                dynamic_axes=dynamic_axes,
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        cause = str(error)[:_MOST_CAUSE_CHARACTERS]
        raise EdgeplantError(f"torch cannot export this model to ONNX: {cause} Choose another.") from error
    engine = open_engine(ONNX_ENGINE, path, default_threads())
    compare = _row_difference if network.outputs_are_rows else _largest_difference
    pairs = zip(map(engine.run, inputs), network.infer(inputs, at_once=1), strict=True)
    difference = float(np.max([compare(actual, expected) for actual, expected in pairs]))
    if not difference <= TOLERANCE:  # so that NaN fails too
        raise EdgeplantError(f"The ONNX model's outputs differ from torch's by {difference:.2%}. Choose another model.")
    return difference


def measure(network: Network, pixels: np.ndarray) -> dict[str, int]:
    """Count the `parameters` that inference uses, and its `flops` on one input: two for each multiply-add."""
    if isinstance(network, OnnxNetwork):
        return network.measure()
    exported = network.for_export().requires_grad_(False)
    # The counter does not know the CPU's fused attention, so attention takes the plain path.
    with FlopCounterMode(display=False) as counter, torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        exported(torch.from_numpy(pixels[None].copy()))
    return {"parameters": sum(weight.numel() for weight in exported.parameters()), "flops": counter.get_total_flops()}


def _scale(output: np.ndarray) -> float:
    return max(1.0, np.abs(output).max())


def _largest_difference(actual: Outputs, expected: Outputs) -> float:
    pairs = zip(actual, expected, strict=True)
    return float(np.max([np.abs(output - reference).max() / _scale(reference) for output, reference in pairs]))


def _row_difference(actual: Outputs, expected: Outputs) -> float:
    """The distance within which ROWS_CHECKED percent of the rows have a match on the other side."""
    scales = [_scale(output) for output in expected]
    expected_rows = _joined_rows(expected, scales)
    distances = np.array([np.abs(expected_rows - row).max(axis=1) for row in _joined_rows(actual, scales)])
    return float(np.percentile([*distances.min(axis=0), *distances.min(axis=1)], ROWS_CHECKED))


def _joined_rows(outputs: Outputs, scales: Sequence[float]) -> np.ndarray:
    """Put the scaled outputs side by side, as (rows, values)."""
    return np.hstack([output.reshape(len(output), -1) / scale for output, scale in zip(outputs, scales, strict=True)])
