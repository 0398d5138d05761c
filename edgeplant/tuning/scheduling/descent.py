"""The first trials of a search that shrinks a trained model step by step.

1. The model as it is, in FP32: the reference. Then its other exports, which show the fastest engine and precision.
2. The same weights at smaller inputs, for as long as they stay within the tolerance. None of this needs training.
3. Smaller or more pruned networks, each trained from the last that kept its score. One that falls a little short gets
   more epochs. One that still does rules out all below it, so the steps shorten near the edge.

A search for a detector that is given no model trains one at length in place of steps 1 and 2, since many short
trainings would all be poor. Step 3 then starts from the most accurate weights so far.

Each step follows from the trials so far, so a search that is resumed goes on where it was.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from edgeplant.runtime.units import parse_size_wh
from edgeplant.search.space import Settings
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import Choice
from edgeplant.store.trial import TrainingPlan, Trial
from edgeplant.tasks import get_task
from edgeplant.tuning import selection
from edgeplant.tuning.budget import Budget
from edgeplant.tuning.scheduling.opening import nearest_candidate
from edgeplant.tuning.scheduling.training_plans import TrainingPlanner
from edgeplant.tuning.stages import is_export_key, training_key, training_settings
from edgeplant.tuning.variables import choices_of, is_excluded
from edgeplant.tuning.weights_pool import Training, WeightsPool

REFERENCE_SHARE = 0.5  # of the budget, for the model to start from where none is given
REFERENCE_EPOCHS = 12  # its input is the largest at which so many fit
STEP = 0.55  # the share of its parent's time that a descendant aims for
TRAINING_SHARE = 1 / 7  # of the budget
NEAR_POINTS = 2.5  # beyond the tolerance, which more epochs may win back
MOST_TRAININGS = 2  # of one network
_PRUNING_POWER = 1.4  # time falls with this power of the width: less than the arithmetic does
_BALANCE = 0.25  # how much it counts that the input and the width have shrunk alike
_CAUTION = 2.0  # how much it counts that an input is smaller than one that already cost the model its score
_FEW_TRIALS = 12  # a search that is held to fewer spends none on steps 1 and 2 but the first two
_TRIALS_KEPT_BACK = 3  # the time of so many exports, after the last training


@dataclass(frozen=True)
class Move:
    settings: Settings
    plan: TrainingPlan | None  # None: its weights are there already
    repeats: int | None = None  # the trial whose settings it trains on with


class Shape(NamedTuple):
    """What decides a descendant's time."""

    pixels: int
    width: float  # the share of the channels that is left

    @property
    def cost(self) -> float:
        return self.pixels * self.width**_PRUNING_POWER

    def fits_in(self, other: Shape) -> bool:
        return self.pixels <= other.pixels and self.width <= other.width


class Descent:
    """Proposes those trials for one device."""

    def __init__(self, recipe: Recipe, pool: WeightsPool, planner: TrainingPlanner, budget: Budget) -> None:
        self._recipe = recipe
        self._pool = pool
        self._planner = planner
        self._budget = budget
        self._sizes = sorted(self._choices("model.imgsz"), key=_pixels, reverse=True)

    def moves(self, trials: Sequence[Trial]) -> Iterator[Move]:
        """The moves that are open after this device's trials, in order. Some may have been made, or cannot run."""
        if "unchanged" in self._choices("train.mode"):
            yield from self._from_given_model(trials)
        elif trains_a_reference(self._recipe):
            yield from self._from_own_reference(trials)

    def _from_own_reference(self, trials: Sequence[Trial]) -> Iterator[Move]:
        if usable := self._pool.usable():
            yield from self._descendants(usable[0], _fastest_export(trials, usable[0]), trials)
            return
        seconds = min(REFERENCE_SHARE * self._budget.seconds, self._budget.left_s * 2 / 3)
        names = self._choices("model.name")  # the space has them in the order of their promise
        first = self._reference({"model.name": names[0]}, self._sizes[:1], seconds)
        if first and self._is_long_enough(first):
            yield first
        for name in sorted(names, key=self._learns_in_few_epochs, reverse=True):
            quicker: Settings = {"model.name": name, "train.freeze": max(self._choices("train.freeze"))}
            if move := self._reference(quicker, self._sizes, seconds):
                yield move

    def _reference(self, wanted: Settings, sizes: Sequence[Choice], seconds: float) -> Move | None:
        """A network at its full width, and the first of these sizes where it trains long enough, or else the last."""
        move = None
        for size in sizes:
            settings = self._candidate(wanted | {"model.width": max(self._choices("model.width")), "model.imgsz": size})
            plan = self._planner.plan(settings, seconds)
            if plan.epochs and not self._pool.find(settings) and not is_excluded(self._recipe, settings):
                move = Move(settings, plan)
                if self._is_long_enough(move):
                    break
        return move

    def _is_long_enough(self, move: Move) -> bool:
        return move.plan is not None and move.plan.epochs >= min(REFERENCE_EPOCHS, self._recipe.train.epochs)

    def _learns_in_few_epochs(self, name: str) -> bool:
        model = self._recipe.model.model_copy(update={"name": name})
        return get_task(str(self._recipe.task)).learns_in_few_epochs(model)

    def _from_given_model(self, trials: Sequence[Trial]) -> Iterator[Move]:
        as_it_is: Settings = {"train.mode": "unchanged", "model.imgsz": self._sizes[0]}
        yield self._untrained(as_it_is | {"export.precision": "fp32"})
        yield self._untrained(as_it_is)
        original = self._pool.find(self._candidate(as_it_is))
        if original is None or original.failure:
            return
        export = _fastest_export(trials, original)
        if (self._recipe.search.trials or math.inf) >= _FEW_TRIALS:
            for engine, precision in itertools.product(*map(self._choices, ("export.engine", "export.precision"))):
                yield self._untrained(as_it_is | {"export.engine": engine, "export.precision": precision})
            for size in self._sizes[1:]:
                move = self._untrained(as_it_is | export | {"model.imgsz": size})
                yield move
                training = self._pool.find(move.settings)
                if training is None or not self._holds(training, original, trials):
                    break
        yield from self._descendants(original, export, trials)

    def _descendants(self, original: Training, export: Settings, trials: Sequence[Trial]) -> Iterator[Move]:
        trainings = [
            each
            for each in self._pool.by_trial.values()
            if self._pool.find(each.settings) is each and _network(each.settings) == _network(original.settings)
        ]
        held = [each for each in trainings if self._pool.is_usable(each) and self._holds(each, original, trials)]
        parent = min(held, key=lambda each: self._shape(each.settings).cost, default=original)
        yield from self._other_exports(parent, export, trials)

        fell_short = [each for each in trainings if each not in held and each.settings.get("train.mode") != "unchanged"]
        cheaper = [each for each in fell_short if self._shape(each.settings).cost < self._shape(parent.settings).cost]
        for training in sorted(cheaper, key=lambda each: each.val_error):
            if self._deserves_more(training, original) and (
                plan := self._planner.plan_further(training, self._seconds)
            ):
                yield Move(training.settings, plan, repeats=training.trial)

        ruled_out = [self._shape(each.settings) for each in fell_short]
        for settings in self._next_steps(parent, original, export):
            if not any(self._shape(settings).fits_in(shape) for shape in ruled_out) and not self._pool.find(settings):
                plan = self._planner.plan(settings, self._seconds)
                if plan.epochs:
                    yield Move(settings, replace(plan, parent=parent.trial))

    def _next_steps(self, parent: Training, original: Training, export: Settings) -> list[Settings]:
        """The networks that are smaller than `parent`, the one that is nearest to a balanced STEP from it first."""
        start, whole = self._shape(parent.settings), self._shape(original.settings)

        least_pixels = self._least_safe_pixels(original)

        def distance(settings: Settings) -> float:
            shape = self._shape(settings)
            imbalance = math.log(shape.pixels / whole.pixels) - _PRUNING_POWER * math.log(shape.width / whole.width)
            too_small = max(0.0, math.log(min(least_pixels, start.pixels) / shape.pixels))
            return abs(math.log(shape.cost / start.cost / STEP)) + _BALANCE * abs(imbalance) + _CAUTION * too_small

        common = export | _network(original.settings) | {"train.distill": max(self._choices("train.distill"))}
        every = []
        for size, share in itertools.product(self._sizes, self._choices("model.prune")):
            freeze = 0 if share else original.settings.get("train.freeze", 0)  # pruned stages must learn anew
            every.append(self._candidate(common | {"model.imgsz": size, "model.prune": share, "train.freeze": freeze}))
        return sorted(
            (each for each in every if self._shape(each).fits_in(start) and self._shape(each) != start), key=distance
        )

    def _least_safe_pixels(self, original: Training) -> float:
        """The input at which the model as it is began to lose its score. Training wins little back below that."""
        bar = original.val_error + self._recipe.search.tolerance / 100
        unchanged = (each for each in self._pool.by_trial.values() if each.settings.get("train.mode") == "unchanged")
        return max((self._shape(each.settings).pixels for each in unchanged if each.val_error > bar), default=1)

    def _other_exports(self, training: Training, export: Settings, trials: Sequence[Trial]) -> Iterator[Move]:
        """Other calibrations of weights that kept their score, until an export of them does too."""
        near = selection.within_tolerance(trials, self._recipe.search)
        if any(trial.trained_in == training.trial for trial in near) or self._is_over_limits(training, trials):
            return
        for method in self._choices("export.calibration.method"):
            yield Move(
                self._candidate(training_settings(training.settings) | export | {"export.calibration.method": method}),
                None,
            )

    def _holds(self, training: Training, original: Training, trials: Sequence[Trial]) -> bool:
        """Whether to go on down from these weights: they are within the tolerance, or are still over the limits."""
        within = 100 * (training.val_error - original.val_error) <= self._recipe.search.tolerance
        return within or self._is_over_limits(training, trials)

    def _is_over_limits(self, training: Training, trials: Sequence[Trial]) -> bool:
        limits = self._recipe.search.limits.model_copy(update={"min_recall": {}})
        own = [replace(trial, gate=None) for trial in trials if trial.trained_in == training.trial]
        return bool(own) and all(selection.misses(trial, limits) for trial in own)

    def _deserves_more(self, training: Training, original: Training) -> bool:
        key = training_key(training.settings)
        times = sum(training_key(each.settings) == key for each in self._pool.by_trial.values())
        is_near = 100 * (training.val_error - original.val_error) <= self._recipe.search.tolerance + NEAR_POINTS
        return is_near and times < MOST_TRAININGS and self._pool.is_usable(training)

    @property
    def _seconds(self) -> float:
        """What the next training may take. The last has all that is left."""
        left_s = self._budget.left_s - _TRIALS_KEPT_BACK * self._budget.overhead_s
        share_s = TRAINING_SHARE * self._budget.seconds
        return left_s if left_s < 1.5 * share_s else share_s

    def _untrained(self, wanted: Settings) -> Move:
        settings = self._candidate(wanted)
        return Move(settings, None if self._pool.find(settings) else TrainingPlan(epochs=1))

    def _shape(self, settings: Settings) -> Shape:
        model = self._pool.recipe_for(settings).model
        return Shape(math.prod(model.imgsz), 1 - model.prune)

    def _candidate(self, wanted: Settings) -> Settings:
        return nearest_candidate(self._recipe, wanted)

    def _choices(self, name: str) -> list[Any]:
        return choices_of(self._recipe.search.space or {}, self._recipe, name)


def trains_a_reference(recipe: Recipe) -> bool:
    """Whether a search that is given no model is to train one and shrink that."""
    search = recipe.search
    if recipe.train.init or search.transfer or not search.warm_start or not search.fit:
        return False
    return "model.prune" in (search.space or {}) and get_task(str(recipe.task)).searched_by_descent


def _network(settings: Settings) -> Settings:
    """The settings that all descendants of a model share with it."""
    shrunk = ("model.imgsz", "model.prune")
    return {name: value for name, value in settings.items() if name.startswith("model.") and name not in shrunk}


def _fastest_export(trials: Sequence[Trial], training: Training) -> Settings:
    """The export settings under which these weights were fastest."""
    own = [trial for trial in trials if trial.trained_in == training.trial and trial.latency_ms]
    fastest = min(own, key=lambda trial: trial.latency_ms or math.inf, default=None)
    return {name: value for name, value in fastest.settings.items() if is_export_key(name)} if fastest else {}


def _pixels(size: Choice) -> int:
    return math.prod(parse_size_wh(size))
