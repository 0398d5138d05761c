"""The tasks. A new one is a package with a `TASK` that fits the protocol below, and a row of TASKS."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

import numpy as np

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.results import Result
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.score import Score

if TYPE_CHECKING:
    from torch import nn

    from edgeplant.training.loop import Infer, Lesson

TASKS = {"classify": "edgeplant.tasks.classify"}
Pixels = Callable[[Sample], np.ndarray]  # a photo as the model's input


class WeightsUnavailableError(EdgeplantError):
    """A model's pretrained weights cannot be had."""


class Task(Protocol):
    """What workflows need from a task. Only `network`, `lesson` and `postprocess` may import torch."""

    name: str

    def view(self, dataset: Dataset) -> Dataset:
        """The dataset as this task sees it."""

    def network(self, model: ModelSettings, classes: int, frozen: bool = False) -> nn.Module:
        """A module from (batch, height, width, 3) uint8 RGB to raw outputs. `frozen` trains only its head."""

    def lesson(self, dataset: Dataset, pixels: Pixels, settings: TrainSettings) -> Lesson:
        """How to train on the dataset's train split and validate on its val split."""

    def untuned_postprocess(self, dataset: Dataset) -> Postprocess:
        """The decoding before any threshold is chosen."""

    def postprocess(self, dataset: Dataset, pixels: Pixels, infer: Infer, split: str) -> Postprocess:
        """The decoding of a trained network, with any thresholds chosen on `split`."""

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        """Score results against the samples, whose labels are the model's own class names."""

    def agree(self, first: Result, second: Result) -> bool:
        """Whether two results are the same answer."""


def get_task(name: str) -> Task:
    if name not in TASKS:
        raise EdgeplantError(f"This release cannot run the task {name}. It has: {', '.join(TASKS)}.")
    return importlib.import_module(TASKS[name]).TASK


def task_for(dataset: Dataset, wanted: str | None) -> Task:
    """The task that was asked for, or else the one that the annotations imply."""
    name = wanted or {"labels": "classify", "shapes": "detect", "masks": "segment"}[dataset.kind]
    if name not in TASKS and dataset.kind != "labels":
        raise EdgeplantError(
            f"{dataset.root} has {dataset.kind}, and this release cannot run the task {name}. Use --task classify to "
            "learn which classes each photo shows, or `edgeplant data crops` to cut out a dataset of lesions."
        )
    return get_task(name)
