"""Limits, the front and the winner, from a study's trials."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeplant.search.algorithms import ALGORITHMS
from edgeplant.search.pareto import on_front
from edgeplant.search.qd import Niche, niche_of
from edgeplant.search.swarm import Scalarizer
from edgeplant.store.search_settings import SCORES, Limits, SearchSettings
from edgeplant.store.trial import Trial

PROMISING_POINTS = 1.5  # beyond the tolerance: weights that score this well are tried on every engine and precision


@dataclass(frozen=True)
class Miss:
    """A limit that a trial breaks."""

    what: str
    amount: float  # positive, and relative to the limit, so that different misses can be added


def misses(trial: Trial, limits: Limits) -> list[Miss]:
    """The limits that a trial breaks, as far as it was measured. A failed gate is one."""
    found = []
    for name, value, limit, unit in (
        ("latency", trial.latency_ms, limits.max_latency_ms, "ms"),
        ("energy", trial.energy_mj, limits.max_energy_mj, "mJ"),
        ("size", trial.size_mb, limits.max_size_mb, "MB"),
    ):
        if value is not None and limit is not None and value > limit:
            found.append(Miss(f"{name} {value:.3g} {unit} is over {limit:g} {unit}", math.log(value / limit)))
    if trial.score:
        for row in trial.score.per_class:
            wanted = limits.min_recall.get(row.name, 0.0)
            recall = row.recall or 0.0
            if wanted - recall > 1e-9:
                found.append(Miss(f"recall of {row.name} {recall:.1%} is under {wanted:.1%}", 1 - recall / wanted))
    gate = trial.gate_result
    if gate and not gate.passed:
        what = f"it lost {gate.drop_points:.1f} points against FP32, over {gate.max_drop_points:g}"
        found.append(Miss(what, gate.excess_points / 100))
    return found


def violation(trial: Trial, limits: Limits) -> float:
    """How far a trial is outside the limits in all; 0 if it is inside them."""
    return sum(miss.amount for miss in misses(trial, limits))


def minimised(trial: Trial, name: str, final: bool = False) -> float | None:
    """An objective as it is minimised: a score's error, or the log of a cost, since costs span decades."""
    value = trial.measure(name, final)
    if value is None:
        return None
    return 1 - value if name in SCORES else math.log(max(value, 1e-9))


def objectives(trial: Trial, names: Sequence[str]) -> tuple[float, ...] | None:
    """These objectives as they are minimised, or None unless every one was measured."""
    values = [minimised(trial, name) for name in names]
    return None if None in values else tuple(value for value in values if value is not None)


def ceilings(settings: SearchSettings) -> np.ndarray:
    """The limits in the terms of `minimised`, (objectives,)."""
    limits = settings.limits
    most = {"latency": limits.max_latency_ms, "energy": limits.max_energy_mj, "size": limits.max_size_mb}
    return np.log([most.get(name) or math.inf for name in settings.axes])


def scalarizer(settings: SearchSettings) -> Scalarizer:
    """The winner's rule as one number, for a swarm that takes one objective."""
    names = settings.axes
    weights = {str(name): weight for name, weight in settings.weights.items()}
    units = np.array([_unit(name) for name in names])

    def weighted(_: np.ndarray, points: np.ndarray) -> np.ndarray:
        return (points * units) @ np.array([weights.get(name, 0.0) for name in names])

    def within_tolerance(known: np.ndarray, points: np.ndarray) -> np.ndarray:
        """A point beyond the tolerance weighs as two doublings, and so does one by which the best is left behind."""
        behind = 100 * (points[:, 0] - known[:, 0].min())
        beyond = np.sign(behind) * np.maximum(np.abs(behind) - settings.tolerance, 0)
        return (points * units)[:, names.index(settings.objective)] + 2 * beyond

    return weighted if weights else within_tolerance


def feasible(trials: Sequence[Trial], limits: Limits) -> list[Trial]:
    """The complete trials that are inside the limits and passed their gate."""
    return [trial for trial in trials if trial.state == "complete" and not misses(trial, limits)]


def front(trials: Sequence[Trial], limits: Limits, names: Sequence[str]) -> list[Trial]:
    """The feasible trials that no other beats on all the objectives at once."""
    candidates = [trial for trial in feasible(trials, limits) if objectives(trial, names)]
    kept = on_front(np.array([objectives(trial, names) for trial in candidates]))
    return [trial for trial, keep in zip(candidates, kept, strict=True) if keep]


def elites(trials: Sequence[Trial], settings: SearchSettings) -> dict[Niche, Trial]:
    """The best trial of each niche of latency and size. There are none unless the algorithm keeps niches."""
    if not ALGORITHMS[settings.algorithm].keeps_niches:
        return {}
    best = {}
    for trial in sorted(feasible(trials, settings.limits), key=_value):
        if values := objectives(trial, settings.axes):
            best[niche_of(values)] = trial
    return best


def contenders(trials: Sequence[Trial], settings: SearchSettings) -> list[Trial]:
    """The trials that may win, the likeliest first.

    They are within the limits and within `tolerance` of the best val score. On a small val set a weak model can
    get there by luck, so its val loss, which weighs every photo, must also be near the lowest among them. With
    `weights`, their sum alone decides.
    """
    scored = [trial for trial in feasible(trials, settings.limits) if trial.value is not None and trial.score]
    if scored and not settings.weights:
        best = max(map(_value, scored))
        scored = [trial for trial in scored if 100 * (best - _value(trial)) <= settings.tolerance + 1e-9]
        lowest = min(map(_loss, scored))
        scored = [trial for trial in scored if _loss(trial) <= lowest + settings.loss_tolerance]
    weights = settings.weights or {settings.objective: 1.0}

    def weighted_cost(trial: Trial) -> float:
        total = 0.0
        for name, weight in weights.items():
            value = minimised(trial, name, final=True)
            total += math.inf if value is None else weight * value * _unit(name)
        return total

    return sorted(scored, key=lambda trial: (weighted_cost(trial), -_value(trial), _loss(trial)))


def is_promising(trial: Trial, trials: Sequence[Trial], settings: SearchSettings) -> bool:
    """Whether a trial's weights, before any loss in export, score near the best of `trials` inside the limits."""
    gate = trial.gate_result
    if trial.value is None or gate is None:
        return False
    best = max(map(_value, feasible(trials, settings.limits)), default=0.0)
    before_export = trial.value + max(0.0, gate.drop_points / 100)
    return 100 * (best - before_export) <= settings.tolerance + PROMISING_POINTS


def nearest_miss(trials: Sequence[Trial], limits: Limits) -> Trial | None:
    """Of the trials outside the limits, the one that is least so."""
    return min((t for t in trials if misses(t, limits)), key=lambda trial: violation(trial, limits), default=None)


def _unit(objective: str) -> float:
    """The factor that turns a minimised objective into points of score, or into doublings of cost."""
    return 100 if objective in SCORES else 1 / math.log(2)


def _value(trial: Trial) -> float:
    return trial.value or 0.0


def _loss(trial: Trial) -> float:
    return trial.score.loss if trial.score else math.inf
