"""The score that guessing can reach. It needs only a stored score, and only the base install."""

from __future__ import annotations

import math

import numpy as np

from edgeplant.runtime.products import Product
from edgeplant.store.score import Score

_DEVIATIONS = 1.96  # one guesser in 40 is luckier than this
_STRAY_HITS = 0.01  # the mAP or IoU that boxes and pixels get by landing on something


def chance(score: Score) -> float:
    """Return the most that a model which ignores the photos would get in the main metric, short of rare luck."""
    if score.product is Product.BOXES:
        return _STRAY_HITS
    if score.product is Product.SEVERAL_LABELS:
        return _guessed_macro_f1(score)
    confusion = np.array(score.confusion, float)
    true = confusion.sum(axis=1) / max(1, confusion.sum())
    if score.product is Product.CLASS_MAP:  # painting every pixel as a class gives its share as its IoU
        return _STRAY_HITS + float(true[true > 0].min(initial=1))
    if np.count_nonzero(true) < 2:  # shuffling such photos changes nothing
        return 1 / len(true)
    answered = confusion.sum(axis=0)[: len(true)] / score.images  # without a vote's abstentions
    return _shuffled_accuracy(true, answered, score.images)


def beats_chance(score: Score) -> bool:
    """Whether the main metric is above `chance`. A perfect score is, however few the photos."""
    value = score.metrics[score.main_metric]
    return value == 1 or value > chance(score) + 1e-9


def _shuffled_accuracy(true: np.ndarray, answered: np.ndarray, photos: int) -> float:
    """The accuracy of the same answers dealt out at random, from each class's share of the labels and of the answers.

    This is the test of Cohen's kappa against 0. Unlike the commonest class's share, it is fair to a model that gives
    up some accuracy to find a rare disease.
    """
    mean = float(true @ answered)
    variance = (mean + mean**2 - float((true * answered) @ (true + answered))) / photos
    return min(1.0, mean + _DEVIATIONS * math.sqrt(max(0.0, variance)))


def _guessed_macro_f1(score: Score) -> float:
    """The F1 of giving every photo every label, which is the best guess, and what luck adds to the model's answers."""
    photos = score.images
    present = np.array([row.images for row in score.per_class if row.images], float)
    claimed = np.array([row.right + row.wrong for row in score.per_class if row.images], float)
    hits_variance = present * claimed * (photos - present) * (photos - claimed) / photos**3  # hypergeometric
    deviation = math.sqrt((hits_variance * (2 / (present + claimed)) ** 2).sum())
    best_guess = (2 * present / (present + photos)).sum()
    return min(1.0, float(best_guess + _DEVIATIONS * deviation) / max(1, len(present)))
