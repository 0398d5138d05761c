"""The trainings of a search, which all its devices share. It records them, and decides nothing."""

from __future__ import annotations

import functools
import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from edgeplant.compress import techniques
from edgeplant.search.space import Settings
from edgeplant.store.recipe import Recipe
from edgeplant.store.trial import TrainingPlan, TrainingRecord, TrainingResult, Trial
from edgeplant.tuning.executors import TrainingFailure, TrainingOutcome
from edgeplant.tuning.executors.messages import TrainReport
from edgeplant.tuning.stages import training_key, training_settings
from edgeplant.tuning.work_folder import WorkFolder

_CACHED_RECIPES = 2000


@dataclass(frozen=True)
class Training:
    """One set of weights, or the failure to train them."""

    trial: int
    settings: Settings
    record: TrainingRecord
    failure: str | None = None

    @property
    def val_error(self) -> float:
        """The error on val, before export."""
        return self.record.result.val_error if self.record.result else math.inf

    @property
    def val_loss(self) -> float:
        if self.record.result is None or self.record.result.val_loss is None:
            return math.inf
        return self.record.result.val_loss


class WeightsPool:
    """Every training so far, by its trial and by its settings."""

    def __init__(self, recipe: Recipe, work: WorkFolder) -> None:
        self.recipe = recipe
        self.by_trial: dict[int, Training] = {}
        self._work = work
        self._by_key: dict[str, Training] = {}
        self._recipe_of = functools.lru_cache(_CACHED_RECIPES)(lambda items: recipe.changed(dict(items)))

    def recipe_for(self, settings: Settings) -> Recipe:
        """The recipe of a candidate's training."""
        return self._recipe_of(tuple(training_settings(settings).items()))

    def recipe_of(self, trial: int | None) -> Recipe | None:
        """The recipe of the training that a trial made."""
        return None if trial is None else self.recipe_for(self.by_trial[trial].settings)

    def find(self, settings: Settings) -> Training | None:
        """The training that serves a candidate: of those with its settings, the one with the lowest val loss."""
        return self._by_key.get(training_key(settings))

    def run_of(self, trial: int) -> Path:
        return self._work.run(trial)

    def is_usable(self, training: Training) -> bool:
        """Whether a training succeeded, and its weights are still on disk."""
        return training.failure is None and self.run_of(training.trial).exists()

    def usable(self) -> list[Training]:
        """The trainings whose weights can be used, the most accurate first."""
        return sorted(filter(self.is_usable, self.by_trial.values()), key=lambda each: (each.val_error, each.val_loss))

    def lineage(self, trial: int | None) -> set[int]:
        """A training with all that it started from or was taught by, without which it could not be repeated."""
        found: set[int] = set()
        waiting = [trial]
        while waiting:
            number = waiting.pop()
            if number is not None and number not in found and number in self.by_trial:
                found.add(number)
                plan = self.by_trial[number].record.plan
                waiting += [plan.parent, plan.teacher]
        return found

    def add(self, trial: int, settings: Settings, plan: TrainingPlan, outcome: TrainingOutcome) -> Training:
        """Record a training that has just ended. A failed one's folder is removed."""
        if isinstance(outcome, TrainReport) and outcome.cut_short:
            plan = replace(plan, epochs=outcome.epochs)
        record = TrainingRecord(plan, plan.epochs + self._inherited_epochs(settings, plan))
        if isinstance(outcome, TrainingFailure):
            return self._store(Training(trial, settings, record, outcome.reason))
        result = TrainingResult(
            errors=outcome.errors,
            val_error=outcome.val_error,
            val_loss=outcome.val_loss,
            parameters=outcome.parameters,
            flops=outcome.flops,
            stopped=outcome.stopped,
            cut_short=outcome.cut_short,
            shallower_errors=list(outcome.shallower_errors),
        )
        failure = None
        if outcome.stopped:
            failure = f"after {outcome.epochs} of {plan.epochs} epochs it was far behind a model that is no dearer"
        return self._store(Training(trial, settings, replace(record, result=result), failure))

    def recall(self, trial: Trial, settings: Settings) -> None:
        """Take up a trial's training from before the search was resumed. One that the budget cut short is forgotten."""
        record = trial.training_record
        if record is None or (trial.ran_out_of_time and record.result is None):
            return
        succeeded = record.result is not None and not record.result.stopped
        self._store(Training(trial.number, settings, record, None if succeeded else trial.reason))

    def _inherited_epochs(self, settings: Settings, plan: TrainingPlan) -> int:
        parent = self.by_trial.get(plan.parent or 0)
        if parent and techniques.continues(self.recipe_for(settings), self.recipe_for(parent.settings)):
            return parent.record.epochs_in_all
        return 0

    def _store(self, training: Training) -> Training:
        self.by_trial[training.trial] = training
        earlier = self.find(training.settings)
        if earlier is None or _is_better(training, earlier):
            self._by_key[training_key(training.settings)] = training
        if training.failure:
            shutil.rmtree(self.run_of(training.trial), ignore_errors=True)
        return training


def _is_better(training: Training, earlier: Training) -> bool:
    return not training.failure and (training.val_loss, training.val_error) < (earlier.val_loss, earlier.val_error)
