"""NDWPSO (Scientific Reports, 2024, s41598-024-59034-2), for one objective or for several.

It has the paper's parts: a start by elite opposition, an inertia that falls along a curve, a jump out of stagnation,
and late on the whale's spiral and DE/best/2. The curve and the constants are our own, since only the paper's
introduction was at hand, and time is the share of the budget that is spent. With several objectives, a leader from the
front takes the best point's place.
"""

from __future__ import annotations

import math

import numpy as np

from edgeplant.search.swarm import Move, Swarm

_MOST_INERTIA = 0.9
_LEAST_INERTIA = 0.4
_STRONG_PULL = 2.0
_WEAK_PULL = 0.75
_STAGNANT_ITERATIONS = 3
_JUMP_SHARE = 0.3  # of the moves of a stagnant swarm
_LATE = 0.6  # the share of the budget from which spiral and differential moves are made
_DIFFERENCE = 0.5  # differential evolution's F
_CROSSOVER = 0.8


class Ndwpso(Swarm):
    def _start(self, particle: int, draw: int) -> Move:
        """Each of the second half starts opposite one of the first half, the best first."""
        position, velocity = super()._start(particle, draw)
        rank = particle - math.ceil(len(self._positions) / 2)
        if draw or rank < 0 or not self._personal_best:
            return position, velocity
        known = list(self._personal_best.values())
        elites = sorted(known, key=lambda point: sum(self._beats(other, point) for other in known))
        return 1 - elites[rank % len(elites)].position, velocity

    def _move(self, particle: int) -> Move:
        rng = self._rng
        here = self._positions[particle]
        leader = self._leader()
        time = min(self.progress, 1.0)
        stagnant = self._unimproved >= _STAGNANT_ITERATIONS * len(self._positions)
        if leader is not None and stagnant and rng.random() < _JUMP_SHARE:
            return self._mutated(leader, np.arange(len(here)), math.ceil(len(here) / 4), 0.5), np.zeros(len(here))
        if leader is None or time < _LATE or rng.random() < 0.5:
            inertia = _LEAST_INERTIA + (_MOST_INERTIA - _LEAST_INERTIA) * (1 - time) ** 2
            pulls = _STRONG_PULL + (_WEAK_PULL - _STRONG_PULL) * np.array([[time], [1 - time]])
            return self._flown(particle, inertia, pulls * rng.random((2, len(here))))
        if rng.random() < 0.5:
            turn = rng.uniform(-1, 1)
            moved = leader + np.abs(leader - here) * math.exp(turn) * math.cos(2 * math.pi * turn)
        else:
            bests = np.array([point.position for point in self._personal_best.values()] or [here])
            a, b, c, d = bests[rng.choice(len(bests), 4, replace=len(bests) < 4)]
            moved = np.where(rng.random(len(here)) < _CROSSOVER, leader + _DIFFERENCE * (a - b + c - d), here)
        return np.where(self._categorical, leader, moved.clip(0, 1)), self._velocities[particle].copy()
