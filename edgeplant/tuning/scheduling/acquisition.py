"""The acquisition function that ranks a swarm's offers: the most expected gain for the time that it takes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from edgeplant.search.space import Settings, Space
from edgeplant.search.surrogate import Surrogate
from edgeplant.search.swarm import Swarm
from edgeplant.store.search_settings import SCORES, SearchSettings
from edgeplant.store.trial import Trial
from edgeplant.tuning import selection
from edgeplant.tuning.stages import affects_latency, is_export_key

_DRAWS = 32
_FLOOR = 0.01  # added to an error before its log is taken
_ERROR_SPREAD = 0.5  # the surrogates' priors, in logs
_COST_SPREAD = 0.8
_ERROR_MARGIN = 0.02  # how far beyond the front's ends a gain still counts
_COST_MARGIN = 0.7
_MOST_FAILURE_CHANCE = 0.9
_RANKED_FROM_STAGE = 3  # the frozen features of a shallower network say little of what it scores once it is fine-tuned
_USABLE = 0.75  # of the best score
_USELESS_WEIGHT = 0.02


class Acquisition:
    """Keeps a surrogate for each objective, and one for the chance that a trial fails or breaks a limit."""

    def __init__(self, space: Space, settings: SearchSettings, seed: int, accuracy_first: bool = False) -> None:
        """With `accuracy_first`, a gain counts by the winner's rule, and little unless the model is of some use."""
        self._settings = settings
        self._accuracy_first = accuracy_first and not settings.weights and settings.objective not in SCORES
        self._space = space
        self._objectives = settings.axes
        self._rng = np.random.default_rng([seed, 1])
        self._is_error = np.array([name in SCORES for name in self._objectives])
        self._surrogates = [_surrogate_for(name, space) for name in self._objectives]
        self._failure = Surrogate(space, 1.0, major=lambda _: True, minor=lambda _: True)

    def tell(self, settings: Settings, trial: Trial) -> None:
        """Learn whatever is known of a trial: a dropped one has costs and no score, and a stopped one the reverse."""
        record = trial.training_record
        for name, surrogate in zip(self._objectives, self._surrogates, strict=True):
            value = selection.minimised(trial, name)
            if name == "score" and trial.state == "stopped" and record and record.result:
                value = min(record.result.errors)
            if value is not None:
                surrogate.tell(settings, math.log(value + _FLOOR) if name in SCORES else value)
        if record and record.result and len(record.result.shallower_errors) >= _RANKED_FROM_STAGE:
            error = record.result.shallower_errors[_RANKED_FROM_STAGE - 1]
            cut: Settings = {"model.stages": _RANKED_FROM_STAGE}
            if self._space.admits(cut):
                self._surrogates[0].tell(settings | cut, math.log(error + _FLOOR))
        if trial.state in ("complete", "failed") and not trial.ran_out_of_time:
            failed = trial.state == "failed" or selection.misses(trial, self._settings.limits)
            self._failure.tell(settings, 1.0 if failed else 0.0)

    def scores(
        self, swarm: Swarm, candidates: Sequence[Settings], seconds: Sequence[float], trials: Sequence[Trial]
    ) -> np.ndarray:
        """Each candidate's score, (candidates,). Time weighs less as the budget goes, and cheap tries are used up."""
        predictions = [surrogate.predict(candidates) for surrogate in self._surrogates]
        means = np.stack([mean for mean, _ in predictions], axis=1)
        spreads = np.stack([spread for _, spread in predictions], axis=1)
        draws = means[:, None] + spreads[:, None] * self._rng.standard_normal((_DRAWS, len(self._objectives)))
        draws[..., self._is_error] = (np.exp(draws[..., self._is_error]) - _FLOOR).clip(0, 1)
        margins = np.where(self._is_error, _ERROR_MARGIN, _COST_MARGIN)
        gains = swarm.gains(draws.reshape(-1, len(self._objectives)), margins).reshape(len(candidates), _DRAWS)
        if self._accuracy_first:
            gains = self._by_winners_rule(draws, gains, trials)
        if swarm.front:
            within_limits = (draws <= selection.ceilings(self._settings)).all(axis=2)
            gains = np.where(within_limits, gains, 0.0)
        failure_chance, _ = self._failure.predict(candidates)
        expected = (gains.mean(axis=1) + 1e-12) * (1 - failure_chance.clip(0, _MOST_FAILURE_CHANCE))
        return expected / np.power(seconds, 1 - 0.5 * min(swarm.progress, 1.0))

    def _by_winners_rule(self, draws: np.ndarray, front_gains: np.ndarray, trials: Sequence[Trial]) -> np.ndarray:
        """Each draw's gain, (candidates, draws), in doublings of the winner's cost. A point of score is worth one."""
        settings = self._settings
        contenders = selection.contenders(trials, settings)
        if not contenders:
            return front_gains
        best = selection.score_to_keep(trials, settings.limits)
        scores = 1 - draws[..., 0]
        costs = draws[..., self._objectives.index(settings.objective)]
        saved = ((selection.minimised(contenders[0], settings.objective) or 0.0) - costs) / math.log(2)
        cheaper = np.where(100 * (best - scores) <= settings.tolerance, saved.clip(0), 0.0)
        more_accurate = 0.0 if selection.original(trials) else (100 * (scores - best)).clip(0)
        return cheaper + more_accurate + np.where(scores >= _USABLE * best, front_gains, _USELESS_WEIGHT * front_gains)


def _surrogate_for(objective: str, space: Space) -> Surrogate:
    if objective in SCORES:
        return Surrogate(space, _ERROR_SPREAD, major=lambda name: not is_export_key(name), minor=lambda _: True)
    return Surrogate(space, _COST_SPREAD, major=affects_latency, minor=affects_latency)
