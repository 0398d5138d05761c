"""Which unlabelled photos are worth labelling: those that a model is unsure of, and that are unlike each other.

Every uncertainty is from 0 to 1.
"""

from __future__ import annotations

import warnings

import cv2
import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from edgeplant.runtime.colours import palette_of
from edgeplant.runtime.products import LABELS
from edgeplant.runtime.results import Result

_BOXES_COUNTED = 5
_PALETTE_WH = (64, 64)
_SHORTLIST = 4  # photos that are clustered, for each one that is wanted
_LEAST_WEIGHT = 1e-3  # so that photos of which the model has no doubt at all are still chosen to differ


def of_one_label(probabilities: np.ndarray) -> np.ndarray:
    """How close the likeliest two classes are, along the last axis."""
    if probabilities.shape[-1] < 2:
        return 1 - probabilities[..., 0]
    best_two = np.partition(probabilities, -2, axis=-1)[..., -2:]
    return 1 - (best_two[..., 1] - best_two[..., 0])


def of_several_labels(probabilities: np.ndarray, thresholds: np.ndarray) -> float:
    """How close any class comes to its threshold."""
    return float(_closeness(probabilities, thresholds).max())


def of_boxes(confidence: np.ndarray, threshold: float) -> float:
    """How close a photo's few most doubtful boxes come to the threshold, from either side."""
    return float(np.sort(_closeness(confidence, threshold))[-_BOXES_COUNTED:].sum() / _BOXES_COUNTED)


def of_pixels(logits: np.ndarray) -> float:
    """The mean uncertainty of the pixels, from (classes, height, width)."""
    return float(of_one_label(softmax(np.moveaxis(logits, 0, -1), axis=-1)).mean())


def _closeness(probabilities: np.ndarray, threshold: np.ndarray | float) -> np.ndarray:
    """1 at the threshold, falling evenly to 0 at the probabilities 0 and 1."""
    threshold = np.clip(threshold, 1e-6, 1 - 1e-6)
    return np.minimum(probabilities / threshold, (1 - probabilities) / (1 - threshold))


def answer_descriptor(probabilities: np.ndarray) -> np.ndarray:
    """Vectors, along the last axis, whose distances are Hellinger's between the answers."""
    return np.sqrt(probabilities)


def descriptor(result: Result, bgr: np.ndarray) -> np.ndarray:
    """A vector that is alike for photos that would teach the same.

    A classifier's probabilities say which classes it confuses. Boxes and masks say little in theirs, so the photo's
    colours are added.
    """
    answer = answer_descriptor(result.probabilities)
    if result.produces <= LABELS:
        return answer
    return np.concatenate([answer, palette_of(cv2.cvtColor(cv2.resize(bgr, _PALETTE_WH), cv2.COLOR_BGR2RGB))])


def choose(uncertainty: np.ndarray, descriptors: np.ndarray, count: int) -> list[int]:
    """Return the rows of up to `count` photos, the most uncertain first, from (photos,) and (photos, values).

    The most uncertain photos are clustered by k-means, and each cluster gives its most uncertain one.
    """
    shortlist = np.argsort(-uncertainty, kind="stable")[: _SHORTLIST * count]
    if len(shortlist) <= count:
        return shortlist.tolist()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # of fewer distinct photos than clusters
        clusters = KMeans(count, n_init=1, random_state=0).fit_predict(
            descriptors[shortlist], sample_weight=np.maximum(uncertainty[shortlist], _LEAST_WEIGHT)
        )
    _, firsts = np.unique(clusters, return_index=True)
    others = np.setdiff1d(np.arange(len(shortlist)), firsts)
    return shortlist[np.union1d(firsts, others[: count - len(firsts)])].tolist()
