"""A multi-objective particle swarm, after OMOPSO (Sierra and Coello, 2005).

Leaders are drawn from an archive of non-dominated points by crowding distance, and some moves are mutated. Beside
what swarm.py lists, it departs from the paper in that some moves go along the front, by the difference of two of its
points, which carries the swarm over a front's gaps.
"""

from __future__ import annotations

import numpy as np

from edgeplant.search.swarm import Move, Swarm

_MUTATED_SHARE = 1 / 3  # of moves
_ALONG_SHARE = 0.1


class Mopso(Swarm):
    def _move(self, particle: int) -> Move:
        rng = self._rng
        if len(self._archive) > 2 and rng.random() < _ALONG_SHARE:
            drawn = rng.choice(len(self._archive), 3, replace=False)
            start, first, second = (self._archive[index].position for index in drawn)
            moved = np.where(self._categorical, start, (start + rng.uniform(0.5, 1.5) * (first - second)).clip(0, 1))
            return moved, np.zeros(len(moved))
        inertia = rng.uniform(0.1, 0.5)
        pulls = rng.uniform(1.5, 2.5, 2) * rng.random(2)
        moved, velocity = self._flown(particle, inertia, pulls)
        if len(moved) and rng.random() < _MUTATED_SHARE:
            index = rng.integers(len(moved))
            moved[index] = rng.random() if self._categorical[index] else np.clip(rng.normal(moved[index], 0.4), 0, 1)
        return moved, velocity
