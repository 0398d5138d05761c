"""Quality and diversity: MOPSO led by a MAP-Elites grid (Mouret and Clune, 2015), which keeps each niche's best.

The first objective is the quality. The next two, the logs of latency and size, place a point in the grid.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgeplant.search.mopso import Mopso
from edgeplant.search.swarm import Point, Proposal

Niche = tuple[int, ...]
CELL = (math.log(2) / 2, math.log(2))  # two cells to a doubling of latency, and one to a doubling of size


def niche_of(objectives: Sequence[float]) -> Niche:
    """The grid cell in which a point lies."""
    return tuple(math.floor(value / cell) for value, cell in zip(objectives[1:], CELL, strict=False))


class Qd(Mopso):
    """MOPSO whose leader is, half of the time, the elite of a random niche."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.elites: dict[Niche, Point] = {}

    def tell(self, proposal: Proposal, objectives: Sequence[float] | None, violation: float = 0.0) -> None:
        super().tell(proposal, objectives, violation)
        if objectives is not None and not violation and objectives[0] < self._elite_quality(objectives, math.inf):
            self.elites[niche_of(objectives)] = Point(proposal.position, np.array(objectives), 0.0)

    def gains(self, imagined: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """An empty niche counts as if it held a little less than the worst of the others."""
        if not self.elites:
            return np.ones(len(imagined))
        worst = max(point.objectives[0] for point in self.elites.values()) + margins[0]
        return np.array([max(0.0, self._elite_quality(row, worst) - row[0]) for row in imagined.tolist()])

    def _elite_quality(self, objectives: Sequence[float], if_empty: float) -> float:
        elite = self.elites.get(niche_of(objectives))
        return elite.objectives[0] if elite else if_empty

    def _leader(self) -> np.ndarray | None:
        if not self.elites or self._rng.random() < 0.5:
            return super()._leader()
        return list(self.elites.values())[self._rng.integers(len(self.elites))].position
