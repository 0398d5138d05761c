"""TensorRT 8.6, 10 and 11, on the first visible GPU."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np
import tensorrt as trt

from edgeplant.runtime.engines import Options, cuda
from edgeplant.runtime.engines.tensorrt_plans import flags_for, graph_for, logger, new_builder, plan_for
from edgeplant.runtime.errors import EdgeplantError

log = logging.getLogger("edgeplant")


class TensorRtEngine:
    """A plan for this GPU, with pinned buffers on one CUDA stream.

    A small network's time goes into launching its layers, so they are replayed as one CUDA graph where that can be had.
    """

    def __init__(self, model_file: Path, threads: int, options: Options) -> None:
        gpu = cuda.gpu_name()
        graph_file = graph_for(trt, model_file, options.precision)
        output_names, plan = plan_for(trt, graph_file, gpu, options)
        # Each must outlive the next, which is made from it.
        self._runtime = trt.Runtime(logger(trt))
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        self._context = None if engine is None else engine.create_execution_context()
        if self._context is None:
            raise _failure("load its plan")
        self._stream = cuda.Stream()
        buffers = {}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            dtype = np.dtype(trt.nptype(engine.get_tensor_dtype(name)))
            buffer = self._stream.buffer(tuple(engine.get_tensor_shape(name)), dtype)
            buffers[name] = buffer
            if not self._context.set_tensor_address(name, buffer.device_address):
                raise _failure(f"take the buffer of {name}")
            if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
                self._input = buffer
        self._outputs = [buffers[name] for name in output_names]
        is_fp16_graph = options.precision == "fp16" or graph_file != model_file
        float_type = "f16" if is_fp16_graph or "FP16" in flags_for(trt, options.precision) else "f32"
        self._run_plainly()  # TensorRT sets itself up in its first run, which therefore cannot be captured
        self._graph = self._stream.capture(self._enqueue)
        if self._graph is None:
            log.warning("This plan cannot be captured as a CUDA graph, so its layers are launched one by one.")
        self.details = {"version": trt.__version__, "provider": gpu, "float_type": float_type}

    def run(self, pixels: np.ndarray) -> list[np.ndarray]:
        self._input.host[0] = pixels
        if self._graph is None:
            self._run_plainly()
        else:
            self._stream.launch(self._graph)
            self._stream.wait()
        return [output.host for output in self._outputs]

    def _run_plainly(self) -> None:
        try:
            self._enqueue()
        finally:
            self._stream.wait()  # until then the buffers belong to the GPU

    def _enqueue(self) -> None:
        assert self._context is not None
        self._stream.upload(self._input)
        if not self._context.execute_async_v3(self._stream.handle):
            raise _failure("run")
        for output in self._outputs:
            self._stream.download(output)

    def __del__(self) -> None:
        for name in ("_context", "_engine", "_runtime"):  # the reverse of the order in which they were made
            vars(self).pop(name, None)


def _failure(action: str) -> EdgeplantError:
    return EdgeplantError(f"TensorRT could not {action}. {' '.join(logger(trt).messages[-1:])}".strip())


def providers() -> list[str]:
    gpu = cuda.gpu_name()
    new_builder(trt)
    return [gpu]


open_engine = TensorRtEngine
