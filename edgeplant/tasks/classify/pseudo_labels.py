"""Guesses the classes of unlabelled photos, from frozen features of them and of labelled ones."""

from __future__ import annotations

import math

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

_NEIGHBOURS = 10
_NEIGHBOURS_SHARE = 0.6  # of a photo's smoothed guess
_SPREADS = 3  # rounds of smoothing
_COMPARED = 4096  # photos among which neighbours are sought, so that time grows in step with the target
_ROUNDS = 10  # of estimating the mix of classes
_TRUST = 0.6  # in the guessed mix of classes: with more, an early bias feeds on itself


def guess_classes(source: np.ndarray, class_id: np.ndarray, classes: int, target: np.ndarray) -> np.ndarray:
    """A linear classifier's probabilities, (target photos, classes), smoothed over photos that look alike.

    The target's mean differs from the source's by its place, which is taken away, and by its mix of classes, which
    must stay. So the mix and the guesses are estimated in turn.
    """
    source, target = source.astype(np.float32), target.astype(np.float32)
    present, class_id = np.unique(class_id, return_inverse=True)
    means = np.array([source[class_id == index].mean(axis=0) for index in range(len(present))])
    centre = means.mean(axis=0)
    centred = target - target.mean(axis=0)
    probe = LogisticRegression(C=3, class_weight="balanced", max_iter=1000).fit(normalize(source - centre), class_id)
    nearest = _nearest(normalize(centred), len(present))
    guesses = probe.predict_proba(normalize(target - centre))
    for _ in range(_ROUNDS):
        mix = np.bincount(guesses.argmax(axis=1), minlength=len(present)) / len(target)
        own = probe.predict_proba(normalize(centred + np.float32(_TRUST * mix @ (means - centre))))
        guesses = own
        for _ in range(_SPREADS):  # label spreading (Zhou and others, 2003)
            guesses = (1 - _NEIGHBOURS_SHARE) * own + _NEIGHBOURS_SHARE * guesses[nearest].mean(axis=1)
    return guesses @ np.eye(classes)[present]


def _nearest(features: np.ndarray, classes: int) -> np.ndarray:
    """Each photo's nearest others, (photos, neighbours). A small target gets fewer, as fewer share its class."""
    count = min(_NEIGHBOURS, math.ceil(len(features) / classes / 4))
    found = []
    for part in np.array_split(np.arange(len(features)), math.ceil(len(features) / _COMPARED)):
        unlike = -features[part] @ features[part].T
        np.fill_diagonal(unlike, np.inf)
        found.append(part[np.argpartition(unlike, count - 1, axis=1)[:, :count]])
    return np.concatenate(found)
