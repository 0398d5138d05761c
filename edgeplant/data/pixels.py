"""Turn a dataset's photos into model inputs, and decode each only once while there is room to keep it."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from edgeplant.data.dataset import Sample, Skipped
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.machine import default_threads
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.progress import track

log = logging.getLogger("edgeplant")
_CHUNK_PHOTOS = 32  # prepared ahead of the caller


class PixelCache:
    """Holds what `Preprocess` makes of each photo: in memory up to a cap, and past it in a temporary file.

    The file takes half of its disk's free space at most. Past that too, photos are decoded on every use.
    """

    def __init__(self, max_mb: float) -> None:
        self._memory_left = int(max_mb * 1e6)
        self._max_file_bytes = shutil.disk_usage(tempfile.gettempdir()).free // 2
        self._in_memory: dict[tuple[str, Preprocess], np.ndarray] = {}
        self._in_file: dict[tuple[str, Preprocess], tuple[int, tuple[int, ...]]] = {}  # -> offset and shape
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (it has no name, so not even a kill leaves it behind)
        weakref.finalize(self, self._file.close)

    def preload(self, samples: Sequence[Sample], preprocesses: Sequence[Preprocess]) -> list[Skipped]:
        """Decode each photo once for all the input sizes, and return those that cannot be read."""
        skipped = []
        all_kept = True
        known = self._in_memory.keys() | self._in_file.keys()
        samples = [sample for sample in samples if any((sample.digest, each) not in known for each in preprocesses)]
        for sample, prepared in prepare_each(samples, preprocesses, "Reading photos"):
            if isinstance(prepared, Skipped):
                skipped.append(prepared)
                continue
            for preprocess, inputs in zip(preprocesses, prepared, strict=True):
                if not self._keep((sample.digest, preprocess), inputs):
                    all_kept = False
        self._file.flush()
        if not all_kept:
            where = f"train.cache_mb and {tempfile.gettempdir()}"
            log.warning("Not all photos fit in %s; the rest are decoded on every use, which is slower.", where)
        elif self._in_file:
            log.info("Past train.cache_mb, %.0f MB of photos wait in a temporary file.", self._file.tell() / 1e6)
        return skipped

    def get(self, sample: Sample, preprocess: Preprocess) -> np.ndarray:
        """Return a photo's inputs as (windows, height, width, 3) uint8 RGB. They must not be written to."""
        key = (sample.digest, preprocess)
        if key in self._in_memory:
            return self._in_memory[key]
        if key in self._in_file:  # mapped, so that one tile can be read without its photo's others
            offset, shape = self._in_file[key]
            return np.asarray(np.memmap(self._file, np.uint8, mode="r", offset=offset, shape=shape))
        return preprocess(preprocess.decode(sample.path, sample.size_wh), sample.size_wh)

    def _keep(self, key: tuple[str, Preprocess], inputs: np.ndarray) -> bool:
        if key in self._in_memory or key in self._in_file:
            return True
        if inputs.nbytes <= self._memory_left:
            inputs.setflags(write=False)
            self._in_memory[key] = inputs
            self._memory_left -= inputs.nbytes
            return True
        offset = self._file.seek(0, os.SEEK_END)
        if offset + inputs.nbytes > self._max_file_bytes:
            return False
        self._file.write(inputs.data)
        self._in_file[key] = offset, inputs.shape
        return True


def prepare_each(
    samples: Sequence[Sample], preprocesses: Sequence[Preprocess], title: str
) -> Iterator[tuple[Sample, list[np.ndarray] | Skipped]]:
    """Yield each sample with its model inputs, or with why it has none. A few photos are decoded at a time."""

    def prepare(sample: Sample) -> list[np.ndarray] | Skipped:
        size_wh = sample.size_wh
        try:
            by_scale = {each.reduction(size_wh): each for each in preprocesses}
            photos = {reduction: each.decode(sample.path, size_wh) for reduction, each in by_scale.items()}
        except PhotoError as error:
            return Skipped(sample.name, error.reason)
        return [each(photos[each.reduction(size_wh)], size_wh) for each in preprocesses]

    count = default_threads() if any(preprocess.tile_wh for preprocess in preprocesses) else _CHUNK_PHOTOS
    with ThreadPoolExecutor(default_threads()) as pool:
        chunks = (pool.map(prepare, samples[start : start + count]) for start in range(0, len(samples), count))
        yield from track(zip(samples, (item for chunk in chunks for item in chunk), strict=True), title, len(samples))
