"""An ONNX model that is being edited, with the wiring between its nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Node = onnx.NodeProto


class Graph:
    """Edits are made through this, and `to_model` gives the result. Each node must have its weights to itself."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._model = model
        self.nodes = list(model.graph.node)
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
        # What the model gives out, or a branch of an If reads, must keep its values.
        self.pinned = {output.name for output in model.graph.output} | set(_read_by_subgraphs(self.nodes))
        self._wire()

    @property
    def opset(self) -> int:
        return standard_opset(self._model).version

    def only_consumer(self, tensor: str) -> Node | None:
        consumers = self.consumers[tensor]
        if len(consumers) != 1 or tensor in self.pinned:
            return None
        return consumers[0]

    def is_made_by(self, tensor: str, *op_types: str) -> bool:
        return tensor in self.producers and self.producers[tensor].op_type in op_types

    def value(self, tensor: str) -> np.ndarray | None:
        """The tensor's value if it is a weight or comes from a Constant node, and otherwise None."""
        if self.is_made_by(tensor, "Constant"):
            return numpy_helper.to_array(attribute(self.producers[tensor], "value"))
        return self.constants.get(tensor)

    def own_weight(self, node: Node) -> np.ndarray | None:
        """The node's second input, if that is stored and no other node reads it or its bias."""
        stored = [name for name in node.input[1:3] if name]
        if not stored or any(name not in self.constants or len(self.consumers[name]) > 1 for name in stored):
            return None
        return self.constants[node.input[1]]

    def add_constant(self, name: str, value: np.ndarray | float) -> str:
        self.constants[name] = np.asarray(value, np.float32)
        return name

    def replace(self, node: Node, new_nodes: Sequence[Node]) -> None:
        """Put the new nodes where this one is. It may be among them."""
        index = next(index for index, each in enumerate(self.nodes) if each is node)
        self.nodes[index : index + 1] = new_nodes
        self._wire()

    def append_to(self, tensor: str, op_type: str, constants: Sequence[str]) -> Node:
        """Pass a tensor through one more node, whose output takes over its name."""
        producer = self.producers[tensor]
        inner = f"{tensor}/before_{op_type}"
        producer.output[list(producer.output).index(tensor)] = inner
        node = make_node(op_type, [inner, *constants], tensor, name=f"{tensor}/{op_type}")
        self.replace(producer, [producer, node])
        return node

    def to_model(self, nodes: Sequence[Node] = (), outputs: Sequence[str] = ()) -> onnx.ModelProto:
        """The model as it now is. To measure it, give further `nodes`, and float tensors as its `outputs`."""
        original = self._model.graph
        exposed = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(
            nodes=[*self.nodes, *nodes],
            name=original.name,
            inputs=original.input,
            outputs=exposed or original.output,
            initializer=[numpy_helper.from_array(value, name) for name, value in self.constants.items()],
        )
        return helper.make_model(graph, ir_version=self._model.ir_version, opset_imports=self._model.opset_import)

    def _wire(self) -> None:
        self.producers = {output: node for node in self.nodes for output in node.output}
        self.consumers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for tensor in node.input:
                self.consumers[tensor].append(node)


def standard_opset(model: onnx.ModelProto) -> onnx.OperatorSetIdProto:
    return next(opset for opset in model.opset_import if opset.domain in ("", "ai.onnx"))


def make_node(op_type: str, inputs: Sequence[str], output: str, name: str | None = None, **attributes: Any) -> Node:
    return helper.make_node(op_type, inputs, [output], name or output, **attributes)


def attribute(node: Node, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def is_spatial_mean(node: Node) -> bool:
    """Whether this is global average pooling, as torch exports `mean((2, 3), keepdim=True)`."""
    over_height_and_width = sorted(attribute(node, "axes", ())) in ([2, 3], [-2, -1])
    return node.op_type == "ReduceMean" and over_height_and_width and attribute(node, "keepdims", 1) == 1


def _read_by_subgraphs(nodes: Sequence[Node]) -> Iterator[str]:
    for node in nodes:
        for each in node.attribute:
            for inner in each.g.node:
                yield from inner.input
            yield from _read_by_subgraphs(each.g.node)
