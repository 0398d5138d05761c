"""Translates convolutions, pooling and matrix products."""

from __future__ import annotations

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgeplant.compress.converters.litert.flatbuffer import Tensor
from edgeplant.compress.converters.litert.quantization import least_weight_scales
from edgeplant.compress.converters.litert.translation import CHANNELS_LAST, Translation, plain
from edgeplant.compress.ptq.graph import Node, attribute

Pads = list[tuple[int, int]]  # before and after, for the height and the width
_NO_PAD = (0, 0)
_PER_CHANNEL_PRODUCT_VERSION = 12  # an older runtime would use the first channel's scale for all, so it must refuse


def convolution(translation: Translation, node: Node) -> None:
    weights = _planar_weights(translation, node).transpose(CHANNELS_LAST)
    in_int8 = translation.may_round(node)
    source = translation.operand(node.input[0], CHANNELS_LAST, in_int8)
    strides = attribute(node, "strides", (1, 1))
    dilations = attribute(node, "dilations", (1, 1))
    span = [dilation * (side - 1) + 1 for side, dilation in zip(weights.shape[1:3], dilations, strict=True)]
    pads, is_same = _pads(translation, node, span, strides)
    if not is_same:
        source = translation.pad(source, [_NO_PAD, *pads, _NO_PAD])
    name, steps, activation = translation.fuse_activation(node, in_int8)
    settings = {
        "padding": schema.Padding.SAME if is_same else schema.Padding.VALID,
        "strideH": strides[0],
        "strideW": strides[1],
        "dilationHFactor": dilations[0],
        "dilationWFactor": dilations[1],
        "fusedActivationFunction": activation,
    }
    groups = attribute(node, "group", 1)
    if groups > 1 and weights.shape[3] == 1:
        kind, channel_axis = "DEPTHWISE_CONV_2D", 3
        options = schema.DepthwiseConv2DOptionsT(depthMultiplier=len(weights) // groups, **settings)
    else:
        kind, channel_axis = "CONV_2D", 0
        options = schema.Conv2DOptionsT(**settings)
    inputs = [source, *_weights_and_bias(translation, node, source, weights, channel_axis)]
    output = translation.writer.operator(kind, inputs, translation.shape(name, CHANNELS_LAST), steps, options)
    translation.store(name, output, CHANNELS_LAST)


def transposed_convolution(translation: Translation, node: Node) -> None:
    """LiteRT works out the whole output, from which ONNX's padding is then cut."""
    weights = _planar_weights(translation, node).transpose(1, 2, 3, 0)
    in_int8 = translation.may_round(node)
    source = translation.operand(node.input[0], CHANNELS_LAST, in_int8)
    strides = attribute(node, "strides", (1, 1))
    top, left, _, _ = attribute(node, "pads", (0, 0, 0, 0))
    is_padded_by_rule = attribute(node, "auto_pad", b"").startswith(b"SAME") or attribute(node, "output_shape")
    if attribute(node, "group", 1) > 1 or max(attribute(node, "dilations", [1])) > 1 or is_padded_by_rule:
        raise ValueError(f"{node.name} is a transposed convolution with groups, dilation or automatic padding")
    name = node.output[0]
    shape = translation.shape(name, CHANNELS_LAST)
    reached = (np.subtract(source.shape[1:3], 1) * strides + weights.shape[1:3]).tolist()
    whole = (shape[0], max(reached[0], top + shape[1]), max(reached[1], left + shape[2]), shape[3])
    weight_tensor, bias = _weights_and_bias(translation, node, source, weights, channel_axis=0)
    output = translation.writer.operator(
        "TRANSPOSE_CONV",
        [translation.writer.integers(whole), weight_tensor, source, bias],
        whole,
        translation.calibrated(name) if in_int8 else None,
        schema.TransposeConvOptionsT(padding=schema.Padding.VALID, strideH=strides[0], strideW=strides[1]),
    )
    translation.store(name, translation.slice(output, (0, top, left, 0), shape), CHANNELS_LAST)


def max_pool(translation: Translation, node: Node) -> None:
    pads, is_same = _pool_pads(translation, node)
    source = translation.as_stored(node.input[0], CHANNELS_LAST)
    if not is_same and translation.graph.is_made_by(node.input[0], "Relu"):  # a zero then beats no value
        source = translation.pad(source, [_NO_PAD, *pads, _NO_PAD])
    elif not is_same and np.any(pads):
        source = translation.read(node.input[0], CHANNELS_LAST)
        source = translation.pad(source, [_NO_PAD, *pads, _NO_PAD], float(np.finfo(np.float32).min))
    translation.store(node.output[0], _pool(translation, node, "MAX_POOL_2D", source, is_same), CHANNELS_LAST)


def average_pool(translation: Translation, node: Node) -> None:
    """Average with a padding of zeros, and make up for those that ONNX would not have counted."""
    pads, _ = _pool_pads(translation, node)
    source = translation.read(node.input[0], CHANNELS_LAST)
    padded = translation.pad(source, [_NO_PAD, *pads, _NO_PAD])
    output = _pool(translation, node, "AVERAGE_POOL_2D", padded, is_same=False)
    kernel = attribute(node, "kernel_shape")
    strides = attribute(node, "strides", (1, 1))
    counted_pads = attribute(node, "pads", (0, 0, 0, 0)) if attribute(node, "count_include_pad") else (0, 0, 0, 0)
    counts = []
    for axis in (0, 1):
        starts = np.arange(output.shape[1 + axis]) * strides[axis] - pads[axis][0]
        ends = np.minimum(starts + kernel[axis], source.shape[1 + axis] + counted_pads[2 + axis])
        counts.append(ends - np.maximum(starts, -counted_pads[axis]))
    factors = math.prod(kernel) / np.outer(*counts)
    if (factors != 1).any():
        output = translation.combine("MUL", output, factors[None, :, :, None])
    translation.store(node.output[0], output, CHANNELS_LAST)


def gemm(translation: Translation, node: Node) -> None:
    if attribute(node, "transA"):
        raise ValueError(f"{node.name} is a linear layer whose input is transposed")
    weights = attribute(node, "alpha", 1.0) * translation.graph.fixed(node.input[1])
    weights = weights if attribute(node, "transB") else weights.T
    bias = attribute(node, "beta", 1.0) * _bias(translation, node, len(weights))
    _linear(translation, node, weights, bias)


def matmul(translation: Translation, node: Node) -> None:
    graph = translation.graph
    weights = graph.constants.get(node.input[1])
    if weights is not None and weights.ndim == 2:
        _linear(translation, node, weights.T, bias=None)
        return
    ranks = [graph.constants[name].ndim if name in graph.constants else translation.rank(name) for name in node.input]
    inputs = [translation.read(name, plain(rank)) for name, rank in zip(node.input, ranks, strict=True)]
    shape = graph.shapes[node.output[0]]
    output = translation.writer.operator("BATCH_MATMUL", inputs, shape, options=schema.BatchMatMulOptionsT())
    translation.store(node.output[0], output, plain(len(shape)))


def _linear(translation: Translation, node: Node, weights: np.ndarray, bias: np.ndarray | None) -> None:
    """In INT8, LiteRT rounds the input by its own range and gives floats, since logits in 256 steps would tie."""
    writer = translation.writer
    order = plain(translation.rank(node.input[0]))
    if translation.int8 is not None and translation.may_round(node):
        weight_tensor = writer.quantized(*translation.int8.round_weights(weights))
        version = _PER_CHANNEL_PRODUCT_VERSION
    else:
        weight_tensor = writer.floats(weights)
        version = 1
    output = writer.operator(
        "FULLY_CONNECTED",
        [translation.read(node.input[0], order), weight_tensor, None if bias is None else writer.floats(bias)],
        translation.shape(node.output[0], order),
        options=schema.FullyConnectedOptionsT(keepNumDims=True, asymmetricQuantizeInputs=True),
        version=version,
    )
    translation.store(node.output[0], output, order)


def _planar_weights(translation: Translation, node: Node) -> np.ndarray:
    weights = translation.graph.fixed(node.input[1])
    if weights.ndim != 4:
        raise ValueError(f"{node.name} is a convolution in {weights.ndim - 2} dimensions, and not in 2")
    return weights


def _bias(translation: Translation, node: Node, channels: int) -> np.ndarray:
    return np.broadcast_to(np.ravel(translation.graph.argument(node, 2, "bias", 0.0)), channels)


def _weights_and_bias(
    translation: Translation, node: Node, source: Tensor, weights: np.ndarray, channel_axis: int
) -> tuple[Tensor, Tensor]:
    """Add them in the type of the layer's input. The weights' output channels move from axis 0 to `channel_axis`."""
    writer = translation.writer
    bias = _bias(translation, node, len(weights))
    if translation.int8 is None or source.steps is None:
        return writer.floats(weights.swapaxes(0, channel_axis)), writer.floats(bias)
    integers, scales = translation.int8.round_weights(weights, least_weight_scales(bias, source.steps))
    bias_scales = scales * source.steps.scale
    return (
        writer.quantized(integers.swapaxes(0, channel_axis), scales, channel_axis),
        writer.quantized(np.round(bias / bias_scales).astype(np.int32), bias_scales),
    )


def _pads(translation: Translation, node: Node, span: list[int], strides: list[int]) -> tuple[Pads, bool]:
    """The padding that a node's windows reach into, and whether it is what LiteRT's SAME adds by itself."""
    sides = translation.graph.shapes[node.input[0]][2:]
    counts = translation.graph.shapes[node.output[0]][2:]
    rule = attribute(node, "auto_pad", b"NOTSET")
    pads = []
    is_same = True
    for axis in (0, 1):
        total = max(0, (counts[axis] - 1) * strides[axis] + span[axis] - sides[axis])
        by_rule = {b"SAME_UPPER": total // 2, b"SAME_LOWER": total - total // 2}
        before = by_rule.get(rule, attribute(node, "pads", (0, 0))[axis])
        pads.append((before, max(0, total - before)))
        is_same &= before == total // 2 and counts[axis] == math.ceil(sides[axis] / strides[axis])
    return pads, is_same


def _pool_pads(translation: Translation, node: Node) -> tuple[Pads, bool]:
    kernel = attribute(node, "kernel_shape")
    if len(kernel) != 2 or max(attribute(node, "dilations", [1])) > 1:
        raise ValueError(f"{node.name} pools with dilation, or not in 2 dimensions")
    return _pads(translation, node, kernel, attribute(node, "strides", (1, 1)))


def _pool(translation: Translation, node: Node, kind: str, source: Tensor, is_same: bool) -> Tensor:
    height, width = attribute(node, "kernel_shape")
    down, across = attribute(node, "strides", (1, 1))
    options = schema.Pool2DOptionsT(
        padding=schema.Padding.SAME if is_same else schema.Padding.VALID,
        strideH=down,
        strideW=across,
        filterHeight=height,
        filterWidth=width,
    )
    shape = translation.shape(node.output[0], CHANNELS_LAST)
    return translation.writer.operator(kind, [source], shape, source.steps, options)


TRANSLATORS = {
    "Conv": convolution,
    "ConvTranspose": transposed_convolution,
    "MaxPool": max_pool,
    "AveragePool": average_pool,
    "Gemm": gemm,
    "MatMul": matmul,
}
