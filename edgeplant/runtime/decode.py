"""From a model's raw outputs to a Result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeplant.runtime.results import Result


@dataclass(frozen=True)
class Postprocess:
    kind: str  # a key of DECODERS
    thresholds: tuple[float, ...] = ()  # for sigmoid: the probability at which each class counts as present

    def __post_init__(self) -> None:
        if self.kind not in DECODERS:
            raise ValueError(f"this release has no {self.kind!r} postprocessing")

    def __call__(self, outputs: Sequence[np.ndarray], classes: tuple[str, ...], image: str | None = None) -> Result:
        """Decode one photo's outputs, each with a batch axis of 1. The result shares no memory with them."""
        return DECODERS[self.kind](self, outputs, classes, image)


def _softmax(_: Postprocess, outputs: Sequence[np.ndarray], classes: tuple[str, ...], image: str | None) -> Result:
    logits = outputs[0][0]
    best = logits.argmax()
    probabilities = np.exp(logits - logits[best])
    probabilities /= np.add.reduce(probabilities)
    return Result(classes, probabilities, (classes[best],), image)


def _sigmoid(post: Postprocess, outputs: Sequence[np.ndarray], classes: tuple[str, ...], image: str | None) -> Result:
    probabilities = np.exp(-np.logaddexp(0.0, -outputs[0][0].astype(np.float64)))
    present = (index for index in np.argsort(-probabilities) if probabilities[index] >= post.thresholds[index])
    return Result(classes, probabilities, tuple(classes[index] for index in present), image)


DECODERS: dict[str, Callable[[Postprocess, Sequence[np.ndarray], tuple[str, ...], str | None], Result]] = {
    "softmax": _softmax,
    "sigmoid": _sigmoid,
}
