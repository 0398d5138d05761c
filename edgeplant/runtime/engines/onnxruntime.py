"""ONNX Runtime on the CPU."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnxruntime as ort

from edgeplant.runtime import protobuf
from edgeplant.runtime.engines import Options

_PROVIDER = "CPUExecutionProvider"
_LOG_ERRORS_ONLY = 3
_EXTERNAL_DATA_KEY = b"location"  # in every file that keeps weights in another
# The numbers of fields, from onnx.proto.
_GRAPH, _INPUT, _OUTPUT, _VALUE_INFO = 7, 11, 12, 13
_SHAPE = (2, 1, 2)  # within a value's info
_DIMENSION, _DIMENSION_NAME = 1, 2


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
        self._session = ort.InferenceSession(
            _source(model_file, options),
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

    def run_batch(self, pixels: np.ndarray) -> list[np.ndarray]:
        return self._session.run(self._outputs, {self._input: pixels})


def _source(model_file: Path, options: Options) -> Path | bytes:
    """What the session is to load. It keeps bytes for good, so it gets the path wherever that is safe."""
    model = model_file.read_bytes()
    if options.batched:
        return _with_free_batch(model)
    # From bytes, a model has no folder, so it cannot name weight files outside the bundle.
    return model if _EXTERNAL_DATA_KEY in model else model_file


def _with_free_batch(model: bytes) -> bytes:
    """Free the first axis of a model's input and outputs, and drop the shapes that are noted for what lies between."""

    def freed(shape: bytes) -> bytes:
        return protobuf.field(_DIMENSION, protobuf.field(_DIMENSION_NAME, "batch")) + protobuf.without_first(shape)

    for ends in (_INPUT, _OUTPUT):
        model = protobuf.edited(model, (_GRAPH, ends, *_SHAPE), freed)
    return protobuf.edited(model, (_GRAPH, _VALUE_INFO), lambda _: None)


def providers() -> list[str]:
    return [_PROVIDER]


open_engine = OnnxRuntimeEngine
