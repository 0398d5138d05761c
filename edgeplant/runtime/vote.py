"""Diagnosis by lesion vote: a finder cuts out each lesion, a classifier labels it, and the commonest disease wins."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from edgeplant.runtime.decode.tiles import box_areas, once_each
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.stage import Stage

# Class names with a meaning, in any letter case.
BACKGROUND = "background"
LEAF = "leaf"
HEALTHY = "healthy"
# The two models' names.
FINDER = "finder"
CLASSIFIER = "classifier"
_NEGATIONS = ("not", "non", "un")
WEIGHTS = ("count", "area", "evidence")  # what a lesion's vote weighs
MAX_LESIONS = 200  # in one photo; the largest are classified
LEAST_LEAF = 0.01  # of the frame, that a segmenter must call leaf to have seen one


def is_leaf(label: str) -> bool:
    return label.casefold() == LEAF


@lru_cache(maxsize=1024)  # a vote asks of every class, for every frame
def is_healthy(label: str) -> bool:
    """Whether a class's name has the word healthy, as `Tomato___healthy` does, and no negation just before it."""
    words = re.findall("[a-z]+", label.casefold())
    return any(word == HEALTHY and before not in _NEGATIONS for before, word in pairwise(["", *words]))


def is_lesion(label: str) -> bool:
    """Whether a class marks a patch of a leaf, be it diseased or healthy."""
    return label.casefold() not in (BACKGROUND, LEAF)


def is_disease(label: str) -> bool:
    return is_lesion(label) and not is_healthy(label)


def crop_box(
    xyxy: Sequence[float], margin: float, photo_wh: tuple[int, int], square: bool = False
) -> tuple[int, int, int, int]:
    """Return a lesion's box and margin, in whole pixels within the photo. `square` first widens its shorter side."""
    left, top = map(math.floor, xyxy[:2])
    right, bottom = map(math.ceil, xyxy[2:])
    longer_side = max(right - left, bottom - top)

    def padding(side: int) -> int:
        shortfall = longer_side - side if square else 0
        return round(margin * side + (0.5 + margin) * shortfall)

    across = padding(right - left)
    down = padding(bottom - top)
    return max(0, left - across), max(0, top - down), min(photo_wh[0], right + across), min(photo_wh[1], bottom + down)


@dataclass(frozen=True)
class Vote:
    """The rules by which a leaf's lesions are cut out, and elect its disease."""

    weight: str = "count"  # one of WEIGHTS
    margin: float = 0.25  # added on each side of the square around a lesion, as a share of its side
    # Of the photo's or tile's longer side: a lesion with less area than that squared is a speck.
    min_size: float = 0.025

    def __post_init__(self) -> None:
        if self.weight not in WEIGHTS or not (0 <= self.margin <= 10 and 0 <= self.min_size <= 1):
            raise ValueError(f"this release cannot vote with {self}")

    def between(self, stages: Iterable[Stage]) -> Callable[..., Result]:
        """Join a finder and a classifier into one model, which is called like either."""
        finder, classifier = stages
        return partial(self._predict, finder, classifier)

    def lesions(self, found: Result, preprocess: Preprocess, photo_wh: tuple[int, int]) -> Boxes:
        """The lesions that vote, of those in the result of a finder with this preprocessing."""
        view_wh = photo_wh if preprocess.tile_wh is None else preprocess.tile_wh
        return _without_specks(_lesions(found), least_area=(self.min_size * max(view_wh)) ** 2)

    def _predict(self, finder: Stage, classifier: Stage, bgr: np.ndarray, image: str | None = None) -> Result:
        found = finder(bgr)
        photo_wh = (bgr.shape[1], bgr.shape[0])
        lesions = self.lesions(found, finder.preprocess, photo_wh)
        boxes = (crop_box(xyxy, self.margin, photo_wh, square=True) for xyxy in lesions.xyxy.tolist())
        by_lesion = classifier.probabilities(bgr[top:bottom, left:right] for left, top, right, bottom in boxes)
        labelled = Boxes(lesions.xyxy, by_lesion.max(axis=1), by_lesion.argmax(axis=1), lesions.masks)
        votes, probabilities = self._tally(labelled, by_lesion, classifier.classes)
        labels = tuple(votes)[:1]
        # Only a leaf with no lesion is healthy. Where every lesion is judged healthy, the two models disagree.
        healthy = [index for index, name in enumerate(classifier.classes) if is_healthy(name)]
        if healthy and len(lesions) == 0 and _saw_leaf(found):
            winner = _likeliest(healthy, classifier, bgr)
            labels = (classifier.classes[winner],)
            probabilities[winner] = 1 - found.probabilities[_lesion_ids(found)].max(initial=0)
        return Result(
            classifier.classes,
            probabilities,
            labels,
            image,
            boxes=labelled.take(np.argsort(-labelled.confidence, kind="stable")),
            segments=found.segments,
            votes=votes,
        )

    def _tally(
        self, lesions: Boxes, by_lesion: np.ndarray, classes: tuple[str, ...]
    ) -> tuple[dict[str, int], np.ndarray]:
        """Return each disease's votes, the winner first, and each class's share of the votes times its confidence.

        `by_lesion` has the classifier's probabilities, (lesions, classes).
        """
        weights = _areas(lesions) if self.weight == "area" else np.ones(len(lesions), int)
        is_healthy_class = np.array([is_healthy(name) for name in classes])
        weights[is_healthy_class[lesions.class_id]] = 0
        votes = np.bincount(lesions.class_id, weights, minlength=len(classes))
        if self.weight == "evidence":
            # By its side, a large lesion outweighs a few spots, and a burnt tip does not outweigh a dozen.
            sides = weights * np.sqrt(_areas(lesions))
            shares = np.where(votes > 0, sides @ by_lesion, 0.0) / max(1.0, sides.sum())
            ranking = np.argsort(-shares, kind="stable")
        else:
            confident_votes = np.bincount(lesions.class_id, weights * lesions.confidence, minlength=len(classes))
            shares = confident_votes / max(1, votes.sum())
            ranking = np.lexsort((-confident_votes, -votes))
        return {classes[index]: int(votes[index]) for index in ranking.tolist() if votes[index] > 0}, shares


def _likeliest(class_ids: list[int], classifier: Stage, bgr: np.ndarray) -> int:
    """Choose among several classes, such as the healthy class of each crop, by classifying the whole photo."""
    if len(class_ids) == 1:
        return class_ids[0]
    probabilities = classifier(bgr).probabilities
    return max(class_ids, key=lambda index: probabilities[index])


def _lesions(found: Result) -> Boxes:
    """Return the largest lesions of a finder's result, each once."""
    if found.segments is not None:
        masks = found.segments.regions(_lesion_ids(found), MAX_LESIONS)
        return Boxes.of_masks(masks, np.ones(len(masks)), np.zeros(len(masks), int))
    assert found.boxes is not None
    boxes = found.boxes.take(np.isin(found.boxes.class_id, _lesion_ids(found)))
    boxes = boxes.take(once_each(boxes))
    return boxes.take(np.argsort(-_areas(boxes), kind="stable")[:MAX_LESIONS])


def _without_specks(lesions: Boxes, least_area: float) -> Boxes:
    """Drop the specks, which are mostly dirt and shadow. But a leaf that has many, and nothing larger, is not clean."""
    areas = _areas(lesions)
    is_large = areas >= least_area
    if not is_large.any() and areas.sum() >= 2 * least_area:
        return lesions
    return lesions.take(is_large)


def _lesion_ids(found: Result) -> list[int]:
    if found.segments is not None:
        return [index for index in found.segments.rule.lesions if not is_healthy(found.segments.classes[index])]
    return [index for index, name in enumerate(found.classes) if is_disease(name)]


def _saw_leaf(found: Result) -> bool:
    """Whether the photo shows a leaf. A finder that knows no leaf is taken to have been shown one."""
    if found.segments is not None:
        leaf_ids = list(found.segments.rule.leaf)
        areas = found.segments.areas
        return not leaf_ids or areas[leaf_ids].sum() >= LEAST_LEAF * areas.sum()
    return not any(map(is_leaf, found.classes)) or any(map(is_leaf, found.labels))


def _areas(boxes: Boxes) -> np.ndarray:
    if boxes.masks is not None:
        return np.array([mask.area for mask in boxes.masks], int)
    return np.ceil(box_areas(boxes.xyxy)).astype(int)
