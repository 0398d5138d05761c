"""The task `classify`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.metrics.classification import best_thresholds, label_matrix, score_labels
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.decode.labels import thresholded
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.products import Product, Products
from edgeplant.runtime.results import Result
from edgeplant.store.adapt_settings import METHODS, AdaptSettings
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.tasks.base import Pixels, Task
from edgeplant.tasks.classify.foundation import FOUNDATION_MODELS
from edgeplant.tasks.settings import COMPRESSION, refuse_foreign_keys

if TYPE_CHECKING:
    from edgeplant.tasks.classify.network import Classifier
    from edgeplant.training.adaptation import Unlabelled
    from edgeplant.training.loop import TrainSpec
    from edgeplant.training.network import Network
    from edgeplant.training.step import Loss, Targets

UNTUNED_THRESHOLD = 0.5
_INPUT = ("model.resize", "model.crop_pct", "model.interpolation", "model.color", "model.mean", "model.std")


class Classify(Task):
    """Gives a photo one label, or several if the dataset's photos have several."""

    name = "classify"
    metrics: tuple[str, ...] = ("accuracy", "macro_f1")
    accepts: tuple[str, ...] = (
        *COMPRESSION,
        *_INPUT,
        "train.freeze",
        "train.pool",
        "train.pool_limit",
        "adapt.",
        "external.",
        "confidence.",
    )
    calibratable = True
    has_logistic_mode = True
    draws_whole_photos = True

    def produces(self, model: ModelSettings, dataset: Dataset) -> Products:
        return frozenset({Product.SEVERAL_LABELS if dataset.multi_label else Product.ONE_LABEL})

    def main_metric(self, dataset: Dataset) -> str:
        return "macro_f1" if dataset.multi_label else "accuracy"

    def is_explainable(self, model: ModelSettings) -> bool:
        return True

    def defaults(self, recipe: Recipe) -> Mapping[str, Any]:
        return {"train.epochs": 1} if recipe.train.mode == "logistic" else {}

    def check(self, recipe: Recipe) -> None:
        refuse_foreign_keys(recipe, self, "a classifier")
        if recipe.train.mode == "logistic":
            untrained = ("model.prune", "train.freeze", "train.distill", "train.qat")
            for key in untrained:
                if recipe.flat()[key]:
                    raise EdgeplantError(f"The mode logistic trains no layer, so {key} does not apply. Leave it out.")
        if recipe.train.freeze and recipe.model.prune and not recipe.train.init:
            raise EdgeplantError("Pruned stages have to train again, so train.freeze does not apply. Leave one out.")

    def view(self, dataset: Dataset) -> Dataset:
        if dataset.kind == "labels":
            return dataset
        # The classes and the kind of head are choices, so test photos have a say only where there are no others.
        deciding = [sample for sample in dataset.samples if sample.split != "test"]
        if not deciding:
            deciding = list(dataset.samples)
        seen = {label for sample in deciding for label in sample.labels}
        return replace(
            dataset,
            kind="labels",
            classes=tuple(name for name in dataset.classes if name in seen),
            multi_label=any(len(sample.labels) != 1 for sample in deciding),
        )

    def preprocess(self, model: ModelSettings) -> Preprocess:
        return Preprocess(model.imgsz, reduced_jpeg=model.reduced_jpeg, **model.light, **model.framing)

    def network(self, model: ModelSettings, classes: int) -> Network:
        from edgeplant.tasks.classify.dinov2 import DinoClassifier
        from edgeplant.tasks.classify.network import Classifier

        if model.name.startswith("yolo") and model.name.endswith("-cls"):
            return require("edgeplant.tasks.classify.yolo").YoloClassifier(model, classes)
        if model.name in FOUNDATION_MODELS:
            return DinoClassifier(model, classes)
        return Classifier(model, classes)

    def make_train_spec(
        self,
        dataset: Dataset,
        pixels: Pixels,
        preprocess: Preprocess,
        settings: TrainSettings,
        model: ModelSettings,
    ) -> TrainSpec:
        from edgeplant.tasks.classify.train_spec import make_train_spec

        return make_train_spec(dataset, pixels, preprocess.size_wh, settings)

    def adaptation_defaults(self, multi_label: bool) -> tuple[Sequence[str], AdaptSettings]:
        methods = list(METHODS)
        default = "bn+colour+dino"
        if multi_label:
            # With several labels to a photo, the least entropy is to find nothing, and `dino` guesses only one.
            methods = [name for name in methods if name not in ("entropy", "dino")]
            default = "bn+colour"
        return methods, AdaptSettings(method=default, threshold=0.9, epochs=3, lr=1.0, augment_preset="field")

    def make_adaptation_spec(
        self, source: TrainSpec, network: Network, target: Unlabelled, settings: AdaptSettings, train: TrainSettings
    ) -> AbstractContextManager[TrainSpec]:
        from edgeplant.tasks.classify.adaptation_spec import make_adaptation_spec

        return make_adaptation_spec(source, cast("Classifier", network), target, settings, train)

    def dummy_loss_and_targets(self, photos: int, size_wh: tuple[int, int]) -> tuple[Loss, Targets]:
        return lambda network, inputs: network(inputs).float().square().mean(), ()

    def postprocess(self, dataset: Dataset, network: Network) -> Postprocess:
        if dataset.multi_label:
            return Postprocess("sigmoid", thresholds=(UNTUNED_THRESHOLD,) * len(dataset.classes))
        return Postprocess("softmax")

    def tune_thresholds(self, post: Postprocess, results: Sequence[Result], samples: Sequence[Sample]) -> Postprocess:
        if Product.ONE_LABEL in post.produces:
            return post
        truth = label_matrix((sample.labels for sample in samples), results[0].classes)
        probabilities = np.array([result.probabilities for result in results])
        return replace(post, thresholds=best_thresholds(probabilities, truth, post.thresholds))

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        labels = [sample.labels for sample in samples]
        answers = [self.apply_thresholds(result, post) for result in results]
        multi_label = Product.SEVERAL_LABELS in post.produces or any(len(each) != 1 for each in labels)
        return score_labels(answers, labels, multi_label=multi_label)

    def apply_thresholds(self, result: Result, post: Postprocess) -> Result:
        if Product.ONE_LABEL in post.produces:
            return result
        return thresholded(result.probabilities, post.thresholds, result.classes)


CLASSIFY = Classify()
