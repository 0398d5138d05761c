"""One model with its preprocessing and decoding, whatever runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgeplant.runtime.colours import palette_of
from edgeplant.runtime.decode import Outputs, Postprocess
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Result

Runner = Callable[[Iterable[np.ndarray]], Iterator[Outputs]]  # an engine or a network: inputs -> each one's outputs


@dataclass(frozen=True)
class Stage:
    classes: tuple[str, ...]
    preprocess: Preprocess
    postprocess: Postprocess
    runner: Runner

    def __call__(self, bgr: np.ndarray, image: str | None = None, photo_wh: tuple[int, int] | None = None) -> Result:
        """`photo_wh` is the photo's own size, where `Preprocess.decode` has made `bgr` smaller than that."""
        return self.answer(self.preprocess(bgr, photo_wh), photo_wh or (bgr.shape[1], bgr.shape[0]), image)

    def answer(self, inputs: np.ndarray, photo_wh: tuple[int, int], image: str | None = None) -> Result:
        """For a photo that is already preprocessed."""
        result = self.postprocess(self.runner(inputs), self.classes, self.preprocess.layout(photo_wh), image)
        if (known := self.postprocess.colours) and not result.unsure and known.is_strange(palette_of(inputs[0])):
            return replace(result, unsure=True)
        return result
