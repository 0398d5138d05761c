"""A small network for each task, whose weights pick out three colours: a leaf's, rust's and mildew's.

They have the layers that real ones are made of, and in INT8 the Q/DQ nodes that their engine fuses.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeplant.runtime.selftest.onnx_writer import ELEMENT_TYPES, OnnxWriter

INPUT_WH = (128, 96)
CELL = 16  # the side of a detector's cell, in the input's pixels
SOIL_RGB, LEAF_RGB, RUST_RGB, MILDEW_RGB = (40, 40, 40), (40, 160, 40), (230, 120, 20), (230, 230, 230)
LOGIT_PER_SHARE = 100  # a classifier's logit for a disease is this times the share of the input that it covers
_STRIDE = 2  # of the features
_COPIES = 16  # of each colour's feature, so that the engines choose the kernels of a real network
_RANGE = 2.0  # of every activation
_WEIGHT_STEPS = 63  # 7 bits, which no CPU overflows
_OPSET = 17
_FP16_QDQ_OPSET = 19
_LEAF, _RUST, _MILDEW = np.eye(3)
_MEAN_OF_COPIES = np.tile(np.eye(3), _COPIES) / _COPIES  # (colours, channels)


@dataclass(frozen=True)
class Numbers:
    """The types that a graph computes in."""

    float_type: str = "float32"
    int8: bool = False
    signed: bool = False  # INT8 as TensorRT takes it: signed activations, with weights and biases stored in float


class _Graph(OnnxWriter):
    """An OnnxWriter that knows layers."""

    def __init__(self, numbers: Numbers) -> None:
        super().__init__()
        self.numbers = numbers
        self.outputs: dict[str, Sequence[int]] = {}
        self._activation_step = _RANGE / (127 if numbers.signed else 255)

    def floats(self, values: np.ndarray | float) -> str:
        return self.constant(np.asarray(values, self.numbers.float_type))

    def rounded(self, value: str) -> str:
        """Pass an activation through Q/DQ, if the graph is in INT8."""
        if not self.numbers.int8:
            return value
        zero = np.zeros((), np.int8 if self.numbers.signed else np.uint8)
        parameters = self.floats(self._activation_step), self.constant(zero)
        return self.node("DequantizeLinear", self.node("QuantizeLinear", value, *parameters), *parameters)

    def convolution(self, value: str, weights: np.ndarray, bias: np.ndarray, stride: int = 1, group: int = 1) -> str:
        """A convolution in the graph's own precision, whose input has been `rounded`."""
        stored = self._quantized(weights, bias) if self.numbers.int8 else (self.floats(weights), self.floats(bias))
        side = weights.shape[-1]
        geometry = {"kernel_shape": (side, side), "pads": (side // 2,) * 4, "strides": (stride, stride)}
        return self.node("Conv", value, *stored, group=group, output=None, **geometry)

    def head(self, value: str, rows: Sequence[np.ndarray], bias: Sequence[float]) -> str:
        """A 1x1 convolution in float, with a row of the three colours' weights for each output."""
        weights = self.floats(np.array(rows)[..., None, None])
        return self.node("Conv", value, weights, self.floats(np.array(bias)), kernel_shape=(1, 1))

    def give(self, name: str, value: str, shape: Sequence[int]) -> None:
        """Make a value an output, of this shape after its batch axis."""
        shaped = self.node("Reshape", value, self.constant(np.array([1, *shape], np.int64)))
        self.node("Cast", shaped, output=name, to=ELEMENT_TYPES["float32"])
        self.outputs[name] = (1, *shape)

    def _quantized(self, weights: np.ndarray, bias: np.ndarray) -> tuple[str, str]:
        steps = np.abs(weights).max(axis=(1, 2, 3)) / _WEIGHT_STEPS
        parameters = self.floats(steps), self.constant(np.zeros(len(steps), np.int8))
        if self.numbers.signed:
            integers = self.node("QuantizeLinear", self.floats(weights), *parameters, axis=0)
            return self.node("DequantizeLinear", integers, *parameters, axis=0), self.floats(bias)
        integers = self.constant((weights / steps[:, None, None, None]).round().astype(np.int8))
        bias_steps = steps * self._activation_step
        bias_integers = self.constant((bias / bias_steps).round().astype(np.int32))
        return (
            self.node("DequantizeLinear", integers, *parameters, axis=0),
            self.node("DequantizeLinear", bias_integers, self.floats(bias_steps), axis=0),
        )


def onnx_model(task: str, numbers: Numbers) -> bytes:
    """Return the ONNX file of a task's network."""
    graph = _Graph(numbers)
    _HEADS[task](graph, _colours(graph))
    is_fp16_qdq = numbers.int8 and numbers.float_type == "float16"
    return graph.model({"pixels": (1, *INPUT_WH[::-1], 3)}, graph.outputs, _FP16_QDQ_OPSET if is_fp16_qdq else _OPSET)


def _colours(graph: _Graph) -> str:
    """The backbone. It gives three maps at half size, each 1 on its own colour and 0 on the others."""
    pixels = graph.node("Cast", "pixels", to=ELEMENT_TYPES[graph.numbers.float_type])
    pixels = graph.node("Transpose", graph.node("Mul", pixels, graph.floats(1 / 255)), perm=(0, 3, 1, 2))
    # Green over red, red over green, and much blue; each averaged over the 2x2 pixels that a feature stands for.
    mixes = np.tile([[-255 / 120, 255 / 120, 0], [255 / 110, -255 / 110, 0], [0, 0, 255 / 100]], (_COPIES, 1))
    weights = mixes[..., None, None] * np.outer([0, 0.5, 0.5], [0, 0.5, 0.5])
    stem = graph.convolution(graph.rounded(pixels), weights, np.tile([0, 0, -1.3], _COPIES), stride=_STRIDE)
    stem = graph.rounded(graph.node("Relu", stem))

    # A residual block, whose branch repeats its input.
    channels = 3 * _COPIES
    no_bias = np.zeros(channels)
    centres = np.tile(np.outer([0, 1, 0], [0, 1, 0]), (channels, 1, 1, 1))
    branch = graph.rounded(graph.node("Relu", graph.convolution(stem, centres, no_bias, group=channels)))
    branch = graph.convolution(branch, np.tile(_MEAN_OF_COPIES, (_COPIES, 1))[..., None, None], no_bias)
    doubled = graph.node("Add", branch, stem)

    # A neck, which joins that to a coarser copy.
    coarse = graph.node("MaxPool", doubled, kernel_shape=(2, 2), strides=(2, 2))
    coarse = graph.node("Resize", coarse, "", graph.constant(np.array([1, 1, 2, 2], np.float32)), mode="nearest")
    joined = graph.rounded(graph.node("Concat", doubled, coarse, axis=1))
    weights = np.hstack([0.4 * _MEAN_OF_COPIES, 0.1 * _MEAN_OF_COPIES])[..., None, None]
    return graph.rounded(graph.node("Relu", graph.convolution(joined, weights, np.zeros(3))))


def _classifier(graph: _Graph, colours: str) -> None:
    shares = graph.node("Flatten", graph.node("GlobalAveragePool", colours))
    weights = LOGIT_PER_SHARE * np.array([0 * _LEAF, _RUST, _MILDEW])
    graph.give("logits", graph.node("Gemm", shares, graph.floats(weights), transB=1), (3,))


def _segmenter(graph: _Graph, colours: str) -> None:
    logits = graph.head(colours, [0 * _LEAF, 10 * _LEAF, 10 * _RUST, 10 * _MILDEW], bias=[4, 0, 0, 0])
    graph.give("logits", logits, (4, INPUT_WH[1] // _STRIDE, INPUT_WH[0] // _STRIDE))


def _detector(graph: _Graph, colours: str) -> str:
    """A lesion is a cell of its colour, so its box reaches half a cell each way. Returns the cells' colours."""
    window = (CELL // _STRIDE,) * 2
    cells = graph.node("AveragePool", colours, kernel_shape=window, strides=window)
    places = (INPUT_WH[0] // CELL) * (INPUT_WH[1] // CELL)
    graph.give("scores", graph.node("Sigmoid", graph.head(cells, [10 * _RUST, 10 * _MILDEW], [-5, -5])), (2, places))
    graph.give("sides", graph.head(cells, [0.5 * (_RUST + _MILDEW)] * 4, [0] * 4), (4, places))
    return cells


def _instances(graph: _Graph, colours: str) -> None:
    cells = _detector(graph, colours)
    graph.give("coefficients", graph.head(cells, [_RUST, _MILDEW], [0, 0]), graph.outputs["scores"][1:])
    prototypes = graph.head(colours, [_RUST, _MILDEW], [-0.5, -0.5])
    graph.give("prototypes", prototypes, (2, INPUT_WH[1] // _STRIDE, INPUT_WH[0] // _STRIDE))


_HEADS: dict[str, Callable[[_Graph, str], object]] = {
    "classify": _classifier,
    "detect": _detector,
    "instances": _instances,
    "segment": _segmenter,
}
