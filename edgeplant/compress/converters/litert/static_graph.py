"""An ONNX graph cut down to what depends on the pixels, with every shape known."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import onnx

from edgeplant.compress.ptq.graph import Graph, Node, attribute, make_node
from edgeplant.compress.ptq.statistics import run_each


class StaticGraph(Graph):
    """Whatever does not depend on the input's values is among its `constants`, and each GELU is one node."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__(model)
        self.model = model
        self.input_name = model.graph.input[0].name
        self.output_names = [output.name for output in model.graph.output]
        input_shape = tuple(side.dim_value for side in model.graph.input[0].type.tensor_type.shape.dim)
        self.shapes = {self.input_name: input_shape}
        self._fold_constants(np.zeros(input_shape[1:], np.uint8))
        for erf in [node for node in self.nodes if node.op_type == "Erf"]:
            self._join_gelu(erf)

    def argument(self, node: Node, position: int, name: str, default: Any = None) -> Any:
        """A node's setting, which is an input in later opsets and an attribute in earlier ones."""
        if len(node.input) > position and node.input[position]:
            return self.fixed(node.input[position]).tolist()
        return attribute(node, name, default)

    def fixed(self, tensor: str) -> np.ndarray:
        """The value of weights or a setting."""
        if tensor not in self.constants:
            raise ValueError(f"{tensor} depends on the photo, and LiteRT needs it fixed")
        return self.constants[tensor]

    def _fold_constants(self, blank: np.ndarray) -> None:
        """Run the graph once, for the shapes of the tensors that vary and the values of the others."""
        varying = {self.input_name}
        for node in self.nodes:
            if node.op_type not in ("Shape", "Size") and varying.intersection(node.input):
                varying.update(node.output)
        names = [name for node in self.nodes for name in node.output if name]
        shape_nodes = [make_node("Shape", [name], f"{name}/shape") for name in names if name in varying]
        probe = self.to_model(shape_nodes)
        del probe.graph.output[:]
        probe.graph.output.extend(
            onnx.ValueInfoProto(name=f"{name}/shape" if name in varying else name) for name in names
        )
        (values,) = run_each(probe, [blank])
        for name, value in zip(names, values, strict=True):
            if name in varying:
                self.shapes[name] = tuple(value.tolist())
            else:
                self.constants[name] = value
        self.nodes = [node for node in self.nodes if node.output[0] in varying]
        self._wire()

    def _join_gelu(self, erf: Node) -> None:
        """Make one node of x * (1 + erf(x / sqrt(2))) * 0.5, as torch writes a GELU, since LiteRT has no Erf."""
        if not self.is_made_by(erf.input[0], "Div"):
            return
        chain = [self.producers[erf.input[0]]]
        for op_type in ("Erf", "Add", "Mul", "Mul"):
            following = self.only_consumer(chain[-1].output[0])
            if following is None or following.op_type != op_type:
                return
            chain.append(following)
        divide, _, add, gate, halve = chain
        source = divide.input[0]
        has_numbers = self._takes(divide, math.sqrt(2)) and self._takes(add, 1.0) and self._takes(halve, 0.5)
        if has_numbers and source in gate.input:
            for node in chain[:-1]:
                self.replace(node, [])
            self.replace(halve, [make_node("Gelu", [source], halve.output[0], halve.name)])

    def _takes(self, node: Node, number: float) -> bool:
        return any(np.allclose(self.constants[name], number) for name in node.input if name in self.constants)
