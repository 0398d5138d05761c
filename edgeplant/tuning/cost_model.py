"""Estimates of what a candidate's training takes, with its compression, its teacher and its adaptation."""

from __future__ import annotations

import math
from functools import cached_property

from edgeplant.compress import techniques
from edgeplant.data.dataset import Dataset
from edgeplant.data.unlabelled import find_target
from edgeplant.store.adapt_settings import UNADAPTED, AdaptSettings
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import get_task, network_task
from edgeplant.tuning.budget import Budget
from edgeplant.tuning.epoch_costs import Architecture, EpochCosts, SizeWH
from edgeplant.tuning.executors.messages import TrainReport

LEAST_TIMEOUT_S = 120.0
EXPORT_EPOCHS = 10  # the slowest calibration takes about as long as this many
_EXPORT_BESIDE_GPU_S = 1800.0  # an export runs on the CPU, of which the epochs on a GPU say nothing
_SCORING_S = 0.2  # at worst, for each megapixel of val: masks are made at the photo's size
FORWARD = 0.3  # a forward pass, as a share of a training step
_SCORING_PASSES = 2
_VIEWS = 4  # the flips of a train photo that frozen stages see
_POOL_VIEWS = 2
_MOST_FROZEN = 0.8  # of an epoch's time, that freezing can save
_FIT_S = 2.0  # for a logistic regression, once its features are there
_PROBE_PHOTOS = 3000  # at the usual budget, on a CPU
_PROBE_PHOTOS_OF_A_CLASS = 100
_USUAL_BUDGET_S = 1200
_POOL_SHARE = 0.2  # of the budget, for the teacher's look at the pool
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
        self._train_photos = len(dataset.split("train"))
        self._probed: set[tuple[str, SizeWH]] = set()  # whole backbones whose features the worker has, at every depth
        self._pass_ratios: dict[str, float] = {}  # by backbone: the real over the estimated time of its last probe
        self._teachers: set[tuple[str, SizeWH]] = set()  # whose answers it has

    def epoch_s(self, recipe: Recipe, teacher: Recipe | None = None) -> float:
        """One epoch, with a teacher that watches every batch if there is such a one."""
        own_s = self._whole_epoch_s(recipe) * techniques.epoch_cost(recipe, timed=self._recipe)
        if recipe.train.mode == "logistic":
            return self._probe_s(recipe)
        if recipe.train.mode == "unchanged":
            return self.scoring_s(recipe)
        frozen_s = self._frozen_epoch_s(recipe)
        own_s -= frozen_s if recipe.train.caches_frozen_stages else (1 - FORWARD) * frozen_s
        is_taught = recipe.train.distill != 0 and (teacher or recipe.train.teacher)
        if is_taught and get_task(str(recipe.task)).taught_on_own_input:
            watching = Architecture.of((teacher or recipe).model)  # one that is given counts as the unpruned student
            return own_s + FORWARD * self.costs.epoch_s(watching, recipe.model.imgsz)
        if teacher is None:
            return own_s
        if recipe.train.pool:
            return own_s * (1 + min(1.0, self._pool_share))
        if self._looks_once(recipe, teacher):
            return own_s
        return own_s + FORWARD * self._whole_epoch_s(teacher)

    def setup_s(self, recipe: Recipe, teacher: Recipe | None = None) -> float:
        """What a training takes besides its epochs, to cache its frozen stages and its teacher's answers."""
        pool_share = 0.0
        seconds = 0.0
        if teacher is not None and self._looks_once(recipe, teacher):
            if recipe.train.pool:
                pool_share = min(self._pool_share, self.pool_photos(teacher) / self._train_photos)
            if _features_key(teacher) not in self._teachers:
                unseen_share = pool_share if teacher.train.mode == "logistic" else 1 + pool_share
                seconds += FORWARD * self._whole_epoch_s(teacher) * unseen_share
        if recipe.train.caches_frozen_stages:
            seconds += FORWARD * self._frozen_epoch_s(recipe) * (_VIEWS + _POOL_VIEWS * pool_share)
        return seconds

    def scoring_s(self, recipe: Recipe) -> float:
        """What an export spends on val, in FP32 and as it is exported. It counts only for a large network."""
        val_share = len(self._dataset.split("val")) / self._train_photos
        return _SCORING_PASSES * FORWARD * self._whole_epoch_s(recipe) * val_share

    def training_s(self, recipe: Recipe, epochs: int, teacher: Recipe | None = None) -> float:
        """So many epochs, what comes before them, and any adaptation after them."""
        return self.setup_s(recipe, teacher) + epochs * self.epoch_s(recipe, teacher) + self.adaptation_s(recipe)

    def probe_photos(self) -> int | None:
        """How many train photos a logistic probe is fitted to, or None for all. More would add little but time."""
        most = max(_PROBE_PHOTOS, _PROBE_PHOTOS_OF_A_CLASS * len(self._dataset.classes))
        most = int(most * max(1.0, self._budget.seconds / _USUAL_BUDGET_S) * (10 if self._on_gpu else 1))
        return most if most < self._train_photos else None

    def pool_photos(self, teacher: Recipe) -> int:
        """How many of the pool's photos the teacher has time to look at."""
        photo_s = FORWARD * self._whole_epoch_s(teacher) / self._train_photos
        affordable = max(1, int(_POOL_SHARE * self._budget.seconds / photo_s))
        return min(affordable, self._recipe.train.pool_limit or affordable)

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

    def timeout_s(self, recipe: Recipe, epochs: int, teacher: Recipe | None = None) -> float:
        """How long a worker may be silent before it counts as hung: several times what the job should take."""
        megapixels = sum(math.prod(sample.size_wh) for sample in self._dataset.split("val")) / 1e6
        estimate_s = self.training_s(recipe, epochs, teacher)
        most_s = max(estimate_s, self._budget.real_s(estimate_s))
        return LEAST_TIMEOUT_S + 3 * (most_s + self._dino_s(recipe)) + epochs * _SCORING_S * megapixels

    def export_timeout_s(self, recipe: Recipe) -> float:
        return self.timeout_s(recipe, EXPORT_EPOCHS) + (_EXPORT_BESIDE_GPU_S if self._on_gpu else 0.0)

    def observe(self, recipe: Recipe, teacher: Recipe | None, report: TrainReport) -> None:
        """Learn from what a training really took, unless that says nothing of what others will take."""
        if recipe.train.mode == "logistic":
            if recipe.model.stages is None and _features_key(recipe) not in self._probed and not report.reused_work:
                self._pass_ratios[recipe.model.name] = max(0.0, report.seconds - _FIT_S) / self._pass_s(recipe)
                self._probed.add(_features_key(recipe))
        elif self.first_use_s(recipe):
            self._dino_has_run = True
        elif recipe.train.has_epochs and not report.reused_work:
            self._budget.note_training(self.training_s(recipe, report.epochs, teacher), report.seconds)
        if teacher is not None and self._looks_once(recipe, teacher):
            self._teachers.add(_features_key(teacher))

    def _whole_epoch_s(self, recipe: Recipe) -> float:
        """An epoch in which every layer trains."""
        return self.costs.epoch_s(Architecture.of(recipe.model), recipe.model.imgsz)

    def _frozen_epoch_s(self, recipe: Recipe) -> float:
        """The part of such an epoch that the frozen stages take, which is the cost of the network cut after them."""
        if not recipe.train.freeze or self._recipe.train.freeze:  # if the recipe fixes it, it was timed so
            return 0.0
        whole_s = self._whole_epoch_s(recipe)
        cut = Architecture(recipe.model.name, recipe.train.freeze)
        if cut not in self.costs.lines or math.isinf(whole_s):
            return 0.0
        return min(self.costs.epoch_s(cut, recipe.model.imgsz), _MOST_FROZEN * whole_s)

    def _probe_s(self, recipe: Recipe) -> float:
        if _features_key(recipe) in self._probed:
            return _FIT_S
        return _FIT_S + self._pass_ratios.get(recipe.model.name, 1.0) * self._pass_s(recipe)

    def _pass_s(self, recipe: Recipe) -> float:
        """A probe's pass over its photos, by the few timed steps. Those can be off by a third."""
        photos = (self.probe_photos() or self._train_photos) + len(self._dataset.split("val"))
        return FORWARD * self._whole_epoch_s(recipe) * photos / self._train_photos

    def _looks_once(self, recipe: Recipe, teacher: Recipe) -> bool:
        """Whether the teacher's answers are stored, as `pipeline.classifier_training` decides."""
        if not get_task(str(recipe.task)).has_logistic_mode:
            return False
        return bool(recipe.train.pool) or recipe.train.caches_frozen_stages or teacher.train.mode == "logistic"

    @cached_property
    def _pool_share(self) -> float:
        """The pool's photos for each train photo."""
        assert self._recipe.train.pool is not None
        return len(find_target(self._recipe.train.pool, "pool")) / self._train_photos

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


def _features_key(recipe: Recipe) -> tuple[str, SizeWH]:
    return recipe.model.name, recipe.model.imgsz
