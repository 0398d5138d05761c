"""A network that came as an ONNX graph, in the place of a torch one."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from edgeplant.runtime.decode import Outputs
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.machine import default_threads
from edgeplant.training.network import Network

_LOG_NOTHING = 4  # its errors are raised as well


def open_session(model: onnx.ModelProto, folded_file: Path | None = None) -> ort.InferenceSession:
    """Load a graph on the CPU. `folded_file` gets a copy with its constants and batch norms folded."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = default_threads()
    options.log_severity_level = _LOG_NOTHING
    if folded_file is not None:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC  # standard operators only
        options.optimized_model_filepath = str(folded_file)
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def shapes_of(graph: onnx.GraphProto) -> dict[str, list[int]]:
    """Return the shape of each value that the graph describes. A side that is not fixed is 0."""
    shapes = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes[value.name] = [side.dim_value for side in value.type.tensor_type.shape.dim]
    return shapes


class OnnxNetwork(Network):
    """A graph that takes pixels and gives one of our tasks' outputs. It can be exported and scored, but not trained."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        self._model = model
        self.output_names = tuple(output.name for output in model.graph.output)

    def infer(self, inputs: Iterable[np.ndarray], at_once: int = 1) -> Iterator[Outputs]:
        session = open_session(self._model)
        for pixels in inputs:
            yield session.run(None, {"pixels": pixels[None]})

    def for_export(self) -> Network:
        raise EdgeplantError("This engine converts torch networks, and the model is an ONNX file.")

    def save(self, path: Path) -> None:
        onnx.save(self._model, path)

    def measure(self) -> dict[str, int]:
        """Count its `parameters`, and the `flops` of its convolutions and matrix products."""
        graph = self._model.graph
        shapes = shapes_of(graph)
        multiply_adds = 0
        for node in graph.node:
            if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
                continue
            source, weight, result = (shapes.get(name) or [0] for name in (*node.input[:2], node.output[0]))
            if node.op_type == "Conv":
                multiply_adds += math.prod(result) * math.prod(weight[1:])
            elif node.op_type == "ConvTranspose":
                multiply_adds += math.prod(source) * math.prod(weight[1:])
            else:
                multiply_adds += math.prod(result) * source[-1]
        weights = [tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT]
        return {"parameters": sum(math.prod(tensor.dims) for tensor in weights), "flops": 2 * multiply_adds}
