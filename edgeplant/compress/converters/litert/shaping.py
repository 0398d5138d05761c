"""Translates the operators that only move values. They work in whichever type reaches them."""

from __future__ import annotations

import onnx
from ai_edge_litert import schema_py_generated as schema

from edgeplant.compress.converters.litert.translation import CHANNELS_LAST, Translation, plain
from edgeplant.compress.ptq.graph import Node, attribute

_HALF_PIXEL = (b"half_pixel", b"pytorch_half_pixel")


def identity(translation: Translation, node: Node) -> None:
    """Also a cast to float, which every tensor stands for already."""
    if attribute(node, "to", onnx.TensorProto.FLOAT) != onnx.TensorProto.FLOAT:
        raise ValueError(f"{node.name} casts to another type than float")
    order = translation.order(node.input[0])
    translation.store(node.output[0], translation.as_stored(node.input[0], order), order)


def transpose(translation: Translation, node: Node) -> None:
    """The stored values stay where they are, and their axes get new numbers."""
    order = translation.order(node.input[0])
    permutation = attribute(node, "perm", plain(len(order))[::-1])
    new_order = tuple(permutation.index(axis) for axis in order)
    translation.store(node.output[0], translation.as_stored(node.input[0], order), new_order)


def reshape(translation: Translation, node: Node) -> None:
    source = translation.as_stored(node.input[0], plain(translation.rank(node.input[0])))
    shape = translation.graph.shapes[node.output[0]]
    translation.store(node.output[0], translation.reshape(source, shape), plain(len(shape)))


def concat(translation: Translation, node: Node) -> None:
    name = node.output[0]
    varying = [part for part in node.input if part not in translation.graph.constants]
    order = translation.order(varying[0])
    in_int8 = len(varying) == len(node.input) and translation.stays_int8(node)
    steps = translation.calibrated(name) if in_int8 else None
    parts = [translation.read(part, order, steps) for part in node.input]
    options = schema.ConcatenationOptionsT(axis=order.index(attribute(node, "axis") % len(order)))
    output = translation.writer.operator("CONCATENATION", parts, translation.shape(name, order), steps, options)
    translation.store(name, output, order)


def split(translation: Translation, node: Node) -> None:
    order = translation.order(node.input[0])
    source = translation.as_stored(node.input[0], order)
    axis = order.index(attribute(node, "axis", 0) % len(order))
    starts = [0] * len(order)
    for name in node.output:
        shape = translation.shape(name, order)
        translation.store(name, translation.slice(source, starts, shape), order)
        starts[axis] += shape[axis]


def strided_slice(translation: Translation, node: Node) -> None:
    graph = translation.graph
    order = translation.order(node.input[0])
    source = translation.as_stored(node.input[0], order)
    firsts = graph.argument(node, 1, "starts")
    axes = graph.argument(node, 3, "axes", range(len(firsts)))
    starts = [0] * len(order)
    strides = [1] * len(order)
    for axis, first, stride in zip(axes, firsts, graph.argument(node, 4, "steps", [1] * len(firsts)), strict=True):
        stored_axis = order.index(axis % len(order))
        starts[stored_axis] = slice(first, None, stride).indices(source.shape[stored_axis])[0]
        strides[stored_axis] = stride
    shape = translation.shape(node.output[0], order)
    if set(strides) == {1}:
        translation.store(node.output[0], translation.slice(source, starts, shape), order)
        return
    ends = [start + count * stride for start, count, stride in zip(starts, shape, strides, strict=True)]
    # Going backwards, an end before the first place would count from the last.
    options = schema.StridedSliceOptionsT(endMask=sum(1 << axis for axis, end in enumerate(ends) if end < 0))
    inputs = [source, *map(translation.writer.integers, (starts, ends, strides))]
    output = translation.writer.operator("STRIDED_SLICE", inputs, shape, source.steps, options)
    translation.store(node.output[0], output, order)


def gather(translation: Translation, node: Node) -> None:
    source = translation.as_stored(node.input[0], plain(translation.rank(node.input[0])))
    axis = attribute(node, "axis", 0) % len(source.shape)
    indices = translation.graph.fixed(node.input[1]) % source.shape[axis]
    shape = translation.graph.shapes[node.output[0]]
    if indices.size == 1:  # as a slice, for which XNNPACK has a kernel
        starts = [indices.item() if each == axis else 0 for each in range(len(source.shape))]
        sides = [1 if each == axis else side for each, side in enumerate(source.shape)]
        output = translation.reshape(translation.slice(source, starts, sides), shape)
    else:
        inputs = [source, translation.writer.integers(indices)]
        output = translation.writer.operator("GATHER", inputs, shape, source.steps, schema.GatherOptionsT(axis=axis))
    translation.store(node.output[0], output, plain(len(shape)))


def pad(translation: Translation, node: Node) -> None:
    graph = translation.graph
    order = translation.order(node.input[0])
    amounts = graph.argument(node, 1, "pads")
    if attribute(node, "mode", b"constant") != b"constant" or min(amounts) < 0 or len(amounts) != 2 * len(order):
        raise ValueError(f"{node.name} does not pad each axis with a constant")
    value = graph.argument(node, 2, "value", 0.0)
    source = translation.read(node.input[0], order) if value else translation.as_stored(node.input[0], order)
    pads = [(amounts[axis], amounts[len(order) + axis]) for axis in order]
    translation.store(node.output[0], translation.pad(source, pads, value), order)


def resize(translation: Translation, node: Node) -> None:
    mode = attribute(node, "mode", b"nearest")
    places = attribute(node, "coordinate_transformation_mode", b"half_pixel")
    if mode == b"nearest" and places == b"asymmetric" and attribute(node, "nearest_mode") == b"floor":
        kind, options = "RESIZE_NEAREST_NEIGHBOR", schema.ResizeNearestNeighborOptionsT()
    elif mode == b"linear" and places in (*_HALF_PIXEL, b"align_corners") and not attribute(node, "antialias"):
        kind = "RESIZE_BILINEAR"
        is_half_pixel = places in _HALF_PIXEL
        options = schema.ResizeBilinearOptionsT(alignCorners=not is_half_pixel, halfPixelCenters=is_half_pixel)
    else:
        raise ValueError(f"{node.name} resizes by {mode.decode()} with {places.decode()} coordinates")
    source = translation.as_stored(node.input[0], CHANNELS_LAST)
    shape = translation.shape(node.output[0], CHANNELS_LAST)
    if shape[3] != source.shape[3]:
        raise ValueError(f"{node.name} resizes a tensor whose channels are not first")
    inputs = [source, translation.writer.integers(shape[1:3])]
    output = translation.writer.operator(kind, inputs, shape, source.steps, options)
    translation.store(node.output[0], output, CHANNELS_LAST)


TRANSLATORS = {
    **dict.fromkeys(("Cast", "Dropout", "Identity"), identity),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), reshape),
    "Transpose": transpose,
    "Concat": concat,
    "Split": split,
    "Slice": strided_slice,
    "Gather": gather,
    "Pad": pad,
    "Resize": resize,
}
