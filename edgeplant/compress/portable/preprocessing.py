"""`runtime.preprocess` as ONNX nodes, for a photo whose size is known only when the model runs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeplant.compress.portable.expressions import Value
from edgeplant.runtime.illumination import MAX_GAIN
from edgeplant.runtime.preprocess import PADDING, Preprocess

Pair = tuple[Value, Value]  # across and down, each one float
_WHOLE = 2048  # OpenCV weighs two pixels in so many parts
_PILLOW_FILTERS: dict[str, dict[str, Any]] = {
    "bilinear": {"mode": "linear"},
    "bicubic": {"mode": "cubic", "cubic_coeff_a": -0.5},
}


@dataclass(frozen=True)
class Placement:
    """Where the whole photo lies in the input. With a crop, it reaches beyond it."""

    photo_wh: Pair
    corner_xy: Pair
    size_wh: Pair


@dataclass(frozen=True)
class _Taps:
    """Along one axis, the two pixels between which each new one lies, and the second's weight in parts of _WHOLE."""

    first: Value
    second: Value
    weight: Value


def model_input(photo: Value, preprocess: Preprocess) -> tuple[Value, Placement]:
    """Turn (height, width, 3) uint8 RGB into the model's input, which still lacks its batch axis."""
    builder = photo.builder
    placement = _placement((photo.side(1), photo.side(0)), preprocess)
    if preprocess.pillow_filter:
        pixels = _resized_as_pillow(photo, placement.size_wh, preprocess.pillow_filter)
    elif preprocess.antialias:
        pixels = _resized_as_opencv(_shrunk(photo, placement.size_wh), placement.size_wh)
    else:
        pixels = _resized_as_opencv(photo, placement.size_wh)
    if preprocess.grey_world:
        pixels = _grey_world(pixels)
    if preprocess.color == "bgr":
        pixels = pixels.take([2, 1, 0], axis=2)

    width, height = preprocess.size_wh
    x, y = placement.corner_xy
    if preprocess.crops:
        pixels = pixels.cut(0, y * -1, height).cut(1, x * -1, width)
    elif preprocess.resize == "letterbox":
        right = builder.constant(width) - x - placement.size_wh[0]
        bottom = builder.constant(height) - y - placement.size_wh[1]
        pixels = pixels.op("Pad", builder.vector(y, x, 0, bottom, right, 0), PADDING)
    return pixels.reshape(height, width, 3), placement  # so that the engine knows the network's shapes beforehand


def _placement(photo_wh: Pair, preprocess: Preprocess) -> Placement:
    photo_width, photo_height = photo_wh
    constant = photo_width.builder.constant
    input_width, input_height = map(constant, preprocess.size_wh)
    width, height = (constant(math.floor(side / preprocess.crop_pct)) for side in preprocess.size_wh)
    width_in_shape = height * photo_width / photo_height  # the width that keeps the photo's shape at that height
    height_in_shape = width * photo_height / photo_width
    if preprocess.resize == "letterbox":
        width = width_in_shape.op("Round").op("Clip", 1, width)
        height = height_in_shape.op("Round").op("Clip", 1, height)
    elif preprocess.resize == "crop":
        width = width_in_shape.op("Floor").op("Max", width)
        height = height_in_shape.op("Floor").op("Max", height)
    rounding = "Round" if preprocess.crops else "Floor"
    corner_xy = ((input_width - width) / 2).op(rounding), ((input_height - height) / 2).op(rounding)
    return Placement(photo_wh, corner_xy, (width, height))


def _shrunk(pixels: Value, size_wh: Pair) -> Value:
    """The first step of an antialiased resize: to twice the size, or else by half along the long sides, or none."""
    sides = pixels.side(1), pixels.side(0)
    is_far_larger = (sides[0] > size_wh[0] * 4) | (sides[1] > size_wh[1] * 4)
    taps = []
    for side, wanted in zip(sides, size_wh, strict=True):
        divisor = (side > wanted * 2).to(np.float32) + 1
        count = is_far_larger.choose(wanted * 2, (side / divisor).op("Round"))
        taps.append(_taps(side, count, span=is_far_larger.choose(side, count * divisor)))
    return _interpolated(pixels, *taps)


def _resized_as_opencv(pixels: Value, size_wh: Pair) -> Value:
    width, height = pixels.side(1), pixels.side(0)
    return _interpolated(pixels, _taps(width, size_wh[0], span=width), _taps(height, size_wh[1], span=height))


def _taps(side: Value, count: Value, span: Value) -> _Taps:
    """For `count` new pixels that span so many old ones, along an axis that has `side`."""
    index = side.builder.constant(0).op("Range", count, 1)
    place = ((index * 2 + 1) * span - count) / (count * 2)  # divided last, so that it is rounded only once
    before = place.op("Floor")
    first, second = (each.op("Clip", 0, side - 1).to(np.int64) for each in (before, before + 1))
    return _Taps(first, second, ((place - before) * _WHOLE).op("Round").to(np.int32))


def _interpolated(pixels: Value, across: _Taps, down: _Taps) -> Value:
    """OpenCV's INTER_LINEAR, in its own integer arithmetic. It reads only the pixels that it needs."""
    whole = pixels.builder.constant(_WHOLE, np.int32)
    rightwards = across.weight.with_axes(1)
    downwards = down.weight.with_axes(1, 2)

    def share_of(row_indices: Value, weight: Value) -> Value:
        rows = pixels.take(row_indices)
        left, right = (rows.take(columns, axis=1).to(np.int32) for columns in (across.first, across.second))
        return (left * (whole - rightwards) + right * rightwards) / 2**4 * weight / 2**16

    return ((share_of(down.first, whole - downwards) + share_of(down.second, downwards) + 2) / 4).to(np.uint8)


def _resized_as_pillow(pixels: Value, size_wh: Pair, filter_name: str) -> Value:
    planes = pixels.op("Transpose", perm=(2, 0, 1)).with_axes(0)
    inputs = [planes, None, None, pixels.builder.vector(1, 3, size_wh[1], size_wh[0])]
    settings = _PILLOW_FILTERS[filter_name]
    (resized,) = pixels.builder.node("Resize", inputs, np.uint8, antialias=1, exclude_outside=1, **settings)
    return resized.take(0).op("Transpose", perm=(1, 2, 0))


def _grey_world(pixels: Value) -> Value:
    values = pixels.to(np.float32)
    means = values.reduce("ReduceMean", 0, 1).op("Max", 1)
    gains = (means.reduce("ReduceMean", 0) / means).op("Min", MAX_GAIN)
    return (values * gains).op("Round").op("Min", 255).to(np.uint8)
