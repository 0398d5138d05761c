"""The settings of an adaptation: which methods can run, their defaults, and what does not apply."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from edgeplant.data.dataset import Dataset
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.adapt_settings import AdaptSettings, parse_method
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import Task
from edgeplant.training.adaptation import batch_norms
from edgeplant.training.dino import DinoEncoder, DinoUnavailableError
from edgeplant.training.network import Network
from edgeplant.training.step import with_defaults

log = logging.getLogger("edgeplant")
_METHOD_SETTINGS = ("threshold", "epochs", "lr", "augment_preset")  # each applies only to some methods


def unadapted(recipe: Recipe) -> Recipe:
    """Return the recipe without its adaptation."""
    return recipe.model_copy(update={"adapt": AdaptSettings()})


class AdaptResolver:
    """Settles how the recipes of one task and dataset adapt. They share `dino`, which is thus loaded once."""

    def __init__(self, task: Task, dataset: Dataset) -> None:
        self.dino = DinoEncoder()
        self._task = task
        self._warned: set[str] = set()
        self._several_labels = dataset.multi_label and dataset.kind == "labels"
        self._offered, self._task_defaults = task.adaptation_defaults(dataset.multi_label)

    def applicable_methods(self, recipe: Recipe, network: Network) -> list[str]:
        """List those of the task's methods that can act on this network."""
        has_no_effect = {"bn": not batch_norms(network), "dann": recipe.train.mode != "finetune"}
        return [name for name in self._offered if not has_no_effect.get(name)]

    def default_methods(self, recipe: Recipe, network: Network) -> list[str]:
        """List the methods that may run without being named. Who trains from random weights wants no download."""
        methods = self.applicable_methods(recipe, network)
        if "dino" in methods and (not recipe.model.pretrained or self._why_no_dino()):
            methods.remove("dino")
        return methods

    def notes(self, recipe: Recipe) -> tuple[str, ...]:
        """Return a sentence on each method that the recipe's default has to go without."""
        wants_dino = recipe.adapt.method is None and recipe.model.pretrained and "dino" in self._offered
        reason = self._why_no_dino() if wants_dino else None
        if reason is None:
            return ()
        return (f"{reason} Adapting without the method dino, which wins back the most.",)

    def check(self, recipe: Recipe, network: Network) -> None:
        """Refuse a setting that does not apply to the method. A search or a sweep varies the method, and clears it."""
        given = recipe.adapt
        if given.target is None:
            if given != AdaptSettings():
                raise EdgeplantError("--method and the other adapt settings need unlabelled photos. Give --uda IMAGES.")
            return
        resolved = self.resolve(recipe, network).adapt
        for key in _METHOD_SETTINGS:
            if getattr(given, key) is not None and not _applies(key, resolved):
                raise EdgeplantError(f"adapt.{key} does not apply to the method {resolved.method}. Leave it out.")

    def resolve(self, recipe: Recipe, network: Network) -> Recipe:
        """Fill in every default of a recipe that has a target, and clear what does not apply to its method.

        Each of the recipe's `notes` is logged as a warning, the first time that it comes up.
        """
        recipe = recipe.model_copy(update={"task": self._task.name, "train": with_defaults(recipe.train, network)})
        self._check_methods(recipe, self.applicable_methods(recipe, network))
        for note in self.notes(recipe):
            if note not in self._warned:
                self._warned.add(note)
                log.warning("%s", note)
        settings = recipe.adapt
        if settings.method is None:
            methods = self._task_defaults.methods.intersection(self.default_methods(recipe, network))
            settings = settings.model_copy(update={"method": parse_method(list(methods))})
        values: dict[str, Any] = {}
        for key, default in self._defaults(recipe).items():
            if not _applies(key, settings):
                values[key] = None
            elif getattr(settings, key) is None:
                values[key] = default
        return recipe.model_copy(update={"adapt": settings.model_copy(update=values)})

    def _check_methods(self, recipe: Recipe, applicable: Sequence[str]) -> None:
        named = recipe.adapt.methods
        if lacking := sorted(named - set(applicable)):
            model = f"{recipe.model.name} in the task {self._task.name}"
            if self._several_labels:
                model += " with several labels"
            choices = ", ".join(applicable)
            raise EdgeplantError(f"The method {lacking[0]} does not apply to {model}. Choose from: {choices}.")
        reason = self._why_no_dino() if "dino" in named else None
        if reason:
            raise EdgeplantError(f"{reason} Check the connection to huggingface.co, or leave dino out of --method.")

    def _defaults(self, recipe: Recipe) -> dict[str, Any]:
        defaults = self._task_defaults
        assert defaults.lr is not None and recipe.train.lr is not None
        if recipe.train.augmentations is not None:  # the recipe's own steps stay as they are
            augment_preset = "default"
        else:
            augment_preset = defaults.augment_preset or recipe.train.augment_preset
        return {
            "threshold": defaults.threshold,
            "epochs": defaults.epochs,
            "lr": float(f"{defaults.lr * recipe.train.lr:.3g}"),
            "augment_preset": augment_preset,
        }

    def _why_no_dino(self) -> str | None:
        """Load DINOv2, and return the reason if its weights cannot be had."""
        try:
            self.dino.load()
        except DinoUnavailableError as error:
            return str(error)
        return None


def _applies(key: str, settings: AdaptSettings) -> bool:
    if key == "threshold":
        return "pseudo" in settings.methods
    return settings.trains
