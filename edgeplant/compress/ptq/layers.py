"""Convolutions and linear layers seen alike, as matrices, with the mean and covariance of what they multiply."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgeplant.compress.ptq.graph import Graph, Node, attribute
from edgeplant.compress.ptq.statistics import run_each
from edgeplant.compress.ptq.swishes import GATE

_BLOCK = 128  # inputs whose covariance is kept together; all of a layer's would take memory by their square
_ROWS = 4096  # places in the feature maps that are sampled for a layer, over all the inputs
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Layer:
    """A Conv, Gemm or MatMul with weights of its own."""

    node: Node
    shape: tuple[int, ...]  # of its weights, as they are stored
    bias: str | None
    groups: int = 1
    transposed: bool = False  # its weights are stored as (inputs, outputs)

    def weights(self, graph: Graph) -> np.ndarray:
        """The weights as (groups, outputs in each, inputs in each)."""
        stored = graph.constants[self.node.input[1]]
        if self.transposed:
            return stored.T[None]
        return stored.reshape(self.groups, len(stored) // self.groups, -1)

    def set_weights(self, graph: Graph, weights: np.ndarray) -> None:
        graph.add_constant(self.node.input[1], weights[0].T if self.transposed else weights.reshape(self.shape))

    def add_to_bias(self, graph: Graph, change: np.ndarray) -> None:
        """Change the bias, if the layer has one."""
        if self.bias is not None:
            graph.add_constant(self.bias, graph.constants[self.bias] + change)

    def sample_rows(self, tensor: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """What the weights multiply at up to `count` places of the input, as (groups, places, inputs in each)."""
        if self.node.op_type != "Conv":
            rows = tensor.reshape(-1, tensor.shape[-1])
            return rows[None, _choose(len(rows), count, rng)]
        top, left, bottom, right = attribute(self.node, "pads", (0, 0, 0, 0))
        stride_y, stride_x = attribute(self.node, "strides", (1, 1))
        dilation_y, dilation_x = attribute(self.node, "dilations", (1, 1))
        if top or left or bottom or right:
            tensor = np.pad(tensor, ((0, 0), (0, 0), (top, bottom), (left, right)))
        span = (dilation_y * (self.shape[2] - 1) + 1, dilation_x * (self.shape[3] - 1) + 1)
        windows = np.lib.stride_tricks.sliding_window_view(tensor, span, axis=(2, 3))
        windows = windows[:, :, ::stride_y, ::stride_x, ::dilation_y, ::dilation_x]
        places = (len(windows), *windows.shape[2:4])
        photo, y, x = np.unravel_index(_choose(math.prod(places), count, rng), places)
        patches = windows[photo, :, y, x].reshape(len(photo), self.groups, math.prod(self.shape[1:]))
        return patches.transpose(1, 0, 2)


class InputMoments:
    """Sums over the rows that a layer multiplies."""

    def __init__(self, groups: int, inputs: int) -> None:
        self.rows = 0
        self._inputs = inputs
        blocks = math.ceil(inputs / _BLOCK)
        size = math.ceil(inputs / blocks)
        self._sums = np.zeros((groups, blocks, size))
        self._products = np.zeros((groups, blocks, size, size))
        self._waiting: list[np.ndarray] = []  # a product of many rows at once is far quicker

    def add(self, rows: np.ndarray) -> None:
        """Count in rows of (groups, places, inputs)."""
        self.rows += rows.shape[1]
        self._waiting.append(rows)
        if sum(each.shape[1] for each in self._waiting) >= _ROWS_AT_ONCE:
            self._sum_up()

    def mean(self) -> np.ndarray:
        """Return (groups, inputs)."""
        self._sum_up()
        return self._sums.reshape(len(self._sums), -1)[:, : self._inputs] / max(1, self.rows)

    def second_moments(self, centred: bool) -> np.ndarray:
        """Return (groups, blocks, size, size): the covariance, if `centred`. The last block is filled up with zeros."""
        self._sum_up()
        if not centred:
            return self._products / self.rows
        mean = self._sums / self.rows
        return self._products / self.rows - mean[..., :, None] * mean[..., None, :]

    def _sum_up(self) -> None:
        if not self._waiting:
            return
        groups, blocks, size = self._sums.shape
        rows = np.concatenate(self._waiting, axis=1, dtype=np.float64)
        rows = np.pad(rows, ((0, 0), (0, 0), (0, blocks * size - self._inputs)))
        by_block = np.ascontiguousarray(rows.reshape(groups, rows.shape[1], blocks, size).transpose(0, 2, 1, 3))
        self._sums += by_block.sum(axis=2)
        self._products += by_block.transpose(0, 1, 3, 2) @ by_block
        self._waiting = []


def find_layers(graph: Graph) -> Iterator[Layer]:
    for node in graph.nodes:
        weight = graph.own_weight(node)
        if weight is None or node.name.endswith(GATE):
            continue
        bias = node.input[2] if len(node.input) > 2 else None
        if node.op_type == "Conv" and weight.ndim == 4:
            yield Layer(node, weight.shape, bias, groups=attribute(node, "group", 1))
        elif node.op_type == "Gemm" and attribute(node, "transB") == 1:
            yield Layer(node, weight.shape, bias)
        elif node.op_type == "MatMul" and weight.ndim == 2:
            yield Layer(node, weight.shape, _bias_after(graph, node), transposed=True)


def input_moments(graph: Graph, layers: Sequence[Layer], inputs: Sequence[np.ndarray]) -> list[InputMoments]:
    """Measure what each layer multiplies, at a sample of places that is the same each time."""
    moments = [InputMoments(layer.groups, layer.weights(graph).shape[2]) for layer in layers]
    names = sorted({layer.node.input[0] for layer in layers})
    if not names:
        return moments
    count = math.ceil(_ROWS / len(inputs))
    rng = np.random.default_rng(0)
    for outputs in run_each(graph.to_model(outputs=names), inputs):
        tensors = dict(zip(names, outputs, strict=True))
        for layer, sums in zip(layers, moments, strict=True):
            sums.add(layer.sample_rows(tensors[layer.node.input[0]], count, rng))
    return moments


def _choose(total: int, count: int, rng: np.random.Generator) -> np.ndarray:
    if total <= count:
        return np.arange(total)
    return rng.integers(total, size=count)


def _bias_after(graph: Graph, product: Node) -> str | None:
    """torch exports a linear layer on tokens as a MatMul, and an Add of its bias."""
    addition = graph.only_consumer(product.output[0])
    if addition is None or addition.op_type != "Add":
        return None
    outputs = graph.constants[product.input[1]].shape[1:]
    for name in addition.input:
        if name in graph.constants and graph.constants[name].shape == outputs and len(graph.consumers[name]) == 1:
            return name
    return None
