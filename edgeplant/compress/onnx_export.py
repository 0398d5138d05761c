"""One ONNX file from a torch network, checked against it."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from edgeplant.runtime.engines import open_engine
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.machine import default_threads

OPSET = 17  # the newest that JetPack 5's TensorRT reads
TOLERANCE = 1e-3  # of the largest output, or of 1 if that is more


def export_onnx(network: nn.Module, path: Path, inputs: Sequence[np.ndarray]) -> float:
    """Export for one photo at a time, and return the largest difference from torch's outputs on `inputs`."""
    network = copy.deepcopy(network).cpu().eval()
    batches = [torch.from_numpy(pixels[None].copy()) for pixels in inputs]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # tracing warns of every shape that it fixes; the check below decides
            # The tracing exporter takes a tenth of the time of the newer one, and keeps the weights in the file.
            torch.onnx.export(
                network,
                (batches[0],),
                path,
                input_names=["pixels"],
                output_names=["logits"],
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        raise EdgeplantError(f"torch cannot export this model to ONNX: {str(error)[:300]} Choose another.") from error
    engine = open_engine("onnxruntime", path, default_threads())
    with torch.no_grad():
        expected = np.concatenate([network(batch).numpy() for batch in batches])
    difference = float(np.abs(np.concatenate([engine.run(pixels)[0] for pixels in inputs]) - expected).max())
    if not difference <= TOLERANCE * max(1.0, float(np.abs(expected).max())):
        raise EdgeplantError(f"The ONNX model's outputs differ from torch's by {difference:.3g}. Choose another model.")
    return difference
