"""Decodes a classifier's output, which is `logits`, (1, classes)."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from edgeplant.runtime.results import Result

if TYPE_CHECKING:
    from edgeplant.runtime.decode import Outputs, Postprocess


def softmax(
    post: Postprocess, runs: Iterable[Outputs], classes: tuple[str, ...], _: object, image: str | None
) -> Result:
    """Give the photo its likeliest class."""
    (outputs,) = runs
    logits = outputs[0][0]
    best = logits.argmax()
    probabilities = np.exp((logits - logits[best]) / post.temperature)
    probabilities /= np.add.reduce(probabilities)
    unsure = None
    if post.unsure_below is not None:
        unsure = bool(probabilities[best] < post.unsure_below)
    return Result(classes, probabilities, (classes[best],), image, unsure=unsure)


def sigmoid(
    post: Postprocess, runs: Iterable[Outputs], classes: tuple[str, ...], _: object, image: str | None
) -> Result:
    """Give the photo every class that reaches its threshold."""
    (outputs,) = runs
    logits = outputs[0][0].astype(np.float64)
    probabilities = np.exp(-np.logaddexp(0.0, -logits))
    return thresholded(probabilities, post.thresholds, classes, image)


def thresholded(
    probabilities: np.ndarray, thresholds: tuple[float, ...], classes: tuple[str, ...], image: str | None = None
) -> Result:
    """The result whose labels are the classes that reach their thresholds, likeliest first."""
    present = (index for index in np.argsort(-probabilities) if probabilities[index] >= thresholds[index])
    return Result(classes, probabilities, tuple(classes[index] for index in present), image, multi_label=True)
