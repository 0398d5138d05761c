"""A dataset's photos as model inputs, each decoded once while memory allows."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from edgeplant.data.dataset import Sample, Skipped
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.machine import default_threads
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.progress import track

log = logging.getLogger("edgeplant")


class PixelCache:
    """Holds what `Preprocess` makes of each photo, up to a cap. Past the cap, photos are decoded on every use."""

    def __init__(self, max_mb: float) -> None:
        self._room = int(max_mb * 1e6)
        self._held: dict[tuple[str, Preprocess], np.ndarray] = {}

    def preload(self, samples: Sequence[Sample], preprocesses: Sequence[Preprocess]) -> list[Skipped]:
        """Decode each photo once for all the input sizes, and return those that cannot be read."""
        skipped, overflowed = [], False
        for sample, inputs in prepare_each(samples, preprocesses, "Reading photos"):
            if isinstance(inputs, Skipped):
                skipped.append(inputs)
                continue
            for preprocess, pixels in zip(preprocesses, inputs, strict=True):
                if pixels.nbytes > self._room:
                    overflowed = True
                elif (sample.digest, preprocess) not in self._held:
                    pixels.setflags(write=False)
                    self._held[sample.digest, preprocess] = pixels
                    self._room -= pixels.nbytes
        if overflowed:
            log.warning("Not all photos fit in train.cache_mb; the rest are decoded on every use, which is slower.")
        return skipped

    def get(self, sample: Sample, preprocess: Preprocess) -> np.ndarray:
        """(height, width, 3) uint8 RGB, not to be written to."""
        held = self._held.get((sample.digest, preprocess))
        return preprocess(read_photo(sample.path)) if held is None else held


def prepare_each(
    samples: Sequence[Sample], preprocesses: Sequence[Preprocess], title: str
) -> Iterator[tuple[Sample, list[np.ndarray] | Skipped]]:
    """Each sample with its model inputs, or with why it has none. A few photos are decoded at a time."""

    def prepare(sample: Sample) -> list[np.ndarray] | Skipped:
        try:
            photo = read_photo(sample.path)
        except PhotoError as error:
            return Skipped(sample.name, error.reason)
        return [preprocess(photo) for preprocess in preprocesses]

    with ThreadPoolExecutor(default_threads()) as pool:
        chunks = (pool.map(prepare, samples[start : start + 32]) for start in range(0, len(samples), 32))
        yield from track(zip(samples, (item for chunk in chunks for item in chunk), strict=True), title, len(samples))
