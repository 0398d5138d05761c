"""Decide where to cut lesions, and healthy tissue, from a photo."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from edgeplant.data.dataset import Sample, Shape
from edgeplant.data.masks import instances, shape_mask
from edgeplant.data.outlines import pixel_box
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.vote import HEALTHY, crop_box, is_leaf, is_lesion

Box = tuple[int, int, int, int]  # left, top, right, bottom in whole pixels; the last two are exclusive
_HEALTHY_CROPS_ACROSS = 8  # in a photo with no lesion to take the size from, this many fit along its shorter side


@dataclass(frozen=True)
class CropSettings:
    """The options of `edgeplant data crops`, checked on creation."""

    margin: float = 0.1  # added on each side, as a share of the lesion's width or height
    min_size: int = 8  # pixels, of the lesion's shorter side before the margin
    healthy: int = 0  # crops of healthy tissue to cut from each photo
    healthy_class: str = HEALTHY
    square: bool = False  # as a vote cuts them

    def __post_init__(self) -> None:
        if not 0 <= self.margin < math.inf:
            raise EdgeplantError(f"--margin must be 0 or more, such as 0.1 for a tenth; got {self.margin}.")
        if self.min_size < 1:
            raise EdgeplantError(f"--min-size must be 1 or more pixels; got {self.min_size}.")
        if self.healthy < 0:
            raise EdgeplantError(f"--healthy must be 0 or more crops a photo; got {self.healthy}.")
        if not self.healthy_class.strip():
            raise EdgeplantError("--healthy-class is empty. Give a class name.")


def plan_crops(
    sample: Sample, settings: CropSettings, on_leaf: bool, avoid: Sequence[Shape] = ()
) -> tuple[list[tuple[str, Box]], Counter[str]]:
    """Return the class and box of each crop, and the count of those not made, by reason.

    Healthy crops touch no lesion, whether or not it is cut, and nothing in `avoid`. With `on_leaf`, they lie
    wholly on the class `leaf`. They depend on this photo alone, so they stay put as the dataset grows.
    """
    shapes = instances(sample)
    lesions = [shape for shape in shapes if is_lesion(shape.label)]
    crops: list[tuple[str, Box]] = []
    missed: Counter[str] = Counter()
    for shape in lesions:
        left, top, right, bottom = pixel_box(shape.xyxy, sample.size_wh)
        crop = shape.label, crop_box((left, top, right, bottom), settings.margin, sample.size_wh, settings.square)
        if shape.crowd:
            missed["crowd"] += 1
        elif right <= left or bottom <= top:
            missed["outside"] += 1
        elif min(right - left, bottom - top) < settings.min_size:
            missed["small"] += 1
        elif crop in crops:
            missed["repeated"] += 1
        else:
            crops.append(crop)
    if settings.healthy:
        leaves = [shape for shape in shapes if is_leaf(shape.label)] if on_leaf else None
        blocked = _unhealthy(sample.size_wh, [*lesions, *avoid], leaves)
        # Lesion-sized, or a classifier could tell the two apart by scale.
        sizes = [(right - left, bottom - top) for _, (left, top, right, bottom) in crops]
        if not sizes:
            side = min(sample.size_wh) // _HEALTHY_CROPS_ACROSS
            sizes = [(side, side)]
        boxes = _healthy_boxes(blocked, sizes, settings, np.random.default_rng(int(sample.digest, 16)))
        crops += [(settings.healthy_class, box) for box in boxes]
        missed["no_room"] += settings.healthy - len(boxes)
    return crops, missed


def _unhealthy(size_wh: tuple[int, int], lesions: list[Shape], leaves: list[Shape] | None) -> np.ndarray:
    """Return (height, width) uint8 that is 1 within any lesion's box, and off the leaves if those are known."""
    if leaves is None:
        blocked = np.zeros(size_wh[::-1], np.uint8)
    else:
        blocked = np.ones(size_wh[::-1], np.uint8)
        for leaf in leaves:
            if leaf.has_outline:
                blocked[shape_mask(leaf, size_wh)] = 0
            else:
                blocked[window(pixel_box(leaf.xyxy, size_wh))] = 0
    for lesion in lesions:
        blocked[window(pixel_box(lesion.xyxy, size_wh))] = 1
    return blocked


def _healthy_boxes(
    blocked: np.ndarray, sizes: list[tuple[int, int]], settings: CropSettings, rng: np.random.Generator
) -> list[Box]:
    """Place boxes at random on the free pixels, and mark them in `blocked`. One that does not fit is shrunk."""
    boxes: list[Box] = []
    while len(boxes) < settings.healthy:
        width, height = (max(side, settings.min_size) for side in sizes[rng.integers(len(sizes))])
        sums = cv2.integral(blocked)
        free = _free_corners(sums, width, height)
        while not free.any():
            if width == height == settings.min_size:
                return boxes
            width, height = (max(side * 2 // 3, settings.min_size) for side in (width, height))
            free = _free_corners(sums, width, height)
        per_row = free.sum(axis=1)
        top = int(rng.choice(len(free), p=per_row / per_row.sum()))
        left = int(rng.choice(np.flatnonzero(free[top])))
        boxes.append((left, top, left + width, top + height))
        blocked[window(boxes[-1])] = 1
    return boxes


def _free_corners(sums: np.ndarray, width: int, height: int) -> np.ndarray:
    """Tell from an integral image whether a box of this size is empty, for each place of its top left corner."""
    return sums[height:, width:] - sums[:-height, width:] == sums[height:, :-width] - sums[:-height, :-width]


def window(box: Box) -> tuple[slice, slice]:
    """Return the rows and columns that index a box in an image."""
    left, top, right, bottom = box
    return slice(top, bottom), slice(left, right)
