"""What adapting a trial's weights adds to the cost of training them."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

from edgeplant.data.unlabelled import find_target
from edgeplant.store.adapt_settings import UNADAPTED, AdaptSettings
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import TwoStageTask
from edgeplant.workflows.searching.workshop import Workshop

_ADAPTING = 2.7  # an epoch trains on as many source photos as target ones, and labels the target anew
_DINO_S, _DINO_ON_GPU_S = 0.1, 0.02  # for a photo, on a slow machine


class Adaptations:
    def __init__(self, target: Path | None, workshop: Workshop) -> None:
        self._target, self._workshop = target, workshop
        self.dino_has_run = False  # after which the worker remembers its features

    def in_epochs(self, recipe: Recipe) -> float:
        """In epochs of the trial's own training."""
        if (default := self._default(recipe)) is None:
            return 0.0
        settings = recipe.adapt
        epochs = (settings.epochs or default.epochs or 0) * (settings.method is None or settings.trains)
        return (1 + _ADAPTING * epochs) * self._target_share

    def dino_s(self, recipe: Recipe) -> float:
        """What the method `dino` takes the first time, whatever the trial's network."""
        if (default := self._default(recipe)) is None:
            return 0.0
        if "dino" not in (recipe.adapt if recipe.adapt.method or not recipe.model.pretrained else default).methods:
            return 0.0
        photos = (1 + self._target_share) * len(self._workshop.dataset.split("train"))
        return photos * (_DINO_ON_GPU_S if self._workshop.on_gpu else _DINO_S)

    def _default(self, recipe: Recipe) -> AdaptSettings | None:
        """The task's, if the recipe adapts at all."""
        task = self._workshop.task
        if recipe.adapt.target is None or recipe.adapt.method == UNADAPTED or isinstance(task, TwoStageTask):
            return None
        return task.adaptation_defaults(self._workshop.dataset.multi_label)[1]

    @cached_property
    def _target_share(self) -> float:
        """The target's photos for each train photo, or 1 if they are fewer."""
        assert self._target is not None
        return max(1.0, len(find_target(self._target)) / len(self._workshop.dataset.split("train")))
