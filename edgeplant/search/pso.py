"""The particle swarm for one objective, with Clerc and Kennedy's (2002) constriction."""

from __future__ import annotations

from edgeplant.search.swarm import Move, Swarm

_INERTIA = 0.7298
_PULL = 1.4962


class Pso(Swarm):
    def _move(self, particle: int) -> Move:
        return self._flown(particle, _INERTIA, _PULL * self._rng.random((2, len(self.space.variables))))
