"""Classification: one label to a photo, or several."""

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
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Result
from edgeplant.store.adapt_settings import METHODS, AdaptSettings
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.tasks import SEGMENT_KEYS, VOTE_KEYS, Pixels, Task, refuse_keys

if TYPE_CHECKING:
    from edgeplant.tasks.classify.network import Classifier
    from edgeplant.training.adaptation import Unlabelled
    from edgeplant.training.loop import TrainSpec
    from edgeplant.training.network import Network
    from edgeplant.training.step import Loss, Targets


class Classify(Task):
    name = "classify"
    metrics: tuple[str, ...] = ("accuracy", "macro_f1")
    draws_whole_photos = True

    def defaults(self, recipe: Recipe) -> Mapping[str, Any]:
        return {}

    def check(self, recipe: Recipe) -> None:
        sizes = ("model.width", "model.depth", "model.tile")
        refuse_keys(recipe, (*sizes, "train.freeze", "export.conf", *SEGMENT_KEYS, *VOTE_KEYS), "a classifier")

    def view(self, dataset: Dataset) -> Dataset:
        if dataset.kind == "labels":
            return dataset
        # The classes and the kind of head are choices, so test photos have a say only where there are no others.
        deciding = [sample for sample in dataset.samples if sample.split != "test"] or dataset.samples
        seen = {label for sample in deciding for label in sample.labels}
        return replace(
            dataset,
            kind="labels",
            classes=tuple(name for name in dataset.classes if name in seen),
            multi_label=any(len(sample.labels) != 1 for sample in deciding),
        )

    def preprocess(self, model: ModelSettings) -> Preprocess:
        return Preprocess(model.imgsz, reduced_jpeg=model.reduced_jpeg, **model.light)

    def network(self, model: ModelSettings, classes: int) -> Network:
        from edgeplant.tasks.classify.network import Classifier

        return Classifier(model, classes)

    def make_train_spec(
        self, dataset: Dataset, pixels: Pixels, preprocess: Preprocess, settings: TrainSettings
    ) -> TrainSpec:
        from edgeplant.tasks.classify.train_spec import make_train_spec

        return make_train_spec(dataset, pixels, preprocess.size_wh, settings)

    def adaptation_defaults(self, multi_label: bool) -> tuple[Sequence[str], AdaptSettings]:
        """With several labels to a photo, the least entropy is to find nothing, and `dino` guesses only one."""
        method = "bn+colour" if multi_label else "bn+colour+dino"
        default = AdaptSettings(method=method, threshold=0.9, epochs=3, lr=1.0, augment_preset="field")
        return [name for name in METHODS if name not in ("entropy", "dino") or not multi_label], default

    def make_adaptation_spec(
        self, source: TrainSpec, network: Network, target: Unlabelled, settings: AdaptSettings, train: TrainSettings
    ) -> AbstractContextManager[TrainSpec]:
        from edgeplant.tasks.classify.adaptation_spec import make_adaptation_spec

        return make_adaptation_spec(source, cast("Classifier", network), target, settings, train)

    def dummy_loss_and_targets(self, photos: int, size_wh: tuple[int, int]) -> tuple[Loss, Targets]:
        return lambda network, inputs: network(inputs).float().square().mean(), ()

    def postprocess(self, dataset: Dataset, network: Network) -> Postprocess:
        return Postprocess("sigmoid", (0.5,) * len(dataset.classes)) if dataset.multi_label else Postprocess("softmax")

    def tune_thresholds(self, post: Postprocess, results: Sequence[Result], samples: Sequence[Sample]) -> Postprocess:
        if not post.thresholds:
            return post
        truth = label_matrix((sample.labels for sample in samples), results[0].classes)
        probabilities = np.array([result.probabilities for result in results])
        return replace(post, thresholds=best_thresholds(probabilities, truth, post.thresholds))

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        labels, answers = (
            [sample.labels for sample in samples],
            [self.apply_thresholds(result, post) for result in results],
        )
        return score_labels(answers, labels, post.kind == "sigmoid" or any(len(each) != 1 for each in labels))

    def apply_thresholds(self, result: Result, post: Postprocess) -> Result:
        return thresholded(result.probabilities, post.thresholds, result.classes) if post.thresholds else result


TASK = Classify()
