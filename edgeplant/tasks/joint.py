"""The task `joint` sets detectors against classifiers: either is scored on which classes it says a photo shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.metrics.classification import best_common_threshold, label_matrix, score_labels
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.products import Product, Products
from edgeplant.runtime.results import Result
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.tasks.base import Pixels, Task
from edgeplant.tasks.classify.task import CLASSIFY
from edgeplant.tasks.objects import families
from edgeplant.tasks.objects.task import DETECT
from edgeplant.tasks.settings import SCALING, TILING, foreign_keys, refuse_keys, refuse_logistic_mode

if TYPE_CHECKING:
    from torch import Tensor

    from edgeplant.training.loop import TrainSpec
    from edgeplant.training.network import Network
    from edgeplant.training.step import Loss, Targets


class Joint(Task):
    """A detector learns from the boxes, and a classifier from the set of classes that they make."""

    name = "joint"
    metrics: tuple[str, ...] = ("macro_f1", "accuracy")
    accepts: tuple[str, ...] = (*SCALING, *TILING, "train.freeze", "export.conf", "external.")

    def produces(self, model: ModelSettings, dataset: Dataset) -> Products:
        return _task_of(model).produces(model, dataset)

    def is_explainable(self, model: ModelSettings) -> bool:
        return _task_of(model).is_explainable(model)

    def latency_depends_on_weights(self, model: ModelSettings) -> bool:
        return _task_of(model).latency_depends_on_weights(model)

    def defaults(self, recipe: Recipe) -> Mapping[str, Any]:
        return {"train.epochs": 60, "train.patience": 20, "train.batch_size": 16, "train.imbalance": "none"}

    def check(self, recipe: Recipe) -> None:
        # What neither side accepts is left to the model's own task, whose message names the kind of model.
        of_either_side = CLASSIFY.accepts + DETECT.accepts
        refuse_keys(recipe, [key for key in foreign_keys(self) if key.startswith(of_either_side)], "the task joint")
        refuse_logistic_mode(recipe, self, "the task joint")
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
        self,
        dataset: Dataset,
        pixels: Pixels,
        preprocess: Preprocess,
        settings: TrainSettings,
        model: ModelSettings,
    ) -> TrainSpec:
        return _task_of(model).make_train_spec(dataset, pixels, preprocess, settings, model)

    def dummy_loss_and_targets(self, photos: int, size_wh: tuple[int, int]) -> tuple[Loss, Targets]:
        detector_loss, targets = DETECT.dummy_loss_and_targets(photos, size_wh)
        classifier_loss, _ = CLASSIFY.dummy_loss_and_targets(photos, size_wh)

        def loss(network: Network, inputs: Tensor, *objects: Tensor) -> Tensor:
            if _is_detector(network):
                return detector_loss(network, inputs, *objects)
            return classifier_loss(network, inputs)

        return loss, targets

    def postprocess(self, dataset: Dataset, network: Network) -> Postprocess:
        task = DETECT if _is_detector(network) else CLASSIFY
        return task.postprocess(replace(dataset, multi_label=True), network)

    def tune_thresholds(self, post: Postprocess, results: Sequence[Result], samples: Sequence[Sample]) -> Postprocess:
        """Choose one threshold for all classes, on either side, since a detector has no more."""
        truth = label_matrix((sample.labels for sample in samples), results[0].classes)
        best = best_common_threshold(np.array([result.probabilities for result in results]), truth)
        if Product.BOXES in post.produces:
            return replace(post, confidence=best)
        return replace(post, thresholds=(best,) * len(post.thresholds))

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        answers = [replace(result, labels=self.apply_thresholds(result, post).labels) for result in results]
        score = score_labels(answers, [sample.labels for sample in samples], multi_label=True)
        return replace(score, task=self.name)

    def apply_thresholds(self, result: Result, post: Postprocess) -> Result:
        task = DETECT if Product.BOXES in post.produces else CLASSIFY
        return task.apply_thresholds(result, post)


def _task_of(model: ModelSettings) -> Task:
    """The side of the contest that a model is on."""
    return DETECT if families.task_of(model.name) else CLASSIFY


def _is_detector(network: Network) -> bool:
    from edgeplant.tasks.objects.finder import Finder

    return isinstance(network, Finder)


JOINT = Joint()
