"""Limits, the front, the winner and the reference, from a study's trials."""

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
USABLE_SHARE = 0.75  # of the reference's val score, which the fastest usable model must have


@dataclass(frozen=True)
class Miss:
    """A limit that a trial breaks."""

    what: str
    amount: float  # positive, and relative to the limit, so that different misses can be added
    limit: str  # the limit's name, such as `4 ms limit`


def misses(trial: Trial, limits: Limits) -> list[Miss]:
    """The limits that a trial breaks, as far as it was measured. A failed gate is one."""
    found = []
    for name, value, limit, unit in (
        ("latency", trial.latency_ms, limits.max_latency_ms, "ms"),
        ("energy", trial.energy_mj, limits.max_energy_mj, "mJ"),
        ("size", trial.size_mb, limits.max_size_mb, "MB"),
    ):
        if value is not None and limit is not None and value > limit:
            what = f"{name} {value:.3g} {unit} is over {limit:g} {unit}"
            found.append(Miss(what, math.log(value / limit), f"{limit:g} {unit} limit"))
    if trial.score:
        for row in trial.score.per_class:
            wanted = limits.min_recall.get(row.name, 0.0)
            recall = row.recall or 0.0
            if wanted - recall > 1e-9:
                what = f"recall of {row.name} {recall:.1%} is under {wanted:.1%}"
                found.append(Miss(what, 1 - recall / wanted, f"{100 * wanted:g}% limit on the recall of {row.name}"))
    gate = trial.gate_result
    if gate and not gate.passed:
        amount = gate.excess_points / 100 if gate.beats_chance else 1.0  # a guesser has lost all there is to lose
        found.append(Miss(f"it failed its gate: {gate.failure}", amount, f"{gate.max_drop_points:g}-point gate"))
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

    def past_tolerance(known: np.ndarray, points: np.ndarray) -> np.ndarray:
        """A point beyond the tolerance weighs as two doublings, and so does one by which the best is left behind."""
        behind = 100 * (points[:, 0] - known[:, 0].min())
        beyond = np.sign(behind) * np.maximum(np.abs(behind) - settings.tolerance, 0)
        return (points * units)[:, names.index(settings.objective)] + 2 * beyond

    return weighted if weights else past_tolerance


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


def original(trials: Sequence[Trial]) -> Trial | None:
    """In a search for descendants, the trial of the model as it was given: the first export of the first weights."""
    unchanged = (trial for trial in trials if trial.settings.get("train.mode") == "unchanged")
    return next((trial for trial in unchanged if trial.state == "complete" and trial.trained_in == 1), None)


def best_feasible(trials: Sequence[Trial], limits: Limits) -> Trial | None:
    """The trial from which the tolerance counts: the most accurate inside the limits, or an `original` below that."""
    best = min(feasible(trials, limits), key=_accuracy_rank, default=None)
    given = original(trials)
    return given if given and best and _value(given) <= _value(best) else best


def score_to_keep(trials: Sequence[Trial], limits: Limits) -> float:
    """The val score of `best_feasible`, or 0 if there is none."""
    best = best_feasible(trials, limits)
    return _value(best) if best else 0.0


def points_below(trial: Trial, other: Trial) -> float:
    """By how many points a trial's val score is below another's."""
    return 100 * (_value(other) - _value(trial))


def within_tolerance(trials: Sequence[Trial], settings: SearchSettings) -> list[Trial]:
    """The trials inside the limits that are within `tolerance` of the best of them; with `weights`, all of them."""
    scored = [trial for trial in feasible(trials, settings.limits) if trial.value is not None and trial.score]
    if settings.weights:
        return scored
    best = score_to_keep(trials, settings.limits)
    return [trial for trial in scored if 100 * (best - _value(trial)) <= settings.tolerance + 1e-9]


def weighted_cost(trial: Trial, settings: SearchSettings) -> float:
    """What the winner has least of, by the trial's latest timing: the objective, or the sum under `weights`."""
    weights = settings.weights or {settings.objective: 1.0}
    total = 0.0
    for name, weight in weights.items():
        value = minimised(trial, name, final=True)
        total += math.inf if value is None else weight * value * _unit(name)
    return total


def contenders(trials: Sequence[Trial], settings: SearchSettings) -> list[Trial]:
    """The trials that may win, the likeliest first.

    They are within the limits and within `tolerance` of the best val score. On a small val set a weak model can
    get there by luck, so its val loss, which weighs every photo, must also be near the lowest among them. With
    `weights`, their sum alone decides.
    """
    scored = within_tolerance(trials, settings)
    if scored and not settings.weights:
        lowest = loss_to_keep(scored, trials)
        scored = [trial for trial in scored if _loss(trial) <= lowest + settings.loss_tolerance]
    return sorted(scored, key=lambda trial: (weighted_cost(trial, settings), *_accuracy_rank(trial)))


def loss_to_keep(near: Sequence[Trial], trials: Sequence[Trial]) -> float:
    """The lowest val loss of the trials that are `near` the best score, or an `original`'s if that is higher."""
    given = original(trials)
    return max(min(map(_loss, near)), _loss(given) if given else -math.inf)


def possible_winners(trials: Sequence[Trial], settings: SearchSettings) -> list[Trial]:
    """The trials that may yet win if a later one raises the best score, the cheapest first.

    They are within the tolerance, and no cheaper one is as good in both val score and val loss.
    """
    found: list[Trial] = []
    near = within_tolerance(trials, settings)
    for trial in sorted(near, key=lambda each: (weighted_cost(each, settings), *_accuracy_rank(each))):
        if not any(_value(cheaper) >= _value(trial) and _loss(cheaper) <= _loss(trial) for cheaper in found):
            found.append(trial)
    return found


def possible_references(trials: Sequence[Trial]) -> list[Trial]:
    """The reference, and the trials that would take its place in turn.

    An export that failed its gate is no reference once another of its weights has passed. So the list goes from the
    most accurate down to the first that passed.
    """
    if given := original(trials):
        return [given]
    complete = [trial for trial in trials if trial.state == "complete"]
    sound_weights = {trial.trained_in for trial in complete if _passed_gate(trial)}
    found: list[Trial] = []
    for trial in sorted(complete, key=lambda each: (*_accuracy_rank(each), each.measure("latency") or math.inf)):
        if _passed_gate(trial):
            return [*found, trial]
        if trial.trained_in not in sound_weights:
            found.append(trial)
    return found


def reference(trials: Sequence[Trial]) -> Trial | None:
    """The `original`, or else the most accurate trial on val, whatever the limits. Of equals, the lower val loss."""
    return next(iter(possible_references(trials)), None)


def cost_name(settings: SearchSettings) -> str:
    """The objective by which one trial is cheaper than another. Latency stands in for one that is a score."""
    return "latency" if settings.objective in SCORES else settings.objective


def cheapest_first(trials: Sequence[Trial], settings: SearchSettings) -> list[Trial]:
    """Sort trials by the objective, in their latest timing. Of equals, the more accurate comes first."""

    def cost(trial: Trial) -> float:
        value = minimised(trial, cost_name(settings), final=True)
        return math.inf if value is None else value

    return sorted(trials, key=lambda trial: (cost(trial), *_accuracy_rank(trial)))


def usable(trials: Sequence[Trial], settings: SearchSettings, best: Trial) -> list[Trial]:
    """The trials that passed their gate and have most of the score of the reference `best`, the cheapest first."""
    least = USABLE_SHARE * _value(best) - 1e-9
    found = [trial for trial in trials if trial.state == "complete" and _passed_gate(trial) and _value(trial) >= least]
    return cheapest_first(found, settings)


def possible_fastest(trials: Sequence[Trial], settings: SearchSettings) -> list[Trial]:
    """The fastest usable trial, and those that would take its place in turn as the reference's score rises."""
    best = reference(trials)
    if best is None:
        return []
    found: list[Trial] = []
    for trial in usable(trials, settings, best):
        if not found or _value(trial) > _value(found[-1]):
            found.append(trial)
    return found


def fastest_usable(trials: Sequence[Trial], settings: SearchSettings) -> Trial | None:
    """The cheapest trial that passed its gate and has three quarters of the reference's score, whatever the limits."""
    return next(iter(possible_fastest(trials, settings)), None)


def is_promising(trial: Trial, trials: Sequence[Trial], settings: SearchSettings) -> bool:
    """Whether a trial's weights, before any loss in export, score near the best of `trials` inside the limits."""
    gate = trial.gate_result
    if trial.value is None or gate is None:
        return False
    best = score_to_keep(trials, settings.limits)
    before_export = trial.value + max(0.0, gate.drop_points / 100)
    return 100 * (best - before_export) <= settings.tolerance + PROMISING_POINTS


def nearest_miss(trials: Sequence[Trial], limits: Limits) -> Trial | None:
    """Of the trials outside the limits, the one that is least so."""
    return min((t for t in trials if misses(t, limits)), key=lambda trial: violation(trial, limits), default=None)


def _unit(objective: str) -> float:
    """The factor that turns a minimised objective into points of score, or into doublings of cost."""
    return 100 if objective in SCORES else 1 / math.log(2)


def _passed_gate(trial: Trial) -> bool:
    return trial.gate_result is None or trial.gate_result.passed


def _accuracy_rank(trial: Trial) -> tuple[float, float]:
    """A sort key that puts the most accurate first, and of equals the one with the lower val loss."""
    return -_value(trial), _loss(trial)


def _value(trial: Trial) -> float:
    return trial.value or 0.0


def _loss(trial: Trial) -> float:
    return trial.score.loss if trial.score else math.inf
