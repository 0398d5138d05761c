"""One ONNX file from a torch network, checked against it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from edgeplant.runtime.decode import Outputs
from edgeplant.runtime.engines import open_engine
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.machine import default_threads
from edgeplant.training.network import Network

OPSET = 17  # the newest that JetPack 5's TensorRT reads
TOLERANCE = 1e-3  # of an output's largest value, or of 1 if that is more
ROWS_CHECKED = 90  # percent; among boxes that score alike, the last bit decides which ones stay


def export_onnx(network: Network, path: Path, inputs: Sequence[np.ndarray]) -> float:
    """Export for one input at a time, and return how far the outputs on `inputs` are from torch's, like TOLERANCE."""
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
                dynamic_axes={name: {0: "rows"} for name in network.output_names if network.outputs_are_rows},
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        raise EdgeplantError(f"torch cannot export this model to ONNX: {str(error)[:300]} Choose another.") from error
    engine = open_engine("onnxruntime", path, default_threads())
    apart = _rows_apart if network.outputs_are_rows else _apart
    pairs = zip(map(engine.run, inputs), network.infer(inputs, at_once=1), strict=True)
    if not (difference := float(np.max([apart(*pair) for pair in pairs]))) <= TOLERANCE:
        raise EdgeplantError(f"The ONNX model's outputs differ from torch's by {difference:.2%}. Choose another model.")
    return difference


def measure(network: Network, pixels: np.ndarray) -> dict[str, int]:
    """The `parameters` that inference uses, and its `flops` on one input: two for each multiply-add of a layer."""
    exported = network.for_export().requires_grad_(False)
    # The counter does not know the CPU's fused attention, so attention takes the plain path.
    with FlopCounterMode(display=False) as counter, torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        exported(torch.from_numpy(pixels[None].copy()))
    return {"parameters": sum(weight.numel() for weight in exported.parameters()), "flops": counter.get_total_flops()}


def _apart(ours: Outputs, torchs: Outputs) -> float:
    return float(np.max([np.abs(a - b).max() / max(1.0, np.abs(b).max()) for a, b in zip(ours, torchs, strict=True)]))


def _rows_apart(ours: Outputs, torchs: Outputs) -> float:
    """How far each row is from the nearest one on the other side."""
    scales = [max(1.0, np.abs(output).max()) for output in torchs]
    first, second = (
        np.hstack([output.reshape(len(output), -1) / scale for output, scale in zip(outputs, scales, strict=True)])
        for outputs in (ours, torchs)
    )
    distances = np.array([np.abs(second - row).max(axis=1) for row in first])
    return float(np.percentile([*distances.min(axis=0), *distances.min(axis=1)], ROWS_CHECKED))
