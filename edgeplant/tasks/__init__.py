"""The tasks. A new one is an object that fits a protocol below, and a row of TASKS."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Result
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score

if TYPE_CHECKING:
    from edgeplant.training.adaptation import Unlabelled
    from edgeplant.training.loop import TrainSpec
    from edgeplant.training.network import Network
    from edgeplant.training.step import Loss, Targets

# Name -> (module, its attribute).
TASKS = {
    "classify": ("edgeplant.tasks.classify", "TASK"),
    "detect": ("edgeplant.tasks.objects", "DETECT"),
    "instances": ("edgeplant.tasks.objects", "INSTANCES"),
    "segment": ("edgeplant.tasks.segment", "TASK"),
    "joint": ("edgeplant.tasks.joint", "TASK"),
    "lesion-vote": ("edgeplant.tasks.lesion_vote", "TASK"),
}
# The starts of the recipe keys that only these two tasks have.
SEGMENT_KEYS, VOTE_KEYS = ("severity.", "train.crop"), ("classifier.", "vote.", "export.classifier_")
LABEL_KEYS = ("confidence.",)  # those that only classifiers have
# Those that only classifiers and segmenters have.
COMPRESSION_KEYS = ("model.prune", "train.teacher", "train.distill", "train.temperature", "train.qat")
Pixels = Callable[[Sample], np.ndarray]  # a photo as the model's inputs, (windows, height, width, 3)


class WeightsUnavailableError(EdgeplantError):
    def __init__(self, model: str, host: str, cause: BaseException) -> None:
        super().__init__(
            f"The pretrained weights of {model} cannot be had ({type(cause).__name__}). Check the connection to "
            f"{host}, choose another --model, or train from random weights with --no-pretrained."
        )


class BaseTask(Protocol):
    """What workflows need from every task. None of it may import torch."""

    name: str
    metrics: tuple[str, ...]  # that a search may go by

    def defaults(self, recipe: Recipe) -> Mapping[str, Any]:
        """Dotted keys whose default is another for this task."""

    def check(self, recipe: Recipe) -> None:
        """Refuse a setting that does not apply, and a model that is known not to export as the recipe asks."""

    def is_known_to_export(self, model: ModelSettings) -> bool:
        """Whether the model may train without a trial export."""
        return True

    def view(self, dataset: Dataset) -> Dataset:
        """The dataset as this task sees it."""

    def preprocess(self, model: ModelSettings) -> Preprocess: ...

    def warnings(self, dataset: Dataset, preprocess: Preprocess) -> list[str]:
        """What is lost when the photos are made into these inputs."""
        return []

    def postprocess_overrides(self, recipe: Recipe, classes: Sequence[str]) -> Mapping[str, Any]:
        """The fields of `Postprocess` that the recipe decides. It refuses a class that is not among these."""
        return {}

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        """Score by `post`'s thresholds. Here and in `tuned`, results were decoded `for_scoring`, by any thresholds."""

    def apply_thresholds(self, result: Result, post: Postprocess) -> Result:
        """What `post` itself would have made of such a result."""
        return result

    def truth(self, sample: Sample, like: Result) -> Result:
        """A photo's labels in the form of a model's result, to draw beside it."""
        return Result(like.classes, np.isin(like.classes, sample.labels).astype(float), sample.labels)

    def agree(self, first: Result, second: Result) -> bool:
        """Whether two answers are the same."""
        return set(first.labels) == set(second.labels)

    def similarity(self, first: Result, second: Result) -> float:
        """How much of two answers is the same, from 0 to 1."""
        ours, theirs = set(first.labels), set(second.labels)
        return len(ours & theirs) / len(ours | theirs) if ours | theirs else 1.0

    def mistake(self, answer: Result, sample: Sample) -> tuple[str, float] | None:
        """The surest wrong claim in an answer: its class and its confidence."""
        claims = ((name, float(answer.probabilities[answer.classes.index(name)])) for name in answer.labels)
        return max((claim for claim in claims if claim[0] not in sample.labels), key=lambda c: c[1], default=None)


class Task(BaseTask, Protocol):
    """A task of one network. Only `network`, the `make_` methods and `dummy_loss_and_targets` may import torch."""

    draws_whole_photos: bool = False  # so that a lesson at another input size gives the same batches

    def network(self, model: ModelSettings, classes: int) -> Network: ...

    def make_train_spec(
        self, dataset: Dataset, pixels: Pixels, preprocess: Preprocess, settings: TrainSettings
    ) -> TrainSpec:
        """How to learn from the dataset's train split."""

    def adaptation_defaults(self, multi_label: bool) -> tuple[Sequence[str], AdaptSettings]:
        """The methods that it has, and its defaults. Their `lr` is a share of the rate that the run was trained at."""
        return (), AdaptSettings()

    def make_adaptation_spec(
        self, source: TrainSpec, network: Network, target: Unlabelled, settings: AdaptSettings, train: TrainSettings
    ) -> AbstractContextManager[TrainSpec]:
        """How to learn from the source's lesson and from unlabelled photos at once."""
        raise EdgeplantError(f"The task {self.name} cannot be adapted.")

    def inputs_in_epoch(self, dataset: Dataset, preprocess: Preprocess) -> float:
        return sum(len(preprocess.layout(sample.size_wh).windows) for sample in dataset.split("train"))

    def dummy_loss_and_targets(self, photos: int, size_wh: tuple[int, int]) -> tuple[Loss, Targets]:
        """A loss and made-up targets for a batch, which cost what real ones do."""

    def postprocess(self, dataset: Dataset, network: Network) -> Postprocess:
        """The decoding before the recipe has had its say, and before any threshold is chosen."""

    def tune_thresholds(self, post: Postprocess, results: Sequence[Result], samples: Sequence[Sample]) -> Postprocess:
        """The decoding with its thresholds chosen on these photos."""
        return post


@runtime_checkable
class TwoStageTask(BaseTask, Protocol):
    """A task of a finder and a classifier, each of which is a `Task`. `model` means the finder."""

    def recipes(self, recipe: Recipe) -> dict[str, Recipe]:
        """Each part's own, by its name."""

    def dataset_of(self, part: str, recipe: Recipe, dataset: Dataset, folder: Path) -> Dataset:
        """A part's own, as its task sees it. Photos that are made for it are kept in `folder`."""


def get_task(name: str) -> Task | TwoStageTask:
    if name not in TASKS:
        raise EdgeplantError(f"This release cannot run the task {name}. It has: {', '.join(TASKS)}.")
    return getattr(importlib.import_module(TASKS[name][0]), TASKS[name][1])


def network_task(name: str) -> Task:
    task = get_task(name)
    assert not isinstance(task, TwoStageTask)
    return task


def task_for(dataset: Dataset, wanted: str | None) -> Task | TwoStageTask:
    """The task that was asked for, or else the one that the annotations imply."""
    outlines = {shape.has_outline for sample in dataset.samples for shape in sample.shapes}
    implied = {"labels": "classify", "shapes": "instances" if outlines == {True} else "detect", "masks": "segment"}
    return get_task(wanted or implied[dataset.kind])


def refuse_keys(recipe: Recipe, keys: Sequence[str], subject: str) -> None:
    """Refuse any setting that starts like one of these keys, and is not at its default."""
    values = recipe.flat()
    for key, default in Recipe().flat().items():
        if key.startswith(tuple(keys)) and values[key] != default:
            raise EdgeplantError(f"{key} does not apply to {subject}. Leave it out.")


def letterboxed(model: ModelSettings) -> Preprocess:
    tiles: dict[str, Any] = {"tile_wh": model.tile, "tile_overlap": model.tile_overlap}
    return Preprocess(model.imgsz, "letterbox", reduced_jpeg=model.reduced_jpeg, **tiles, **model.light)


def check_tiles(recipe: Recipe) -> None:
    if recipe.model.tile is None:
        refuse_keys(recipe, ["model.tile_overlap"], "a model without model.tile")
