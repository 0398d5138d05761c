"""Translates activations, elementwise arithmetic, reductions and norms."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeplant.compress.converters.litert.flatbuffer import Steps, Tensor
from edgeplant.compress.converters.litert.translation import FUSED_ACTIVATIONS, Translation, bounds_of, plain
from edgeplant.compress.ptq.graph import Node, attribute

_SIGMOID_STEPS = Steps(1 / 256, zero_point=-128)  # the only ones that its kernel gives
_SOFTMAX_ON_ONE_AXIS_OPSET = 13  # before it, a softmax spans all the axes from its own on
# ONNX's operators, with LiteRT's names for them.
_FUNCTIONS = {"Abs": "ABS", "Exp": "EXP", "Log": "LOG", "Neg": "NEG", "Sqrt": "SQRT", "Tanh": "TANH"}
_FLOAT_PAIRS = {"Div": "DIV", "Max": "MAXIMUM", "Min": "MINIMUM", "Pow": "POW", "Sub": "SUB"}
_FUSING_PAIRS = {"Add": ("ADD", schema.AddOptionsT), "Mul": ("MUL", schema.MulOptionsT)}
_REDUCTIONS = {
    "GlobalAveragePool": "MEAN",
    "GlobalMaxPool": "REDUCE_MAX",
    "ReduceMax": "REDUCE_MAX",
    "ReduceMean": "MEAN",
    "ReduceSum": "SUM",
}


def function(translation: Translation, node: Node) -> None:
    _apply(translation, node, _FUNCTIONS[node.op_type])


def gelu(translation: Translation, node: Node) -> None:
    options = schema.GeluOptionsT(approximate=attribute(node, "approximate") == b"tanh")
    _apply(translation, node, "GELU", options=options)


def sigmoid(translation: Translation, node: Node) -> None:
    _apply(translation, node, "LOGISTIC", _SIGMOID_STEPS if translation.stays_int8(node) else None)


def hard_swish(translation: Translation, node: Node) -> None:
    _apply(translation, node, "HARD_SWISH", _steps_if_int8(translation, node))


def leaky_relu(translation: Translation, node: Node) -> None:
    options = schema.LeakyReluOptionsT(alpha=attribute(node, "alpha", 0.01))
    _apply(translation, node, "LEAKY_RELU", _steps_if_int8(translation, node), options)


def hard_sigmoid(translation: Translation, node: Node) -> None:
    order = translation.order(node.input[0])
    scaled = translation.combine("MUL", translation.read(node.input[0], order), attribute(node, "alpha", 0.2))
    shifted = translation.combine("ADD", scaled, attribute(node, "beta", 0.5))
    translation.store(node.output[0], _clipped(translation, shifted, 0.0, 1.0), order)


def clip(translation: Translation, node: Node) -> None:
    bounds = bounds_of(translation.graph, node)
    if bounds in FUSED_ACTIVATIONS:
        _apply(translation, node, FUSED_ACTIVATIONS[bounds])
        return
    order = translation.order(node.input[0])
    translation.store(node.output[0], _clipped(translation, translation.read(node.input[0], order), *bounds), order)


def pair(translation: Translation, node: Node) -> None:
    """An elementwise operator of two inputs. With a constant it stays in float, where that is not rounded."""
    if len(node.input) != 2:
        raise ValueError(f"{node.name} has {len(node.input)} inputs, and not 2")
    rank = translation.rank(node.output[0])
    varying = [name for name in node.input if name not in translation.graph.constants]
    if all(translation.rank(name) == rank for name in varying):
        order = translation.order(max(varying, key=lambda name: np.prod(translation.graph.shapes[name])))
        orders = [order, order]
    else:
        order = plain(rank)
        orders = [plain(translation.rank(name)) if name in varying else order for name in node.input]
    in_int8 = node.op_type in _FUSING_PAIRS and len(varying) == 2 and translation.stays_int8(node)
    inputs = [translation.operand(name, own, in_int8) for name, own in zip(node.input, orders, strict=True)]
    if node.op_type in _FLOAT_PAIRS:
        translation.store(node.output[0], translation.combine(_FLOAT_PAIRS[node.op_type], *inputs), order)
        return
    kind, options_type = _FUSING_PAIRS[node.op_type]
    name, steps, activation = translation.fuse_activation(node, in_int8)
    options = options_type(fusedActivationFunction=activation)
    output = translation.writer.operator(kind, inputs, translation.shape(name, order), steps, options)
    translation.store(name, output, order)


def reduction(translation: Translation, node: Node) -> None:
    order = translation.order(node.input[0])
    rank = len(order)
    all_axes = range(2, rank) if node.op_type.startswith("Global") else range(rank)
    axes = [axis % rank for axis in translation.graph.argument(node, 1, "axes") or all_axes]
    kind = _REDUCTIONS[node.op_type]
    steps = _steps_if_int8(translation, node) if kind == "MEAN" else None
    source = translation.operand(node.input[0], order, in_int8=steps is not None)
    output = _reduced(translation, kind, source, [order.index(axis) for axis in axes], steps)
    if not attribute(node, "keepdims", 1):
        kept = [axis for axis in range(rank) if axis not in axes]
        order = tuple(kept.index(axis) for axis in order if axis in kept)
        output = translation.reshape(output, translation.shape(node.output[0], order))
    translation.store(node.output[0], output, order)


def softmax(translation: Translation, node: Node) -> None:
    own = translation.order(node.input[0])
    on_one_axis = translation.graph.opset >= _SOFTMAX_ON_ONE_AXIS_OPSET
    axis = attribute(node, "axis", -1 if on_one_axis else 1) % len(own)
    if not on_one_axis and axis != len(own) - 1:
        raise ValueError(f"{node.name} is a softmax over several axes")
    order = (*(other for other in own if other != axis), axis)
    source = translation.read(node.input[0], order)
    output = translation.writer.operator("SOFTMAX", [source], source.shape, options=schema.SoftmaxOptionsT(beta=1.0))
    translation.store(node.output[0], output, order)


def layer_norm(translation: Translation, node: Node) -> None:
    order = translation.order(node.input[0])
    output = _standardised(translation, node, first_axis=attribute(node, "axis", -1) % len(order))
    for kind, name in zip(("MUL", "ADD"), filter(None, node.input[1:]), strict=False):
        output = translation.combine(kind, output, translation.read(name, order))
    translation.store(node.output[0], output, order)


def instance_norm(translation: Translation, node: Node) -> None:
    scale, bias = map(translation.graph.fixed, node.input[1:])
    _store_scaled(translation, node, _standardised(translation, node, first_axis=2), scale, bias)


def batch_norm(translation: Translation, node: Node) -> None:
    """One that follows no convolution, and so was not folded into it."""
    weight, bias, mean, variance = map(translation.graph.fixed, node.input[1:])
    scale = weight / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    source = translation.read(node.input[0], translation.order(node.input[0]))
    _store_scaled(translation, node, source, scale, bias - mean * scale)


def _steps_if_int8(translation: Translation, node: Node) -> Steps | None:
    return translation.calibrated(node.output[0]) if translation.stays_int8(node) else None


def _apply(translation: Translation, node: Node, kind: str, steps: Steps | None = None, options: object = None) -> None:
    """Translate a node into one operator that keeps its input's shape."""
    order = translation.order(node.input[0])
    source = translation.operand(node.input[0], order, in_int8=steps is not None)
    translation.store(node.output[0], translation.writer.operator(kind, [source], source.shape, steps, options), order)


def _clipped(translation: Translation, tensor: Tensor, low: float, high: float) -> Tensor:
    if low > -np.inf:
        tensor = translation.combine("MAXIMUM", tensor, low)
    if high < np.inf:
        tensor = translation.combine("MINIMUM", tensor, high)
    return tensor


def _reduced(
    translation: Translation, kind: str, tensor: Tensor, axes: Sequence[int], steps: Steps | None = None
) -> Tensor:
    shape = [1 if axis in axes else side for axis, side in enumerate(tensor.shape)]
    inputs = [tensor, translation.writer.integers(sorted(axes))]
    return translation.writer.operator(kind, inputs, shape, steps, schema.ReducerOptionsT(keepDims=True))


def _standardised(translation: Translation, node: Node, first_axis: int) -> Tensor:
    """A norm's input, with a mean of 0 and a variance of 1 over ONNX's axes from `first_axis` on."""
    order = translation.order(node.input[0])
    axes = [order.index(axis) for axis in range(first_axis, len(order))]
    source = translation.read(node.input[0], order)
    centred = translation.combine("SUB", source, _reduced(translation, "MEAN", source, axes))
    variance = _reduced(translation, "MEAN", translation.combine("MUL", centred, centred), axes)
    variance = translation.combine("ADD", variance, attribute(node, "epsilon", 1e-5))
    return translation.combine("MUL", centred, translation.writer.operator("RSQRT", [variance], variance.shape))


def _store_scaled(translation: Translation, node: Node, tensor: Tensor, scale: np.ndarray, bias: np.ndarray) -> None:
    """End a norm with a scale and a bias for each channel."""
    order = translation.order(node.input[0])
    shape = [-1 if axis == 1 else 1 for axis in order]
    scaled = translation.combine("MUL", tensor, scale.reshape(shape))
    translation.store(node.output[0], translation.combine("ADD", scaled, bias.reshape(shape)), order)


TRANSLATORS = {
    **dict.fromkeys(_FUNCTIONS, function),
    **dict.fromkeys([*_FLOAT_PAIRS, *_FUSING_PAIRS], pair),
    **dict.fromkeys(_REDUCTIONS, reduction),
    "Relu": clip,
    "Clip": clip,
    "Gelu": gelu,
    "Sigmoid": sigmoid,
    "HardSigmoid": hard_sigmoid,
    "HardSwish": hard_swish,
    "LeakyRelu": leaky_relu,
    "Softmax": softmax,
    "LayerNormalization": layer_norm,
    "InstanceNormalization": instance_norm,
    "BatchNormalization": batch_norm,
}
