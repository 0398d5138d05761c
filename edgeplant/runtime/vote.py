"""Diagnosis by lesion vote: a finder cuts out each lesion, a classifier labels it, and the commonest disease wins."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgeplant.runtime.decode.tiles import box_areas, once_each
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.stage import Stage

BACKGROUND, LEAF, HEALTHY = "background", "leaf", "healthy"  # class names with a meaning, in any letter case
FINDER, CLASSIFIER = "finder", "classifier"  # the two models' names
MAX_LESIONS = 200  # in one photo; the largest are classified
LEAST_LEAF = 0.01  # of the frame, that a segmenter must call leaf to have seen one


def is_leaf(label: str) -> bool:
    return label.casefold() == LEAF


def is_healthy(label: str) -> bool:
    return label.casefold() == HEALTHY


def is_lesion(label: str) -> bool:
    return label.casefold() not in (BACKGROUND, LEAF)


def crop_box(
    xyxy: Sequence[float], margin: float, photo_wh: tuple[int, int], square: bool = False
) -> tuple[int, int, int, int]:
    """The whole pixels of a lesion's box and its margin, within the photo. `square` first widens its shorter side."""
    (left, top), (right, bottom) = map(math.floor, xyxy[:2]), map(math.ceil, xyxy[2:])
    sides = right - left, bottom - top
    across, down = (round(margin * side + square * (0.5 + margin) * (max(sides) - side)) for side in sides)
    return max(0, left - across), max(0, top - down), min(photo_wh[0], right + across), min(photo_wh[1], bottom + down)


@dataclass(frozen=True)
class Vote:
    weight: str = "count"  # or `area`
    margin: float = 0.25  # added on each side of the square around a lesion, as a share of its side
    # Of the photo's or tile's longer side: a lesion with less area than that squared is a speck.
    min_size: float = 0.025

    def __post_init__(self) -> None:
        if self.weight not in ("count", "area") or not (0 <= self.margin <= 10 and 0 <= self.min_size <= 1):
            raise ValueError(f"this release cannot vote with {self}")

    def between(self, stages: Iterable[Stage]) -> Callable[..., Result]:
        """A finder and a classifier as one model, which is called like either."""
        finder, classifier = stages
        return partial(self._predict, finder, classifier)

    def _predict(self, finder: Stage, classifier: Stage, bgr: np.ndarray, image: str | None = None) -> Result:
        found, photo_wh = finder(bgr), (bgr.shape[1], bgr.shape[0])
        lesions = _without_specks(_lesions(found), (self.min_size * max(finder.preprocess.tile_wh or photo_wh)) ** 2)
        crops = (crop_box(xyxy, self.margin, photo_wh, square=True) for xyxy in lesions.xyxy.tolist())
        judged = [classifier(bgr[top:bottom, left:right]).probabilities for left, top, right, bottom in crops]
        probabilities = np.reshape(judged, (-1, len(classifier.classes)))
        labelled = Boxes(lesions.xyxy, probabilities.max(axis=1), probabilities.argmax(axis=1), lesions.masks)
        return self.tally(labelled, classifier.classes, found, image)

    def tally(self, lesions: Boxes, classes: tuple[str, ...], found: Result, image: str | None = None) -> Result:
        """The leaf's answer, from its lesions as the classifier labelled them and from what the finder `found`."""
        healthy = [index for index, name in enumerate(classes) if is_healthy(name)]
        weights = _areas(lesions) if self.weight == "area" else np.ones(len(lesions), int)
        weights = weights * np.array([not is_healthy(name) for name in classes])[lesions.class_id]
        votes, sure = (np.bincount(lesions.class_id, w, len(classes)) for w in (weights, weights * lesions.confidence))
        ranked = [index for index in np.lexsort((-sure, -votes)).tolist() if votes[index]]
        probabilities, winners = sure / max(1, votes.sum()), ranked[:1]
        # Where the classifier calls every lesion healthy, the two models disagree, and there is no answer.
        if healthy and not len(lesions) and _saw_leaf(found):
            winners = healthy[:1]
            probabilities[winners] = 1 - found.probabilities[_lesion_ids(found)].max(initial=0)
        return Result(
            *(classes, probabilities, tuple(classes[index] for index in winners), image),
            boxes=lesions.take(np.argsort(-lesions.confidence, kind="stable")),
            segments=found.segments,
            votes={classes[index]: int(votes[index]) for index in ranked},
        )


def _lesions(found: Result) -> Boxes:
    if found.segments is not None:
        masks = found.segments.regions(_lesion_ids(found), MAX_LESIONS)
        return Boxes.of_masks(masks, np.ones(len(masks)), np.zeros(len(masks), int))
    assert found.boxes is not None
    boxes = found.boxes.take(np.isin(found.boxes.class_id, _lesion_ids(found)))
    boxes = boxes.take(once_each(boxes))
    return boxes.take(np.argsort(-_areas(boxes), kind="stable")[:MAX_LESIONS])


def _without_specks(lesions: Boxes, least_area: float) -> Boxes:
    """Specks are mostly dirt and shadow. But a leaf that has many, and nothing larger, is not clean."""
    large = (areas := _areas(lesions)) >= least_area
    return lesions.take(large) if large.any() or areas.sum() < 2 * least_area else lesions


def _lesion_ids(found: Result) -> list[int]:
    if found.segments is not None:
        return [index for index in found.segments.rule.lesions if not is_healthy(found.segments.classes[index])]
    return [index for index, name in enumerate(found.classes) if is_lesion(name) and not is_healthy(name)]


def _saw_leaf(found: Result) -> bool:
    """A finder that knows no leaf is taken to have been shown one."""
    if found.segments is not None:
        leaf, areas = list(found.segments.rule.leaf), found.segments.areas
        return not leaf or areas[leaf].sum() >= LEAST_LEAF * areas.sum()
    return not any(map(is_leaf, found.classes)) or any(map(is_leaf, found.labels))


def _areas(boxes: Boxes) -> np.ndarray:
    if boxes.masks is not None:
        return np.array([mask.area for mask in boxes.masks], int)
    return np.ceil(box_areas(boxes.xyxy)).astype(int)
