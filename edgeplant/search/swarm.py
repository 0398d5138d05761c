"""What all swarms share: ask and tell over mixed variables, personal bests, and an archive of the front.

Because an evaluation is dear, particles move one at a time, so that each uses the newest results; a caller may look at
several moves before it takes one; and no settings are proposed twice. A full archive drops the point that adds
the least hypervolume. On its own, a Swarm is random search.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from edgeplant.search.pareto import crowding_distance, dominates, hypervolume_gains, hypervolume_shares, pruned_front
from edgeplant.search.space import Settings, Space, is_categorical

Accept = Callable[[Settings], bool]
# One objective out of several: (those of the feasible points so far, those to judge) -> (points,), the lower the better
Scalarizer = Callable[[np.ndarray, np.ndarray], np.ndarray]
Move = tuple[np.ndarray, np.ndarray]  # a position and a velocity
_TRIES = 400  # to find acceptable settings that are new, before the space counts as used up
_FAVOURED_SHARE = 0.5  # of moves, once the caller has named a favourite


@dataclass(frozen=True, eq=False)
class Proposal:
    """Settings to evaluate, with the move that led to them."""

    settings: Settings
    particle: int
    iteration: int
    position: np.ndarray  # (variables,) in the unit cube
    velocity: np.ndarray | None = None  # None: it is a variation, and moves no particle


@dataclass(frozen=True, eq=False)
class Point:
    """An evaluated position. `violation` is 0 if it is feasible, and infinite if it failed."""

    position: np.ndarray
    objectives: np.ndarray
    violation: float


class Swarm:
    """A swarm follows the one best point if it has a `scalarizer`, and otherwise the whole front."""

    def __init__(
        self, space: Space, particles: int, seed: int, archive_size: int = 50, scalarizer: Scalarizer | None = None
    ) -> None:
        self.space = space
        self.archive_size = archive_size
        self.scalarizer = scalarizer
        self.favourite: Proposal | None = None  # the caller's present choice, which then leads a share of the moves
        self.progress = 0.0  # the share of its budget that the caller has spent
        self._rng = np.random.default_rng(seed)
        self._categorical = np.array([is_categorical(variable) for variable in space.variables.values()], bool)
        self._conditional = any(variable.when for variable in space.variables.values())
        shape = particles, len(space.variables)
        # A Latin hypercube: even a handful of particles covers the span of every variable.
        self._positions = (self._rng.random(shape).argsort(axis=0) + self._rng.random(shape)) / particles
        self._velocities = np.zeros(shape)
        self._personal_best: dict[int, Point] = {}
        self._archive: list[Point] = []
        self._scores = np.zeros((0, 0))  # the archive's objectives
        self._proposed: set[str] = set()
        self._asked = 0
        self._unimproved = 0  # evaluations since one last led

    @property
    def front(self) -> list[tuple[Settings, np.ndarray]]:
        """The archive's settings with their objectives."""
        return [(self.space.decode(point.position), point.objectives) for point in self._archive]

    def ask(self, accept: Accept = lambda _: True) -> Proposal | None:
        """Move the next particle to new settings that `accept` allows. None if there seem to be none."""
        offers = self.offers(accept, 1)
        return self.take(offers[0]) if offers else None

    def offers(self, accept: Accept, count: int) -> list[Proposal]:
        """Up to so many moves that the next particle might make. None counts until it is taken."""
        iteration, particle = divmod(self._asked, len(self._positions))
        found: dict[str, Proposal] = {}
        for draw in range(count):
            start, velocity = self._move(particle) if iteration else self._start(particle, draw)
            position = self._nearest_new(start, np.arange(len(start)), accept)
            if position is None:
                break
            settings = self.space.decode(position)
            found.setdefault(repr(settings), Proposal(settings, particle, iteration, position, velocity))
        return list(found.values())

    def variation(self, proposal: Proposal, names: Collection[str], accept: Accept) -> Proposal | None:
        """An offer of new settings that differ from a proposal's only in some variables."""
        free = np.flatnonzero([name in names for name in self.space.variables])
        position = self._nearest_new(proposal.position, free, accept)
        if position is None:
            return None
        return Proposal(self.space.decode(position), proposal.particle, proposal.iteration, position)

    def vary(self, proposal: Proposal, names: Collection[str], accept: Accept = lambda _: True) -> Proposal | None:
        """Take a variation. No particle moves."""
        varied = self.variation(proposal, names, accept)
        return self.take(varied) if varied else None

    def take(self, offer: Proposal) -> Proposal:
        """Accept an offer: its particle moves there, and its settings are not proposed again."""
        self._proposed.add(repr(offer.settings))
        if offer.velocity is not None:
            self._asked = max(self._asked, offer.iteration * len(self._positions) + offer.particle + 1)
            self._positions[offer.particle] = offer.position
            self._velocities[offer.particle] = offer.velocity
        return offer

    def place(self, settings: Settings) -> Proposal | None:
        """Put the next particle at the caller's own settings, to seed the swarm. None if they were proposed before."""
        if repr(settings) in self._proposed:
            return None
        iteration, particle = divmod(self._asked, len(self._positions))
        return self.recall(self.space.encode(settings), particle, iteration)

    def recall(self, position: np.ndarray, particle: int, iteration: int) -> Proposal:
        """A proposal that an earlier swarm made, as if this one had. Recall them in their order, telling each."""
        return self.take(Proposal(self.space.decode(position), particle, iteration, position, np.zeros_like(position)))

    def forget(self, proposal: Proposal) -> None:
        """Let a proposal's settings be proposed again."""
        self._proposed.discard(repr(proposal.settings))

    def tell(self, proposal: Proposal, objectives: Sequence[float] | None, violation: float = 0.0) -> None:
        """Report objectives to minimise, and by how much limits were broken. None, with no violation, is a failure."""
        if objectives is None and not violation:
            violation = math.inf
        point = Point(proposal.position, np.array(() if objectives is None else objectives, float), violation)
        if not violation:
            points = [*self._archive, point]
            scores = np.vstack([self._scores.reshape(-1, len(point.objectives)), point.objectives])
            worth = hypervolume_shares if scores.shape[1] <= 3 else crowding_distance  # beyond, it is slow
            kept = pruned_front(scores, len(points) if self.scalarizer else self.archive_size, worth)
            self._archive = [points[index] for index in kept]
            self._scores = scores[kept]
        leads = not violation and point in ([self._best()] if self.scalarizer else self._archive)
        self._unimproved = 0 if leads else self._unimproved + 1
        best = self._personal_best.get(proposal.particle)
        if best is None or not self._beats(best, point):
            self._personal_best[proposal.particle] = point

    def gains(self, imagined: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """(points,): what each row of objectives would add. `margins` says how far beyond the front still counts."""
        if not self._archive:
            return np.ones(len(imagined))
        if self.scalarizer:
            return np.maximum(
                0.0, self.scalarizer(self._scores, self._scores).min() - self.scalarizer(self._scores, imagined)
            )
        return hypervolume_gains(self._scores, imagined, self._scores.max(axis=0) + margins)

    def _start(self, particle: int, draw: int) -> Move:
        """A particle's first place, and with further draws, others to choose from."""
        first = self._positions[particle]
        position = self._rng.random(len(first)) if draw else first.copy()
        return position, np.zeros(len(first))

    def _move(self, particle: int) -> Move:
        return self._start(particle, 1)

    def _beats(self, first: Point, second: Point) -> bool:
        """Deb's rule: less violation wins; between feasible points, the aim or dominance."""
        if first.violation or second.violation:
            return first.violation < second.violation
        if self.scalarizer:
            costs = self.scalarizer(self._scores, np.array([first.objectives, second.objectives]))
            return bool(costs[0] < costs[1])
        return dominates(first.objectives, second.objectives)

    def _best(self) -> Point:
        assert self.scalarizer is not None
        return self._archive[int(self.scalarizer(self._scores, self._scores).argmin())]

    def _leader(self) -> np.ndarray | None:
        if self.favourite is not None and self._rng.random() < _FAVOURED_SHARE:
            return self.favourite.position
        if self._archive and self.scalarizer:
            return self._best().position
        if self._archive:
            room = crowding_distance(self._scores)
            return self._archive[max(self._rng.integers(len(room), size=2), key=lambda index: room[index])].position
        nearest = min(self._personal_best.values(), key=lambda point: point.violation, default=None)
        return nearest.position if nearest and nearest.violation < math.inf else None

    def _flown(self, particle: int, inertia: float, pulls: np.ndarray) -> Move:
        """The classic step, with `pulls` towards its own best and a leader.

        A categorical variable is copied from a guide rather than averaged with it, and a guide says nothing of
        variables that were inactive in it.
        """
        here = self._positions[particle]
        leader = self._leader()
        best = self._personal_best.get(particle)
        if leader is None:  # nothing has worked yet
            return self._start(particle, 1)
        own = best.position if best and best.violation < math.inf else leader
        if self._conditional:
            own, leader = (np.where(self.space.active(guide), guide, here) for guide in (own, leader))
        velocity = inertia * self._velocities[particle] + pulls[0] * (own - here) + pulls[1] * (leader - here)
        moved = here + velocity
        velocity[(moved < 0) | (moved > 1)] = 0.0
        if self._categorical.any():
            weights = np.array([inertia, *map(np.mean, pulls)])
            copied = np.choose(self._rng.choice(3, len(here), p=weights / weights.sum()), [here, own, leader])
            moved = np.where(self._categorical, copied, moved)
        return moved.clip(0, 1), velocity

    def _mutated(self, position: np.ndarray, free: np.ndarray, count: int, spread: float = 0.2) -> np.ndarray:
        position = position.copy()
        if not count:
            return position
        for index in self._rng.permutation(free)[:count]:
            step = self._rng.uniform(0, 2) if self._categorical[index] else self._rng.normal(0, spread)
            position[index] = 1 - abs((position[index] + step) % 2 - 1)  # reflected at the walls
        return position

    def _nearest_new(self, start: np.ndarray, free: np.ndarray, accept: Accept) -> np.ndarray | None:
        """Return `start` if it is new and acceptable, or else a mutation of its free variables, wilder each try."""
        refused = set()
        for attempt in range(_TRIES):
            position = self._mutated(start, free, math.ceil(attempt / 8), 0.2 + attempt / 100)
            settings = self.space.decode(position)
            key = repr(settings)
            if key in self._proposed or key in refused:
                continue
            if accept(settings):
                return position
            refused.add(key)
        return None
