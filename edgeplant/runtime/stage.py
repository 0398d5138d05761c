"""A `Stage` is one model with its preprocessing and decoding, whatever runs it."""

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
    """Turns a photo into a Result, through an engine or a torch network alike."""

    classes: tuple[str, ...]
    preprocess: Preprocess
    postprocess: Postprocess
    runner: Runner

    def __call__(self, bgr: np.ndarray, image: str | None = None, photo_wh: tuple[int, int] | None = None) -> Result:
        """Answer for a photo. `photo_wh` is its own size, where `Preprocess.decode` has made `bgr` smaller."""
        inputs = self.preprocess(bgr, photo_wh)
        if photo_wh is None:
            photo_wh = (bgr.shape[1], bgr.shape[0])
        return self.answer(inputs, photo_wh, image)

    def probabilities(self, photos: Iterable[np.ndarray]) -> np.ndarray:
        """A classifier's probabilities for many photos, (photos, classes). The runner may take them in batches."""
        layout = self.preprocess.layout(self.preprocess.size_wh)
        runs = self.runner(self.preprocess(bgr)[0] for bgr in photos)
        rows = [self.postprocess([outputs], self.classes, layout).probabilities for outputs in runs]
        return np.array(rows).reshape(-1, len(self.classes))

    def answer(self, inputs: np.ndarray, photo_wh: tuple[int, int], image: str | None = None) -> Result:
        """Answer for a photo that is already preprocessed."""
        result = self.postprocess(self.runner(inputs), self.classes, self.preprocess.layout(photo_wh), image)
        colours = self.postprocess.colours
        if colours is not None and not result.unsure and colours.is_strange(palette_of(inputs[0])):
            return replace(result, unsure=True)
        return result
