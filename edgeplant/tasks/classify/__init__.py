"""Classification: one label to a photo, or several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.metrics.classification import best_thresholds, label_matrix, score_labels
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.results import Result
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.score import Score

if TYPE_CHECKING:
    from torch import nn

    from edgeplant.tasks import Pixels
    from edgeplant.training.loop import Infer, Lesson


class Classify:
    name = "classify"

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

    def network(self, model: ModelSettings, classes: int, frozen: bool = False) -> nn.Module:
        from edgeplant.tasks.classify.network import Classifier

        return Classifier(model, classes, frozen)

    def lesson(self, dataset: Dataset, pixels: Pixels, settings: TrainSettings) -> Lesson:
        from edgeplant.tasks.classify.lesson import make_lesson

        def validate(infer: Infer) -> Score:
            return self.score(_results(dataset, pixels, infer, "val"), dataset.split("val"), _untuned(dataset))

        return make_lesson(dataset, pixels, settings, validate)

    def untuned_postprocess(self, dataset: Dataset) -> Postprocess:
        return _untuned(dataset)

    def postprocess(self, dataset: Dataset, pixels: Pixels, infer: Infer, split: str) -> Postprocess:
        post = _untuned(dataset)
        if not dataset.multi_label:
            return post
        probabilities = np.array([result.probabilities for result in _results(dataset, pixels, infer, split)])
        truth = label_matrix((sample.labels for sample in dataset.split(split)), dataset.classes)
        return replace(post, thresholds=best_thresholds(probabilities, truth))

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        labels = [sample.labels for sample in samples]
        return score_labels(results, labels, post.kind == "sigmoid" or any(len(each) != 1 for each in labels))

    def agree(self, first: Result, second: Result) -> bool:
        return set(first.labels) == set(second.labels)


def _untuned(dataset: Dataset) -> Postprocess:
    return Postprocess("sigmoid", (0.5,) * len(dataset.classes)) if dataset.multi_label else Postprocess("softmax")


def _results(dataset: Dataset, pixels: Pixels, infer: Infer, split: str) -> list[Result]:
    samples, post = dataset.split(split), _untuned(dataset)
    chunks = (samples[start : start + 256] for start in range(0, len(samples), 256))
    return [post([row[None]], dataset.classes) for chunk in chunks for row in infer(list(map(pixels, chunk)))]


TASK = Classify()
