"""ONNX Runtime on the CPU."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnxruntime as ort

from edgeplant.runtime.engines import Options

_PROVIDER = "CPUExecutionProvider"
_LOG_ERRORS_ONLY = 3


class OnnxRuntimeEngine:
    """An ONNX file in one inference session."""

    def __init__(self, model_file: Path, threads: int, options: Options) -> None:
        settings = ort.SessionOptions()
        settings.intra_op_num_threads = threads
        settings.log_severity_level = _LOG_ERRORS_ONLY
        # Threads spin between layers, which is fast, but not between frames, where it starves other work.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        if options.exact:  # each layer is then worked out in float, between the same roundings
            settings.add_session_config_entry("session.disable_quant_qdq", "1")
        # From bytes, a model has no folder, so it cannot name weight files outside the bundle.
        self._session = ort.InferenceSession(
            model_file.read_bytes(),
            sess_options=settings,
            providers=[_PROVIDER],
            disabled_optimizers=["WeightBiasQuantization"],  # which would quantize a layer that was left in float
        )
        self._session.disable_fallback()
        self._input = self._session.get_inputs()[0].name
        self._outputs = [output.name for output in self._session.get_outputs()]
        self.details = {"version": ort.__version__, "provider": self._session.get_providers()[0], "float_type": "f32"}

    def run(self, pixels: np.ndarray) -> list[np.ndarray]:
        return self._session.run(self._outputs, {self._input: pixels[None]})


def providers() -> list[str]:
    return [_PROVIDER]


open_engine = OnnxRuntimeEngine
