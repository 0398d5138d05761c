"""Edits to another tool's ONNX graph, after which it takes our pixels and gives one of our decoders' outputs."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.compose
import onnx.utils
from onnx import TensorProto, helper, numpy_helper, shape_inference, version_converter

from edgeplant.compress.onnx_export import OPSET
from edgeplant.compress.onnx_network import open_session, shapes_of
from edgeplant.compress.ptq.graph import standard_opset

_OLDEST_OPSET = 13  # that has a weight scale for each channel


class Nodes:
    """New nodes for a graph, with their constants."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str | np.ndarray, output: str | None = None, **attributes: Any) -> str:
        """Add a node, and return the name of its output. An array among the inputs becomes a constant."""
        name = f"{self._prefix}/{operator}_{len(self.nodes)}"
        sources = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, sources, [output or f"{name}_output"], name, **attributes))
        return self.nodes[-1].output[0]

    def rows(self, source: str, start: int, end: int) -> str:
        """Add a node that takes these rows of the second axis."""
        return self.add("Slice", source, np.array([start]), np.array([end]), np.array([1]))

    def _constant(self, values: np.ndarray) -> str:
        name = f"{self._prefix}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values, name))
        return name


def data_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the graph's inputs, less the weights that old exporters list among them."""
    weights = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weights]


def simplified(model: onnx.ModelProto, input_shape: Sequence[int]) -> onnx.ModelProto:
    """Fix a model's shapes, fold its constants and batch norms as torch does for our own, and name every node."""
    (source,) = data_inputs(model.graph)
    fixed = helper.make_tensor_value_info(source.name, source.type.tensor_type.elem_type, input_shape)
    del model.graph.input[:]
    model.graph.input.append(fixed)
    del model.graph.value_info[:]
    model.ir_version = max(model.ir_version, 7)  # before version 4, weights had to be inputs too
    if standard_opset(model).version < _OLDEST_OPSET:
        model = version_converter.convert_version(model, OPSET)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")
    with tempfile.TemporaryDirectory() as folder:
        folded_file = Path(folder, "folded.onnx")
        open_session(model, folded_file)
        model = onnx.load(folded_file)
    opset = standard_opset(model).version
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", opset))
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.name or node.op_type}_{index}"
    return shape_inference.infer_shapes(onnx.compose.add_prefix(model, "model/"), data_prop=True)


def with_outputs(model: onnx.ModelProto, tail: Nodes, outputs: Mapping[str, str]) -> onnx.ModelProto:
    """Add the `tail`, and keep only what these outputs need. `outputs` maps their names to the values that they are."""
    for name, value in outputs.items():
        tail.add("Identity", value, output=name)
    model.graph.node.extend(tail.nodes)
    model.graph.initializer.extend(tail.constants)
    model = shape_inference.infer_shapes(model)
    return onnx.utils.Extractor(model).extract_model([model.graph.input[0].name], list(outputs))


def taking_pixels(model: onnx.ModelProto, mean: Sequence[float], std: Sequence[float]) -> onnx.ModelProto:
    """Return a copy that takes (1, height, width, 3) uint8, and normalises that as `Normalise` does."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    source = graph.input.pop()
    shape = shapes_of(model.graph)[source.name]
    channels_first = shape[1] == 3
    height, width = shape[2:] if channels_first else shape[1:3]

    head = Nodes("normalise")
    values = head.add("Cast", "pixels", to=TensorProto.FLOAT)
    values = head.add("Reshape", values, np.array([1, height, 3 * width]))
    values = head.add("Sub", values, np.tile(255 * np.array(mean), width).astype(np.float32))
    values = head.add("Mul", values, np.tile(1 / (255 * np.array(std)), width).astype(np.float32))
    values = head.add("Reshape", values, np.array([1, height, width, 3]))
    if channels_first:
        values = head.add("Transpose", values, perm=(0, 3, 1, 2))
    head.add("Cast", values, output=source.name, to=source.type.tensor_type.elem_type)
    for index, node in enumerate(head.nodes):
        graph.node.insert(index, node)
    graph.initializer.extend(head.constants)
    graph.input.append(helper.make_tensor_value_info("pixels", TensorProto.UINT8, [1, height, width, 3]))
    return copy
