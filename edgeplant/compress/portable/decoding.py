"""`runtime.decode` as ONNX nodes: from a network's raw outputs to what an app shows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeplant.compress.portable.expressions import Value
from edgeplant.compress.portable.preprocessing import Placement
from edgeplant.runtime.colours import GREEN_BINS, HUES, SATURATIONS, Colours
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.decode.yolo import MAX_BOXES, grid_cells
from edgeplant.runtime.segments import NO_LEAF, Severity

MOST_MAP_SIDE = 1024  # a float for each class and pixel of a 12-megapixel photo would fill a phone's memory
Outputs = dict[str, tuple[Value, Sequence[int | str]]]  # by name, each with its shape; a word is a side that varies


@dataclass(frozen=True)
class NetworkRun:
    """A network's input and raw outputs."""

    pixels: Value  # (height, width, 3) uint8
    input_wh: tuple[int, int]
    placement: Placement
    outputs: Sequence[Value]
    shapes: Sequence[tuple[int, ...]]  # of the outputs, on a blank input


def _softmax(run: NetworkRun, post: Postprocess) -> Outputs:
    probabilities = (run.outputs[0] / post.temperature).op("Softmax")
    unsure = probabilities.reduce("ReduceMax", 1) < (post.unsure_below or 0)
    if post.colours is not None:
        unsure = unsure | _has_strange_colours(run.pixels, post.colours)
    # An integer, since not every phone's API has tensors of booleans.
    return {"probabilities": (probabilities, run.shapes[0]), "unsure": (unsure.to(np.int32), (1,))}


def _sigmoid(run: NetworkRun, post: Postprocess) -> Outputs:
    return {"probabilities": (run.outputs[0].op("Sigmoid"), run.shapes[0])}


def _has_strange_colours(pixels: Value, colours: Colours) -> Value:
    """`Colours.is_strange`, with hue and saturation as OpenCV has them in 8 bits."""
    rgb = pixels.to(np.float32).reshape(-1, 3)
    red, green, blue = (rgb.take(channel, axis=1) for channel in range(3))
    value = rgb.reduce("ReduceMax", 1)
    spread = value - rgb.reduce("ReduceMin", 1)
    if_not_red = value.equals(green).choose(blue - red + spread * 2, red - green + spread * 4)
    hue = (value.equals(red).choose(green - blue, if_not_red) * 30 / spread.op("Max", 1) + 0.5).op("Floor")
    hue = (hue < 0).choose(hue + 180, hue)
    saturation = (spread * 255 / value.op("Max", 1) + 0.5).op("Floor")
    bins = (hue / (180 / HUES)).op("Floor") * SATURATIONS + (saturation * (SATURATIONS / 256)).op("Floor")
    shares = bins.with_axes(1).equals(np.arange(HUES * SATURATIONS)).to(np.float32).reduce("ReduceMean", 0)
    green_share = shares.cut(0, GREEN_BINS.start, GREEN_BINS.stop - GREEN_BINS.start).reduce("ReduceSum", 0)
    likeness = (shares.op("Sqrt") * colours.palettes).reduce("ReduceSum", 1).reduce("ReduceMax", 0)
    return (green_share < colours.least_green) | (likeness < colours.least_likeness)


def _pixels(run: NetworkRun, post: Postprocess) -> Outputs:
    assert post.severity is not None
    classes = run.shapes[0][1]
    photo_width, photo_height = run.placement.photo_wh
    shrink = (photo_width.op("Max", photo_height) / MOST_MAP_SIDE).op("Max", 1)
    width, height = ((side / shrink).op("Round").op("Max", 1) for side in run.placement.photo_wh)
    logits = _bilinear(_without_padding(run), classes, width, height)
    class_map = logits.argmax(axis=1)
    return {
        "probabilities": (logits.op("Softmax", axis=1), (1, classes, "rows", "columns")),
        "class_map": (class_map.to(np.uint8), (1, "rows", "columns")),
        "severity": (_severity(class_map, classes, post.severity), (1,)),
    }


def _without_padding(run: NetworkRun) -> Value:
    """Where the padding's edge cuts the grid's cells, the logits are first enlarged to the input."""
    _, classes, _, columns = run.shapes[0]
    constant = run.pixels.builder.constant
    stride = run.input_wh[0] // columns
    edges = (*run.placement.corner_xy, *run.placement.size_wh)
    cuts_cells = run.pixels.builder.vector(*edges, dtype=np.float32).op("Mod", stride, fmod=1).reduce("ReduceMax", 0)
    cell = (cuts_cells > 0).choose(constant(1), stride)
    x, y, width, height = (edge / cell for edge in edges)
    input_width, input_height = (constant(side) / cell for side in run.input_wh)
    return _bilinear(run.outputs[0], classes, input_width, input_height).cut(2, y, height).cut(3, x, width)


def _bilinear(logits: Value, classes: int, width: Value, height: Value) -> Value:
    inputs = [logits, None, None, logits.builder.vector(1, classes, height, width)]
    return logits.builder.node("Resize", inputs, np.float32, mode="linear")[0]


def _severity(class_map: Value, classes: int, rule: Severity) -> Value:
    """`Severity.of`, with NaN where there is next to no leaf."""

    def share_of(class_ids: Sequence[int]) -> Value:
        is_among = class_map.builder.constant(np.isin(np.arange(classes), class_ids))
        return is_among.take(class_map).reduce("ReduceMean", 1, 2)

    lesions = share_of(rule.lesions)
    if not rule.leaf:
        return lesions
    leaf = lesions + share_of(rule.leaf)
    return (leaf > NO_LEAF).choose(lesions / leaf, np.nan)


def _yolo(run: NetworkRun, post: Postprocess) -> Outputs:
    builder = run.pixels.builder
    scores, sides = run.outputs
    cells = grid_cells(run.input_wh, post.strides)
    bins = run.shapes[1][1] // 4
    sides = sides.reshape(4, bins, len(cells))
    if bins > 1:
        sides = sides.op("Softmax", axis=1) * np.arange(bins)[:, None]
    reach = sides.reduce("ReduceSum", 1).op("Transpose") * (cells[:, 2:] * (-1, -1, 1, 1))
    xyxy = reach + np.tile(cells[:, :2], 2)
    if post.best_class_only:
        class_ids = np.arange(run.shapes[0][1])[:, None]
        scores = scores.argmax(axis=1).equals(class_ids).choose(scores, 0)

    kept = _suppress(xyxy, scores, post.nms_iou, _just_below(post.confidence))
    candidates = scores.op("GatherND", kept)
    count = builder.vector(candidates.side(0).op("Min", MAX_BOXES))
    confidence, best_first = builder.node("TopK", [candidates, count], np.float32, np.int64)
    kept = kept.take(best_first)
    return _boxes(run, post, xyxy.take(kept.take(2, axis=1)), confidence, class_id=kept.take(1, axis=1))


def _rcnn(run: NetworkRun, post: Postprocess) -> Outputs:
    confidence, xyxy, class_id = run.outputs
    return _boxes(run, post, xyxy, confidence, class_id)


def _boxes(run: NetworkRun, post: Postprocess, xyxy: Value, confidence: Value, class_id: Value) -> Outputs:
    """Map boxes, best first, to the photo. Those that are unsure or lay wholly in the padding go."""
    placement = run.placement
    corner, size, photo = (
        xyxy.builder.vector(*pair, *pair, dtype=np.float32)
        for pair in (placement.corner_xy, placement.size_wh, placement.photo_wh)
    )
    xyxy = ((xyxy - corner) * photo / size).op("Max", 0).op("Min", photo)
    left, top, right, bottom = (xyxy.take(index, axis=1) for index in range(4))
    is_real = ((right - left).op("Min", bottom - top) > 0).op("And", confidence > _just_below(post.confidence))
    xyxy, confidence, class_id = (each.op("Compress", is_real, axis=0) for each in (xyxy, confidence, class_id))
    if post.nms_across_classes:
        kept = _suppress(xyxy, confidence.with_axes(0, 1), post.nms_iou, above=0.0).take(2, axis=1)
        xyxy, confidence, class_id = (each.take(kept) for each in (xyxy, confidence, class_id))
    return {
        "boxes": (xyxy, ("boxes", 4)),
        "confidences": (confidence, ("boxes",)),
        "class_ids": (class_id.to(np.int32), ("boxes",)),
    }


def _suppress(xyxy: Value, scores: Value, iou: float, above: float) -> Value:
    """Non-maximum suppression of (places, 4) by (1, classes, places). Each row of the result indexes `scores`."""
    builder = xyxy.builder
    inputs = [xyxy.with_axes(0), scores, builder.vector(MAX_BOXES), builder.constant([iou]), builder.constant([above])]
    return builder.node("NonMaxSuppression", inputs, np.int64)[0]


def _just_below(confidence: float | None) -> float:
    return float(np.nextafter(np.float32(confidence or 0), np.float32(0)))


# By the kind of `runtime.decode.DECODERS`.
DECODERS: dict[str, Callable[[NetworkRun, Postprocess], Outputs]] = {
    "softmax": _softmax,
    "sigmoid": _sigmoid,
    "pixels": _pixels,
    "yolo": _yolo,
    "rcnn": _rcnn,
}
