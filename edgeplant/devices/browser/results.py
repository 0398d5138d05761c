"""Turning a page's answer for a photo, as web/device/results.js packs it, into a Result that is safe to score."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgeplant.devices.browser.messages import BadMessageError, Fields
from edgeplant.runtime.masks import Mask
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.segments import ClassMap

_MOST_BOXES = 10_000  # twice what a tiled photo gives
_MOST_PROBABILITY = 1.001  # with rounding


def read_result(sent: Fields, like: Result, photo_wh: tuple[int, int]) -> Result:
    """`like` is any result of the same bundle. It has the classes and rules, and says which parts there must be."""
    count = len(like.classes)
    probabilities = sent.numbers("probabilities", count, _MOST_PROBABILITY)
    if len(probabilities) != count:
        raise BadMessageError(f"it has {len(probabilities)} probabilities for {count} classes")
    result = replace(
        like,
        probabilities=np.array(probabilities, like.probabilities.dtype),
        labels=tuple(like.classes[index] for index in sent.counts("labels", count, most=count - 1)),
    )
    if like.unsure is not None:
        result = replace(result, unsure=sent.flag("unsure"))
    if like.boxes is not None:
        result = replace(result, boxes=_boxes(sent, count, like.boxes.masks is not None, photo_wh))
    if like.segments is not None:
        class_id, lengths = _runs(sent.part("class_map"), len(like.segments.classes), photo_wh)
        class_map = ClassMap(photo_wh, np.cumsum(lengths, dtype=np.int32), class_id)
        result = replace(result, segments=replace(like.segments, class_map=class_map))
    if like.votes is not None:
        votes = {
            like.classes[each.count("class_id", count - 1)]: each.count("count") for each in sent.parts("votes", count)
        }
        result = replace(result, votes=votes)
    return result


def _boxes(sent: Fields, classes: int, have_masks: bool, photo_wh: tuple[int, int]) -> Boxes:
    boxes = sent.parts("boxes", _MOST_BOXES)
    return Boxes(
        xyxy=np.array([_xyxy(box, photo_wh) for box in boxes], float).reshape(-1, 4),
        confidence=np.array([box.number("confidence", _MOST_PROBABILITY) for box in boxes], np.float32),
        class_id=np.array([box.count("class_id", classes - 1) for box in boxes], int),
        masks=tuple(_mask(box.part("mask"), photo_wh) for box in boxes) if have_masks else None,
    )


def _xyxy(sent: Fields, photo_wh: tuple[int, int]) -> list[float]:
    xyxy = sent.numbers("xyxy", 4, most=max(photo_wh))
    if len(xyxy) != 4 or xyxy[2] > photo_wh[0] or xyxy[3] > photo_wh[1]:
        raise BadMessageError("a box is not within the photo")
    return xyxy


def _mask(sent: Fields, photo_wh: tuple[int, int]) -> Mask:
    left, top, right, bottom = map(int, _xyxy(sent, photo_wh))
    size_wh = (max(0, right - left), max(0, bottom - top))
    inside, lengths = _runs(sent, 2, size_wh)
    if len(inside) == 0 or inside[0]:  # a Mask's first run is outside
        lengths = np.concatenate(([0], lengths))
    return Mask((left, top), size_wh, lengths.astype(np.int32))


def _runs(sent: Fields, classes: int, size_wh: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the value and the length of each run of pixels."""
    pixels = size_wh[0] * size_wh[1]
    values = np.array(sent.counts("values", pixels, most=classes - 1), np.uint8)
    lengths = np.array(sent.counts("lengths", pixels, most=pixels), np.int64)
    if len(values) != len(lengths) or lengths.sum() != pixels or (values[1:] == values[:-1]).any():
        raise BadMessageError(f"its runs do not make up {size_wh[0]}x{size_wh[1]} pixels")
    return values, lengths
