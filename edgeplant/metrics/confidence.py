"""How far a classifier's confidence can be trusted, and the temperature and threshold that make it so."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from edgeplant.metrics.intervals import wilson
from edgeplant.runtime.colours import Colours, green_of
from edgeplant.store.score import Reliability

BINS = 10  # of the reliability diagram
CURVE_POINTS = 100  # at most, of the risk-coverage curve
TEMPERATURES = 0.25, 20.0  # the least and the most
PALETTES = 16  # typical ones, at most
PHOTOS_PER_PALETTE = 4  # at least
FOLDS = 4
STRANGE_SHARE = 0.02  # of the val photos, whose colours may count as strange
MOST_LIKENESS = 0.9  # however alike the val photos are, a slight change of light is not strange


@dataclass(frozen=True)
class Threshold:
    """The confidence from which a classifier answers."""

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


def helpful_temperature(logits: np.ndarray, truth: np.ndarray) -> float:
    """The fitted temperature, or 1 if that would raise the calibration error, as a few sure mistakes can make it."""
    right = logits.argmax(axis=1) == truth

    def calibration_error(temperature: float) -> float:
        return reliability(softmax(logits / temperature, axis=1).max(axis=1), right).calibration_error

    return min((1.0, fit_temperature(logits, truth)), key=calibration_error)


def fit_threshold(confidence: np.ndarray, right: np.ndarray, max_error: float) -> Threshold:
    """The threshold that answers the most photos within the error rate, counting one mistake more than they have."""
    levels, answered, wrong = _from_the_top(confidence, right)
    risk = (wrong + 1) / (answered + 1)
    last = np.flatnonzero(risk <= max(max_error, risk.min()))[-1]
    # Midway to the next photo, so that another CPU's rounding moves neither across it.
    return Threshold(float(levels[last : last + 2].mean()), bool(risk[last] <= max_error))


def fewest_photos(max_error: float) -> int:
    """How many photos, all answered rightly, `fit_threshold` needs to meet an error rate."""
    return math.ceil(1 / max_error) - 1


def fit_colours(palettes: np.ndarray) -> Colours:
    """A few typical palettes, and a likeness that most photos reach even where they had no say in those."""
    folds = np.arange(len(palettes)) % FOLDS
    likenesses = []
    for fold in np.unique(folds):
        held_out = palettes[folds == fold]
        rest = palettes[folds != fold]
        typical = _typical_palettes(rest if len(rest) else held_out)
        likenesses.append((held_out @ typical.T).max(axis=1))
    greens = [green_of(palette) for palette in palettes]
    return Colours(
        palettes=tuple(map(tuple, _typical_palettes(palettes).round(3).tolist())),
        least_likeness=min(MOST_LIKENESS, float(np.quantile(np.concatenate(likenesses), STRANGE_SHARE))),
        least_green=float(np.quantile(greens, STRANGE_SHARE / 2)) / 2,
    )


def _typical_palettes(palettes: np.ndarray) -> np.ndarray:
    from sklearn.cluster import KMeans  # which takes seconds to import, and would hold up a search's start

    count = min(PALETTES, max(1, len(np.unique(palettes, axis=0)) // PHOTOS_PER_PALETTE))
    centres = KMeans(count, n_init=1, random_state=0).fit(palettes.astype(float)).cluster_centers_
    return centres / np.linalg.norm(centres, axis=1, keepdims=True)


def reliability(confidence: np.ndarray, right: np.ndarray, unsure: np.ndarray | None = None) -> Reliability:
    """Measure reliability from each photo's confidence, whether it was right, and whether the model abstained."""
    bin_of = np.minimum((confidence * BINS).astype(int), BINS - 1)
    photos = np.bincount(bin_of, minlength=BINS)
    confidence_sums = np.bincount(bin_of, confidence, minlength=BINS)
    hits = np.bincount(bin_of, right, minlength=BINS)
    _, answered, wrong = _from_the_top(confidence, right)
    shown = np.unique(np.linspace(0, len(answered) - 1, CURVE_POINTS).round().astype(int))

    coverage = answered_error = answered_error_interval = None
    if unsure is not None:
        count = int((~unsure).sum())
        mistakes = int((~unsure & ~right).sum())
        coverage = count / len(right)
        if count:
            answered_error = mistakes / count
            answered_error_interval = wilson(mistakes, count)
    return Reliability(
        calibration_error=float(np.abs(confidence_sums - hits).sum() / len(right)),
        bins=[
            (int(photos[i]), float(confidence_sums[i] / photos[i]), float(hits[i] / photos[i]))
            for i in np.flatnonzero(photos)
        ],
        risk_coverage=[(float(answered[i] / len(right)), float(wrong[i] / answered[i])) for i in shown],
        mean_risk=float(np.average(wrong / answered, weights=np.diff(answered, prepend=0))),
        coverage=coverage,
        answered_error=answered_error,
        answered_error_interval=answered_error_interval,
    )


def _from_the_top(confidence: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each distinct confidence, falling, with the photos and the mistakes at or above it."""
    levels, place = np.unique(-confidence, return_inverse=True)
    return -levels, np.bincount(place).cumsum(), np.bincount(place, ~right).cumsum()
