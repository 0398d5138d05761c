"""Matches found objects with true ones, by COCO's rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from faster_coco_eval.core import mask as coco_mask

from edgeplant.data.dataset import Sample
from edgeplant.data.masks import patch_rle, shape_rle
from edgeplant.runtime.results import Boxes, Result

IOUS = np.linspace(0.5, 0.95, 10)
# These stand in place of a true object's index.
FALSE = -1
IGNORED = -2  # a box on a crowd is neither right nor wrong


@dataclass(frozen=True)
class Objects:
    """One photo's true or found objects, in COCO's terms."""

    xywh: np.ndarray  # (n, 4)
    class_id: np.ndarray
    confidence: np.ndarray  # falling
    crowd: np.ndarray
    rles: list[dict[str, Any]] | None  # with these, overlaps are those of the masks

    def __len__(self) -> int:
        return len(self.class_id)

    def take(self, indices: np.ndarray) -> Objects:
        rles = None if self.rles is None else [self.rles[index] for index in indices]
        return Objects(self.xywh[indices], self.class_id[indices], self.confidence[indices], self.crowd[indices], rles)


def true_objects(sample: Sample, classes: Sequence[str], outlined: bool) -> Objects:
    """A photo's labelled objects, with their masks if they are to be `outlined`."""
    shapes = sample.shapes
    rles = None
    if outlined:
        rles = [_rle(shape_rle(shape, sample.size_wh), sample.size_wh) for shape in shapes]
    return Objects(
        xywh=_xywh(np.array([shape.xyxy for shape in shapes]).reshape(-1, 4)),
        class_id=np.array([classes.index(shape.label) for shape in shapes], int),
        confidence=np.ones(len(shapes)),
        crowd=np.array([shape.crowd for shape in shapes], bool),
        rles=rles,
    )


def found_objects(boxes: Boxes, size_wh: tuple[int, int]) -> Objects:
    """A model's objects in a photo of this size, with their masks if it gave any."""
    objects = _without_masks(boxes)
    if boxes.masks is None:
        return objects
    rles = [_rle(patch_rle(mask.patch(), mask.corner_xy, size_wh), size_wh) for mask in boxes.masks]
    return replace(objects, rles=rles)


def match(found: Objects, truth: Objects) -> np.ndarray:
    """The true object that each found one takes, or FALSE or IGNORED: (found, IOUS). The surest chooses first."""
    matches = np.full((len(found), len(IOUS)), FALSE)
    if not len(found) or not len(truth):
        return matches
    crowd = truth.crowd.astype(int).tolist()
    if found.rles is None:
        overlaps = coco_mask.iou(found.xywh, truth.xywh, crowd)
    else:
        overlaps = coco_mask.iou(found.rles, truth.rles, crowd)
    overlaps = np.where(found.class_id[:, None] == truth.class_id, overlaps, 0)
    free = np.tile(~truth.crowd, (len(IOUS), 1))
    for index in np.flatnonzero(overlaps.max(axis=1) >= IOUS[0]):
        enough = overlaps[index] >= IOUS[:, None]
        offered = np.where(enough & free, overlaps[index], 0)
        best = offered.argmax(axis=1)
        taken = offered.any(axis=1)
        on_a_crowd = (enough & truth.crowd).any(axis=1)
        matches[index, on_a_crowd] = IGNORED
        matches[index, taken] = best[taken]
        free[taken, best[taken]] = False
    return matches


@dataclass(frozen=True)
class Outcome:
    """How one photo's answer fares against its labels, at an IoU of 0.5."""

    matches: np.ndarray  # for each found object, the true one that it takes, or FALSE or IGNORED
    missed: np.ndarray  # the true objects that none takes

    @classmethod
    def of(cls, matches: np.ndarray, truth: Objects) -> Outcome:
        return cls(matches, np.setdiff1d(np.flatnonzero(~truth.crowd), matches))


def outcome_of(answer: Result, sample: Sample) -> Outcome:
    """Match an answer's boxes, or its masks if it has them, with the photo's shapes."""
    assert answer.boxes is not None
    truth = true_objects(sample, answer.classes, outlined=answer.boxes.masks is not None)
    return Outcome.of(match(found_objects(answer.boxes, sample.size_wh), truth)[:, 0], truth)


def confusions(found: Objects, truth: Objects, classes: int) -> np.ndarray:
    """Count one photo's objects, (true class, found class), with the background last on both sides.

    A false box that lies on a missed object has called it by another class.
    """
    counts = np.zeros((classes + 1, classes + 1), int)
    outcome = Outcome.of(match(found, truth)[:, 0], truth)
    right = found.class_id[outcome.matches >= 0]
    np.add.at(counts, (right, right), 1)
    false, missed = found.take(np.flatnonzero(outcome.matches == FALSE)), truth.take(outcome.missed)
    as_one_class = [replace(each, class_id=np.zeros(len(each), int)) for each in (false, missed)]
    rest = Outcome.of(match(*as_one_class)[:, 0], missed)
    true_class = np.append(missed.class_id, classes)[rest.matches]  # FALSE is the last index
    np.add.at(counts, (true_class, false.class_id), 1)
    np.add.at(counts, (missed.class_id[rest.missed], classes), 1)
    return counts


def shared_objects(first: Boxes, second: Boxes) -> float:
    """The share of all boxes that have their like in the other set: of their class, with an IoU of 0.5 or more."""
    total = len(first) + len(second)
    if not total:
        return 1.0
    matches = match(_without_masks(first), _without_masks(second))
    return 2 * int((matches[:, 0] >= 0).sum()) / total


def same_objects(first: Boxes, second: Boxes) -> bool:
    """Whether every box has its like in the other set."""
    return shared_objects(first, second) == 1


def _without_masks(boxes: Boxes) -> Objects:
    no_crowd = np.zeros(len(boxes), bool)
    return Objects(_xywh(boxes.xyxy), boxes.class_id, boxes.confidence.astype(float), crowd=no_crowd, rles=None)


def _xywh(xyxy: np.ndarray) -> np.ndarray:
    return np.concatenate([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]], axis=1).astype(float)


def _rle(counts: str, size_wh: tuple[int, int]) -> dict[str, Any]:
    return {"size": [size_wh[1], size_wh[0]], "counts": counts.encode()}
