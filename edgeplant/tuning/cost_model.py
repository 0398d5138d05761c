"""Estimates of what a candidate's training takes, with its compression, its teacher and its adaptation."""

from __future__ import annotations

import math
from functools import cached_property

from edgeplant.compress import techniques
from edgeplant.data.dataset import Dataset
from edgeplant.data.unlabelled import find_target
from edgeplant.store.adapt_settings import UNADAPTED, AdaptSettings
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import network_task
from edgeplant.tuning.budget import Budget
from edgeplant.tuning.epoch_costs import Architecture, EpochCosts
from edgeplant.tuning.executors.messages import TrainReport

LEAST_TIMEOUT_S = 120.0
EXPORT_EPOCHS = 10  # the slowest calibration takes about as long as this many
_SCORING_S = 0.2  # at worst, for each megapixel of val: masks are made at the photo's size
_TEACHING = 0.3  # a teacher's forward pass, as a share of its own training step
_ADAPTING = 2.7  # an epoch trains on as many source photos as target ones, and labels the target anew
_DINO_S = 0.1  # for a photo, on a slow machine
_DINO_ON_GPU_S = 0.02


class CostModel:
    """Its seconds are raw estimates. `Budget.real_s` corrects them by what earlier trainings really took."""

    def __init__(self, recipe: Recipe, costs: EpochCosts, dataset: Dataset, budget: Budget, on_gpu: bool) -> None:
        self.costs = costs
        self._recipe = recipe
        self._dataset = dataset
        self._budget = budget
        self._on_gpu = on_gpu
        self._dino_has_run = False  # after which the worker remembers its features

    def epoch_s(self, recipe: Recipe, teacher: Recipe | None = None) -> float:
        own_s = self.costs.epoch_s(Architecture.of(recipe.model), recipe.model.imgsz)
        own_s *= techniques.epoch_cost(recipe, timed=self._recipe)
        if teacher is None:
            return own_s
        return own_s + _TEACHING * self.epoch_s(teacher)

    def training_s(self, recipe: Recipe, epochs: int, teacher: Recipe | None = None) -> float:
        """So many epochs, and any adaptation after them."""
        return epochs * self.epoch_s(recipe, teacher) + self.adaptation_s(recipe)

    def adaptation_s(self, recipe: Recipe) -> float:
        default = self._adaptation_defaults(recipe)
        if default is None:
            return 0.0
        epochs = 0
        if recipe.adapt.method is None or recipe.adapt.trains:
            epochs = recipe.adapt.epochs or default.epochs or 0
        return (1 + _ADAPTING * epochs) * self._target_share * self.epoch_s(recipe)

    def first_use_s(self, recipe: Recipe) -> float:
        """What the adaptation method `dino` adds to the first training that uses it, and to no later one."""
        return 0.0 if self._dino_has_run else self._dino_s(recipe)

    def timeout_s(self, recipe: Recipe, epochs: int = EXPORT_EPOCHS, teacher: Recipe | None = None) -> float:
        """How long a worker may be silent before it counts as hung: several times what the job should take."""
        megapixels = sum(math.prod(sample.size_wh) for sample in self._dataset.split("val")) / 1e6
        estimate_s = self.training_s(recipe, epochs, teacher)
        most_s = max(estimate_s, self._budget.real_s(estimate_s))
        return LEAST_TIMEOUT_S + 3 * (most_s + self._dino_s(recipe)) + epochs * _SCORING_S * megapixels

    def observe(self, recipe: Recipe, teacher: Recipe | None, report: TrainReport) -> None:
        """Learn from what a training really took, unless that says nothing of what others will take."""
        if self.first_use_s(recipe):
            self._dino_has_run = True
        elif not report.reused_work:
            self._budget.note_training(self.training_s(recipe, report.epochs, teacher), report.seconds)

    def _dino_s(self, recipe: Recipe) -> float:
        default = self._adaptation_defaults(recipe)
        if default is None:
            return 0.0
        uses_default = recipe.adapt.method is None and recipe.model.pretrained
        methods = default.methods if uses_default else recipe.adapt.methods
        if "dino" not in methods:
            return 0.0
        photos = (1 + self._target_share) * len(self._dataset.split("train"))
        return photos * (_DINO_ON_GPU_S if self._on_gpu else _DINO_S)

    def _adaptation_defaults(self, recipe: Recipe) -> AdaptSettings | None:
        """The task's default adaptation, or None if the recipe does not adapt."""
        if recipe.adapt.target is None or recipe.adapt.method == UNADAPTED:
            return None
        _, default = network_task(str(recipe.task)).adaptation_defaults(self._dataset.multi_label)
        return default

    @cached_property
    def _target_share(self) -> float:
        """The target's photos for each train photo, or 1 if they are fewer."""
        assert self._recipe.adapt.target is not None
        return max(1.0, len(find_target(self._recipe.adapt.target)) / len(self._dataset.split("train")))
