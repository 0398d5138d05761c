"""The tasks. A new one is an object that fits the protocol below, and a row of TASKS."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Result
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score

if TYPE_CHECKING:
    from edgeplant.training.loop import Lesson
    from edgeplant.training.network import Network
    from edgeplant.training.step import Loss, Targets

# Name -> (module, its attribute).
TASKS = {
    "classify": ("edgeplant.tasks.classify", "TASK"),
    "detect": ("edgeplant.tasks.objects", "DETECT"),
    "instances": ("edgeplant.tasks.objects", "INSTANCES"),
}
Pixels = Callable[[Sample], np.ndarray]  # a photo as the model's inputs, (windows, height, width, 3)


class WeightsUnavailableError(EdgeplantError):
    def __init__(self, model: str, host: str, cause: BaseException) -> None:
        super().__init__(
            f"The pretrained weights of {model} cannot be had ({type(cause).__name__}). Check the connection to "
            f"{host}, choose another --model, or train from random weights with --no-pretrained."
        )


class Task(Protocol):
    """What workflows need from a task. Only `network`, `lesson` and `rehearsal` may import torch."""

    name: str
    metrics: tuple[str, ...]  # that a search may go by

    def defaults(self, recipe: Recipe) -> Mapping[str, Any]:
        """Dotted keys whose default is another for this task."""

    def check(self, recipe: Recipe) -> None:
        """Refuse a setting that does not apply, and a model that is known not to export as the recipe asks."""

    def is_proven(self, model: ModelSettings) -> bool:
        """Whether the model may train without a trial export."""

    def view(self, dataset: Dataset) -> Dataset:
        """The dataset as this task sees it."""

    def preprocess(self, model: ModelSettings) -> Preprocess: ...

    def warnings(self, dataset: Dataset, preprocess: Preprocess) -> list[str]:
        """What is lost when the photos are made into these inputs."""

    def network(self, model: ModelSettings, classes: int) -> Network: ...

    def lesson(self, dataset: Dataset, pixels: Pixels, preprocess: Preprocess, settings: TrainSettings) -> Lesson:
        """How to learn from the dataset's train split."""

    def rehearsal(self, photos: int, size_wh: tuple[int, int]) -> tuple[Loss, Targets]:
        """A loss and made-up targets for a batch, which cost what real ones do."""

    def postprocess(self, dataset: Dataset, network: Network) -> Postprocess:
        """The decoding before any threshold is chosen."""

    def tuned(self, post: Postprocess, results: Sequence[Result], samples: Sequence[Sample]) -> Postprocess:
        """The decoding with its thresholds chosen on these photos."""

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        """Score by `post`'s thresholds. Here and in `tuned`, results were decoded `for_scoring`, by any thresholds."""

    def answer(self, result: Result, post: Postprocess) -> Result:
        """What `post` itself would have made of such a result."""

    def truth(self, sample: Sample, classes: tuple[str, ...]) -> Result:
        """A photo's labels as a result, to draw beside a model's."""

    def agree(self, first: Result, second: Result) -> bool:
        """Whether two answers are the same."""


def get_task(name: str) -> Task:
    if name not in TASKS:
        raise EdgeplantError(f"This release cannot run the task {name}. It has: {', '.join(TASKS)}.")
    return getattr(importlib.import_module(TASKS[name][0]), TASKS[name][1])


def task_for(dataset: Dataset, wanted: str | None) -> Task:
    """The task that was asked for, or else the one that the annotations imply."""
    outlines = {shape.has_outline for sample in dataset.samples for shape in sample.shapes}
    implied = {"labels": "classify", "shapes": "instances" if outlines == {True} else "detect", "masks": "segment"}
    if (name := wanted or implied[dataset.kind]) not in TASKS and dataset.kind == "masks":
        raise EdgeplantError(
            f"{dataset.root} has masks, and this release cannot run the task {name}. Use --task instances or "
            "--task detect to find each lesion, or --task classify to learn which classes each photo shows."
        )
    return get_task(name)


def refuse_keys(recipe: Recipe, keys: Sequence[str], subject: str) -> None:
    """Refuse any of these settings that is not at its default."""
    values, defaults = recipe.flat(), Recipe().flat()
    for key in keys:
        if values[key] != defaults[key]:
            raise EdgeplantError(f"{key} does not apply to {subject}. Leave it out.")


def check_tiles(recipe: Recipe) -> None:
    if recipe.model.tile is None:
        refuse_keys(recipe, ["model.tile_overlap"], "a model without model.tile")
