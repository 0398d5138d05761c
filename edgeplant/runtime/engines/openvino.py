"""OpenVINO on the CPU."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import openvino as ov


class OpenVinoEngine:
    def __init__(self, model_file: Path, threads: int) -> None:
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",  # left alone, it picks bf16 or fp16 on some CPUs
            "ENABLE_CPU_PINNING": False,  # pinned, it stalls behind whatever else runs on its cores
        }
        compiled = ov.Core().compile_model(model_file, "CPU", settings)
        self._request = compiled.create_infer_request()
        # Where shapes are static, these views of the request's own buffers hold for every frame.
        self._input = self._request.get_input_tensor().data[0]
        self._outputs = None if any(port.partial_shape.is_dynamic for port in compiled.outputs) else self._views()
        self.details = {
            "version": ov.__version__.partition("-")[0],
            "provider": compiled.get_property("EXECUTION_DEVICES")[0],
            "float_type": compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name(),
        }

    def run(self, pixels: np.ndarray) -> list[np.ndarray]:
        self._input[...] = pixels
        self._request.infer(share_outputs=True)
        return self._outputs or self._views()

    def _views(self) -> list[np.ndarray]:
        return [tensor.data for tensor in self._request.output_tensors]


open_engine = OpenVinoEngine
