"""The swarms, by name. A new one is a module with a Swarm, and a row of ALGORITHMS."""

from __future__ import annotations

from dataclasses import dataclass

from edgeplant.search.mopso import Mopso
from edgeplant.search.ndwpso import Ndwpso
from edgeplant.search.pso import Pso
from edgeplant.search.qd import Qd
from edgeplant.search.space import Space
from edgeplant.search.swarm import Scalarizer, Swarm


@dataclass(frozen=True)
class Algorithm:
    """A row of ALGORITHMS."""

    kind: type[Swarm]
    title: str
    single_objective: bool = False
    screens: bool = True  # by default, a surrogate chooses among several of its moves
    keeps_niches: bool = False  # it wants the best of every niche of cost, and not only the front

    def screens_with(self, setting: bool | None) -> bool:
        """Whether its moves are screened, given the user's own say or None."""
        return self.screens if setting is None else setting

    def start(
        self, space: Space, particles: int, seed: int, scalarizer: Scalarizer = lambda _, points: points[:, 0]
    ) -> Swarm:
        """A new swarm. Only one for a single objective uses the `scalarizer`."""
        return self.kind(space, particles, seed, scalarizer=scalarizer if self.single_objective else None)


ALGORITHMS = {
    "mopso": Algorithm(Mopso, "A multi-objective particle swarm"),
    "pso": Algorithm(Pso, "A particle swarm", single_objective=True),
    "ndwpso": Algorithm(Ndwpso, "An NDWPSO particle swarm", single_objective=True),
    "mo-ndwpso": Algorithm(Ndwpso, "A multi-objective NDWPSO particle swarm"),
    "qd": Algorithm(Qd, "A particle swarm led by a MAP-Elites grid", keeps_niches=True),
    "random": Algorithm(Swarm, "Random search", screens=False),
}
