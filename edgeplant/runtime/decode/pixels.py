"""Decodes a segmenter's output, which is `logits`, (1, classes, height, width), on a grid that spans the input."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING

import cv2
import numpy as np

from edgeplant.runtime.decode.enlarging import best_classes
from edgeplant.runtime.preprocess import Layout, Window
from edgeplant.runtime.results import Result
from edgeplant.runtime.segments import ClassMap, Segments

if TYPE_CHECKING:
    from edgeplant.runtime.decode import Outputs, Postprocess


def decode(
    post: Postprocess, runs: Iterable[Outputs], classes: tuple[str, ...], layout: Layout, image: str | None
) -> Result:
    """Give each pixel its best class, and each class the probability of its surest pixel."""
    assert post.severity is not None
    peaks = []

    def class_map(outputs: Outputs, window: Window) -> ClassMap:
        logits = _shown(outputs[0][0], window, layout.input_wh)
        left, top, right, bottom = window.xyxy
        peaks.append(_peak_probabilities(logits))
        return best_classes(logits, (right - left, bottom - top))

    maps = (class_map(outputs, window) for outputs, window in zip(runs, layout.windows, strict=True))
    whole = next(maps) if len(layout.windows) == 1 else _joined(maps, layout)
    return Result.of_segments(Segments(classes, whole, post.severity), functools.reduce(np.maximum, peaks), image)


def _peak_probabilities(logits: np.ndarray) -> np.ndarray:
    """Each class's highest softmax over the grid."""
    planes = logits.reshape(len(logits), -1)
    odds = planes - planes.max(axis=0)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=0)
    return odds.max(axis=1)


def _joined(maps: Iterable[ClassMap], layout: Layout) -> ClassMap:
    """One class map of the photo, from those of its tiles."""
    pixels = np.empty(layout.photo_wh[::-1], np.uint8)
    for tile, window, (left, top, right, bottom) in zip(maps, layout.windows, _own_parts(layout), strict=True):
        x, y = window.xyxy[:2]
        pixels[top:bottom, left:right] = tile.pixels()[top - y : bottom - y, left - x : right - x]
    return ClassMap.of(pixels)


def _shown(logits: np.ndarray, window: Window, input_wh: tuple[int, int]) -> np.ndarray:
    """The logits without the padding. Where its edge cuts the grid's cells, they are first enlarged to the input."""
    stride = input_wh[0] // logits.shape[2]
    (x, y), (width, height) = window.corner_xy, window.size_wh
    edges = (x, y, x + width, y + height)
    if any(edge % stride for edge in edges):
        logits = np.array([cv2.resize(plane, input_wh) for plane in logits])
        stride = 1
    left, top, right, bottom = (edge // stride for edge in edges)
    return logits[:, top:bottom, left:right]


@functools.lru_cache(maxsize=16)
def _own_parts(layout: Layout) -> list[tuple[int, int, int, int]]:
    """The box that each window decides: up to the middle of its overlaps, since a network errs most at its edge."""

    def spans(axis: int) -> dict[int, tuple[int, int]]:
        tiles = sorted({(window.xyxy[axis], window.xyxy[axis + 2]) for window in layout.windows})
        cuts = [0, *((before[1] + after[0]) // 2 for before, after in pairwise(tiles)), layout.photo_wh[axis]]
        return {start: span for (start, _), span in zip(tiles, pairwise(cuts), strict=True)}

    across, down = spans(0), spans(1)
    sides = ((across[window.xyxy[0]], down[window.xyxy[1]]) for window in layout.windows)
    return [(left, top, right, bottom) for (left, right), (top, bottom) in sides]
