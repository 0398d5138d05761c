"""Decodes an R-CNN's outputs, which have a row for each box, most confident first.

They are `scores`, (n,), `boxes`, (n, 4) in the input's pixels, `class_ids`, (n,), and from a model of instances
`masks`, (n, side, side): probabilities that span the box.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import cv2
import numpy as np

from edgeplant.runtime.masks import Mask
from edgeplant.runtime.preprocess import Window
from edgeplant.runtime.results import Boxes

if TYPE_CHECKING:
    from edgeplant.runtime.decode import Outputs, Postprocess


def decode(post: Postprocess, outputs: Outputs, classes: int, _: tuple[int, int], window: Window) -> Boxes:
    """The confident boxes of one window, in the photo's pixels."""
    scores, boxes, class_ids = outputs[:3]
    kept = np.flatnonzero(scores >= post.confidence)
    xyxy = window.to_photo(boxes[kept])
    masks = None
    if len(outputs) > 3:
        masks = tuple(_mask(box, outputs[3][index], window) for box, index in zip(xyxy, kept, strict=True))
    return Boxes(window.clip(xyxy), scores[kept], class_ids[kept].astype(np.intp), masks)


def _mask(xyxy: np.ndarray, probabilities: np.ndarray, window: Window) -> Mask:
    """Paste a mask as torchvision does: with a border of zeros, so that it fades out at the box's edge."""
    margin = (xyxy[2:] - xyxy[:2]) / len(probabilities)
    outer = np.concatenate([xyxy[:2] - margin, xyxy[2:] + margin]).astype(int) + np.array([0, 0, 1, 1])
    left, top, right, bottom = window.clip(outer).tolist()
    if right <= left or bottom <= top:
        return Mask.of(np.zeros((0, 0), bool), (left, top))
    enlarged = cv2.resize(np.pad(probabilities, 1), (outer[2:] - outer[:2]).tolist(), interpolation=cv2.INTER_LINEAR)
    visible = enlarged[top - outer[1] : bottom - outer[1], left - outer[0] : right - outer[0]]
    return Mask.of(visible > 0.5, (left, top))
