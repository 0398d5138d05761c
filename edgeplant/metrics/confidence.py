"""How far a classifier's confidence can be trusted, and the temperature and threshold that make it so."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from edgeplant.metrics.intervals import wilson
from edgeplant.runtime.colours import Colours, green_of
from edgeplant.store.score import Reliability

BINS, CURVE_POINTS = 10, 100
PALETTES, STRANGE_SHARE = 16, 0.02
MOST_LIKENESS = 0.9  # however alike the val photos are, a slight change of light is not strange
TEMPERATURES = 0.25, 20.0


@dataclass(frozen=True)
class Threshold:
    confidence: float  # below it, an answer is `unsure`
    met: bool  # False if no threshold reaches the error rate; this one then comes nearest


def fit_temperature(logits: np.ndarray, truth: np.ndarray) -> float:
    """The divisor of (photos, classes) logits under which the true class indices are likeliest (Guo and others, 2017).

    As in Platt scaling, each label is doubted by 1 / (photos + 2), or a val split with no mistake would drive it to 0.
    """
    doubt = 1 / (len(truth) + 2)
    targets = np.full(logits.shape, doubt / (logits.shape[1] - 1))
    targets[np.arange(len(truth)), truth] = 1 - doubt

    def loss(exponent: float) -> float:
        return float(-(targets * log_softmax(logits / math.exp(exponent), axis=1)).sum())

    return math.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES), method="bounded").x)


def fit_threshold(confidence: np.ndarray, right: np.ndarray, max_error: float) -> Threshold:
    """The one that answers the most photos within the error rate, counting one mistake more than these have."""
    levels, answered, wrong = _from_the_top(confidence, right)
    risk = (wrong + 1) / (answered + 1)
    last = np.flatnonzero(risk <= max(max_error, risk.min()))[-1]
    # Midway to the next photo, so that another CPU's rounding moves neither across it.
    return Threshold(float(levels[last : last + 2].mean()), bool(risk[last] <= max_error))


def fit_colours(palettes: np.ndarray) -> Colours:
    """A few typical palettes, and a likeness that most photos reach even where they had no say in those."""
    from sklearn.cluster import KMeans  # which takes seconds to import, and would hold up a search's start

    def typical(some: np.ndarray) -> np.ndarray:
        count = min(PALETTES, max(1, len(np.unique(some, axis=0)) // 4))
        centres = KMeans(count, n_init=1, random_state=0).fit(some.astype(float)).cluster_centers_
        return centres / np.linalg.norm(centres, axis=1, keepdims=True)

    folds = np.arange(len(palettes)) % 4
    held_out = [(palettes[folds == fold], palettes[folds != fold]) for fold in np.unique(folds)]
    similarity = np.concatenate([(own @ typical(rest if len(rest) else own).T).max(axis=1) for own, rest in held_out])
    least = min(MOST_LIKENESS, float(np.quantile(similarity, STRANGE_SHARE)))
    green = float(np.quantile(list(map(green_of, palettes)), STRANGE_SHARE / 2)) / 2
    return Colours(tuple(map(tuple, typical(palettes).round(3).tolist())), least, green)


def reliability(confidence: np.ndarray, right: np.ndarray, unsure: np.ndarray | None = None) -> Reliability:
    """From each photo's confidence, whether its likeliest class is the true one, and whether the model abstained."""
    place = np.minimum((confidence * BINS).astype(int), BINS - 1)
    photos, sure, hits = (np.bincount(place, weights, BINS) for weights in (None, confidence, right))
    _, answered, wrong = _from_the_top(confidence, right)
    shown = np.unique(np.linspace(0, len(answered) - 1, CURVE_POINTS).round().astype(int))
    count, mistakes = (0, 0) if unsure is None else (int((~unsure).sum()), int((~unsure & ~right).sum()))
    return Reliability(
        calibration_error=float(np.abs(sure - hits).sum() / len(right)),
        bins=[(int(n), float(c / n), float(h / n)) for n, c, h in zip(photos, sure, hits, strict=True) if n],
        risk_coverage=[(float(answered[i] / len(right)), float(wrong[i] / answered[i])) for i in shown],
        mean_risk=float(np.average(wrong / answered, weights=np.diff(answered, prepend=0))),
        coverage=None if unsure is None else count / len(right),
        answered_error=mistakes / count if count else None,
        answered_error_interval=wilson(mistakes, count) if count else None,
    )


def _from_the_top(confidence: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct confidence, falling, with the photos and the mistakes at or above it."""
    levels, place = np.unique(-confidence, return_inverse=True)
    return -levels, np.bincount(place).cumsum(), np.bincount(place, ~right).cumsum()
