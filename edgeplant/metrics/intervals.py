"""Confidence intervals, all at 95%."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from edgeplant.store.score import Interval

_Z = 1.959964  # the normal distribution's 97.5th percentile
_RESAMPLES = 1000


def wilson(right: int, total: int) -> Interval:
    """Wilson's score interval for a proportion."""
    centre = (right + _Z**2 / 2) / (total + _Z**2)
    half = _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4) / (total + _Z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def paired_difference(first: np.ndarray, second: np.ndarray) -> tuple[float, Interval]:
    """The accuracy of `first` less that of `second`, from which of the same photos each got right.

    The interval is Agresti and Min's: half a photo added to each cell keeps it honest when few answers differ.
    """
    gained, lost = int((first & ~second).sum()), int((~first & second).sum())
    total = len(first) + 2
    centre = (gained - lost) / total
    half = _Z * math.sqrt(gained + lost + 1 - (gained - lost) ** 2 / total) / total
    return (gained - lost) / len(first), (max(-1.0, centre - half), min(1.0, centre + half))


def bootstrap(counts: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]) -> Interval:
    """A seeded percentile interval for a statistic of column sums, resampling the rows of `counts`, (photos, n).

    `statistic` maps sums, (resamples, n), to values, (resamples,).
    """
    rows, repeats = np.unique(counts, axis=0, return_counts=True)  # few rows differ, however many photos there are
    return middle_95(statistic(resample(repeats).astype(float) @ rows))


def resample(repeats: np.ndarray) -> np.ndarray:
    """How many photos of each kind a seeded bootstrap draws, (resamples, kinds), given how many there are."""
    return np.random.default_rng(0).multinomial(repeats.sum(), repeats / repeats.sum(), _RESAMPLES)


def middle_95(values: np.ndarray) -> Interval:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
