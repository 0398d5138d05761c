"""A vendor's package for a dummy engine. It runs ONNX, and takes only float32 NCHW."""

import numpy as np
import onnxruntime

__version__ = "7.0"


class Interpreter:
    def __init__(self, model):
        self._session = onnxruntime.InferenceSession(model)

    def invoke(self, batch):
        assert batch.dtype == np.float32 and batch.shape[1] == 3 and batch.flags.c_contiguous
        return self._session.run(None, {self._session.get_inputs()[0].name: batch})
