"""LiteRT on the CPU, where its XNNPACK kernels run all the layers that they can."""

from __future__ import annotations

from pathlib import Path

import ai_edge_litert
import numpy as np
from ai_edge_litert.interpreter import Interpreter

from edgeplant.runtime.engines import Options

_PROVIDER = "CPU"


class LiteRtEngine:
    """A .tflite file in one interpreter."""

    def __init__(self, model_file: Path, threads: int, options: Options) -> None:
        # From bytes, since the interpreter would map a file, and crash if that were then replaced.
        self._interpreter = Interpreter(model_content=model_file.read_bytes(), num_threads=threads)
        self._interpreter.allocate_tensors()
        self._input = self._interpreter.get_input_details()[0]["index"]
        self._outputs = [output["index"] for output in self._interpreter.get_output_details()]
        self.details = {"version": ai_edge_litert.__version__, "provider": _PROVIDER, "float_type": "f32"}

    def run(self, pixels: np.ndarray) -> list[np.ndarray]:
        self._interpreter.set_tensor(self._input, pixels[None])
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs]


def providers() -> list[str]:
    return [_PROVIDER]


open_engine = LiteRtEngine
