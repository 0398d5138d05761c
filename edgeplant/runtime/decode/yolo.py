"""Decodes a YOLO's outputs, which cover the places of all its grids, finest first and row by row.

`scores`, (1, classes, places), are probabilities. `sides`, (1, 4 * bins, places), tell how far a box reaches to the
left, top, right and bottom, in cells: as logits over the bins, or with one bin, directly. A model of instances adds
`coefficients`, (1, n, places), which weigh its `prototypes`, (1, n, height, width), into the logits of a mask.

Boxes are worked out here, and only at the few places that are confident enough. That is faster than doing it for
every place in the graph, and leaves no geometry there for INT8 to round.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import cv2
import numpy as np

from edgeplant.runtime.masks import Mask
from edgeplant.runtime.preprocess import Window
from edgeplant.runtime.results import Boxes

if TYPE_CHECKING:
    from edgeplant.runtime.decode import Outputs, Postprocess

MAX_CANDIDATES = 5000  # for one window, before overlapping boxes are dropped
MAX_BOXES = 300  # for one window, after that


def decode(post: Postprocess, outputs: Outputs, classes: int, input_wh: tuple[int, int], window: Window) -> Boxes:
    """The confident boxes of one window, in the photo's pixels, without those that overlap a better one."""
    scores = outputs[0][0]
    sides = outputs[1][0]
    has_masks = len(outputs) > 2
    if len(scores) != classes:
        raise ValueError(f"it lists {classes} classes and the model has {len(scores)}")
    places = np.flatnonzero(scores.max(axis=0) >= post.confidence)
    if not len(places):
        return Boxes(np.empty((0, 4)), np.empty(0, np.float32), class_id=places, masks=() if has_masks else None)

    # A candidate is a class at one of those places.
    place_scores = scores[:, places]
    if post.best_class_only:
        class_id = place_scores.argmax(axis=0)
        which_place = np.arange(len(places))
    else:
        class_id, which_place = np.nonzero(place_scores >= post.confidence)
    order = np.argsort(-place_scores[class_id, which_place], kind="stable")[:MAX_CANDIDATES]
    class_id, which_place = class_id[order], which_place[order]
    confidence = place_scores[class_id, which_place]
    xyxy = _boxes(sides[:, places], grid_cells(input_wh, post.strides)[places])[which_place]

    kept = _suppress(xyxy, confidence, class_id, post.nms_iou)
    xyxy = window.clip(window.to_photo(xyxy[kept]))
    masks = None
    if has_masks:
        coefficients = outputs[2][0][:, places[which_place[kept]]].T
        prototypes = outputs[3][0]
        masks = tuple(
            _mask(box, weights, prototypes, input_wh, window) for box, weights in zip(xyxy, coefficients, strict=True)
        )
    return Boxes(xyxy, confidence[kept], class_id[kept], masks)


@functools.lru_cache(maxsize=16)
def grid_cells(input_wh: tuple[int, int], strides: tuple[int, ...]) -> np.ndarray:
    """The cells, (places, 3): each one's centre as x and y, and its side, all in the input's pixels."""
    levels = []
    for stride in strides:
        y, x = np.mgrid[: input_wh[1] // stride, : input_wh[0] // stride].reshape(2, -1)
        levels.append(np.stack([x + 0.5, y + 0.5, np.ones(len(x))], axis=1) * stride)
    return np.concatenate(levels)


def _boxes(sides: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """The boxes, (n, 4) in the input's pixels, from the `sides`, (4 * bins, n), at these cells."""
    bins = len(sides) // 4
    if bins > 1:
        logits = sides.reshape(4, bins, -1)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        sides = np.arange(bins, dtype=np.float32) @ weights / weights.sum(axis=1)
    reach = sides.T * cells[:, 2:]
    return np.concatenate([cells[:, :2] - reach[:, :2], cells[:, :2] + reach[:, 2:]], axis=1)


def _suppress(xyxy: np.ndarray, confidence: np.ndarray, class_id: np.ndarray, iou: float) -> np.ndarray:
    """The indices that non-maximum suppression keeps within each class, most confident first."""
    apart = class_id[:, None] * (xyxy.max() - xyxy.min() + 1)
    xywh = np.concatenate([xyxy[:, :2] + apart, xyxy[:, 2:] - xyxy[:, :2]], axis=1)
    for count in (3 * MAX_BOXES, len(xywh)):  # its time is quadratic, and the first few often fill the list
        kept = np.asarray(cv2.dnn.NMSBoxes(xywh[:count].tolist(), confidence[:count].tolist(), 0.0, iou), np.intp)
        if kept.size >= MAX_BOXES or count >= len(xywh):
            break
    return kept.ravel()[:MAX_BOXES]


def _mask(
    xyxy: np.ndarray, weights: np.ndarray, prototypes: np.ndarray, input_wh: tuple[int, int], window: Window
) -> Mask:
    """One object's mask, for which the prototypes are weighed and enlarged under its box alone."""
    left, top, right, bottom = map(math.ceil, xyxy)
    if right <= left or bottom <= top:
        return Mask.of(np.zeros((0, 0), bool), (left, top))
    shrink = prototypes.shape[2] / input_wh[0]
    # The centres of the first and last pixel, where a prototype's own centres are whole numbers.
    x0, y0, x1, y1 = window.to_input(np.array([left + 0.5, top + 0.5, right - 0.5, bottom - 0.5])) * shrink - 0.5
    x, y = max(0, math.floor(x0)), max(0, math.floor(y0))
    under = prototypes[:, y : math.floor(y1) + 2, x : math.floor(x1) + 2]
    logits = (weights @ under.reshape(len(weights), -1)).reshape(under.shape[1:])
    step_x, step_y = window.scale[:2] * shrink
    enlarged = cv2.warpAffine(
        logits,
        np.array([[step_x, 0, x0 - x], [0, step_y, y0 - y]]),
        (right - left, bottom - top),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return Mask.of(enlarged > 0, (left, top))
