"""A cheap prediction of a candidate's measurements, from past trials. It only ever chooses what is measured next."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from edgeplant.search.space import Settings, Space

MOST_KNOWN = 400  # the latest trials; the cost of a prediction is their cube
_LENGTH_SCALE = 0.8  # of the unit cube, over which values are alike
_NOISE = 0.003


class Surrogate:
    """A Gaussian process with fixed weights, since a search has too few trials to fit them.

    `major` tells the variables that decide the value, and `minor` those that change it a little.
    """

    def __init__(self, space: Space, spread: float, major: Callable[[str], bool], minor: Callable[[str], bool]) -> None:
        self._space = space
        self._spread = spread
        self._major = np.array([major(name) for name in space.feature_names()], bool)
        self._minor = np.array([minor(name) for name in space.feature_names()], bool)
        self._features: list[np.ndarray] = []
        self._values: list[float] = []

    def tell(self, settings: Settings, value: float) -> None:
        self._features = [*self._features[1 - MOST_KNOWN :], self._space.features(settings)]
        self._values = [*self._values[1 - MOST_KNOWN :], value]

    def predict(self, candidates: Sequence[Settings]) -> tuple[np.ndarray, np.ndarray]:
        """The predicted mean and standard deviation, each (candidates,)."""
        new = np.array([self._space.features(settings) for settings in candidates])
        variance = self._kernel(new, new).diagonal()
        if not self._values:
            return np.zeros(len(new)), self._spread * np.sqrt(variance)
        known = np.array(self._features)
        level = np.mean(self._values)
        across = self._kernel(known, new)
        weights = np.linalg.solve(self._kernel(known, known) + _NOISE * np.eye(len(known)), across)
        variance = variance - (weights * across).sum(axis=0)
        return level + (np.array(self._values) - level) @ weights, self._spread * np.sqrt(variance.clip(0))

    def _kernel(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        def rbf(columns: np.ndarray) -> np.ndarray:
            a, b = first[:, columns], second[:, columns]
            return np.exp(-((a**2).sum(1)[:, None] + (b**2).sum(1) - 2 * a @ b.T) / (2 * _LENGTH_SCALE**2))

        trend = first[:, self._major] @ second[:, self._major].T
        return 1 + 2 * trend + 0.3 * rbf(self._major) + 0.03 * rbf(self._major | self._minor)
