"""Detectors and classifiers in one contest: either is scored on which classes it says that a photo shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.metrics.classification import best_common_threshold, label_matrix, score_labels
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Result
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.tasks import COMPRESSION_KEYS, LABEL_KEYS, Pixels, Task, refuse_keys
from edgeplant.tasks.classify import TASK as CLASSIFY
from edgeplant.tasks.objects import DETECT, families

if TYPE_CHECKING:
    from edgeplant.training.loop import TrainSpec
    from edgeplant.training.network import Network
    from edgeplant.training.step import Loss, Targets


class Joint(Task):
    """A detector learns from the boxes, and a classifier from the set of classes that they make."""

    name = "joint"
    metrics: tuple[str, ...] = ("macro_f1", "accuracy")

    def defaults(self, recipe: Recipe) -> Mapping[str, Any]:
        return {"train.epochs": 60, "train.patience": 20, "train.batch_size": 16, "train.imbalance": "none"}

    def check(self, recipe: Recipe) -> None:
        refuse_keys(recipe, (*COMPRESSION_KEYS, *LABEL_KEYS, "adapt."), "the task joint")
        _task_of(recipe.model).check(recipe)

    def is_known_to_export(self, model: ModelSettings) -> bool:
        return _task_of(model).is_known_to_export(model)

    def view(self, dataset: Dataset) -> Dataset:
        return replace(DETECT.view(dataset), multi_label=True)

    def preprocess(self, model: ModelSettings) -> Preprocess:
        return _task_of(model).preprocess(model)

    def network(self, model: ModelSettings, classes: int) -> Network:
        return _task_of(model).network(model, classes)

    def make_train_spec(
        self, dataset: Dataset, pixels: Pixels, preprocess: Preprocess, settings: TrainSettings
    ) -> TrainSpec:
        return (DETECT if preprocess.resize == "letterbox" else CLASSIFY).make_train_spec(
            dataset, pixels, preprocess, settings
        )

    def dummy_loss_and_targets(self, photos: int, size_wh: tuple[int, int]) -> tuple[Loss, Targets]:
        (finding, targets), (labelling, _) = (
            task.dummy_loss_and_targets(photos, size_wh) for task in (DETECT, CLASSIFY)
        )
        return (
            lambda net, inputs, *rest: finding(net, inputs, *rest) if _finds(net) else labelling(net, inputs),
            targets,
        )

    def postprocess(self, dataset: Dataset, network: Network) -> Postprocess:
        return (DETECT if _finds(network) else CLASSIFY).postprocess(replace(dataset, multi_label=True), network)

    def tune_thresholds(self, post: Postprocess, results: Sequence[Result], samples: Sequence[Sample]) -> Postprocess:
        """One threshold for all classes on either side, since a detector has no more."""
        truth = label_matrix((sample.labels for sample in samples), results[0].classes)
        best = best_common_threshold(np.array([result.probabilities for result in results]), truth)
        return (
            replace(post, thresholds=(best,) * len(post.thresholds))
            if post.thresholds
            else replace(post, confidence=best)
        )

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        answers = [replace(result, labels=self.apply_thresholds(result, post).labels) for result in results]
        return replace(score_labels(answers, [sample.labels for sample in samples], True), task=self.name)

    def apply_thresholds(self, result: Result, post: Postprocess) -> Result:
        return (CLASSIFY if post.thresholds else DETECT).apply_thresholds(result, post)


def _task_of(model: ModelSettings) -> Task:
    return DETECT if families.task_of(model.name) else CLASSIFY


def _finds(network: Network) -> bool:
    return network.output_names != ("logits",)


TASK = Joint()
