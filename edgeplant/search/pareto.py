"""Pareto logic. Every objective is minimised."""

from __future__ import annotations

from collections.abc import Callable

import moocore
import numpy as np


def dominates(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether `first` is no worse in any objective, and better in one."""
    return bool((first <= second).all() and (first < second).any())


def on_front(points: np.ndarray) -> np.ndarray:
    """(points,) bool: the rows of (points, objectives) that no other dominates. Of equal rows, one is kept."""
    return moocore.is_nondominated(points) if len(points) else np.zeros(0, bool)


def hypervolume_gains(front: np.ndarray, points: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """(points,): the volume up to `reference` that each of `points` alone would add to the front's."""
    gains = np.zeros(len(points))
    before = moocore.hypervolume(front, ref=reference)
    new = (points < reference).all(axis=1) & ~(front[:, None] <= points).all(axis=2).any(axis=0)
    gains[new] = [moocore.hypervolume(np.vstack([front, point]), ref=reference) - before for point in points[new]]
    return gains.clip(0)


def crowding_distance(points: np.ndarray) -> np.ndarray:
    """(points,): NSGA-II's measure of the room around each point. The ends of each objective have infinite room."""
    distance = np.zeros(len(points))
    for values in points.T:
        order = np.argsort(values, kind="stable")
        if span := values[order[-1]] - values[order[0]]:
            distance[order[1:-1]] += (values[order[2:]] - values[order[:-2]]) / span
            distance[order[[0, -1]]] = np.inf
    return distance


def hypervolume_shares(front: np.ndarray) -> np.ndarray:
    """(points,): the volume that each point alone covers, up to a tenth beyond the front's ends."""
    return moocore.hv_contributions(front, ref=front.max(axis=0) + 0.1 * np.ptp(front, axis=0) + 1e-9)


def pruned_front(
    points: np.ndarray, capacity: int, worth: Callable[[np.ndarray], np.ndarray] = crowding_distance
) -> np.ndarray:
    """The indices of the front, with its point of least worth dropped until `capacity` are left."""
    kept = np.flatnonzero(on_front(points))
    while len(kept) > capacity:
        kept = np.delete(kept, worth(points[kept]).argmin())
    return kept
