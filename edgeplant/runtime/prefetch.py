"""Many photos through one model: some are decoded while another is in the engine."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.inputs import Photo, Source, name_of, size_of, source_of
from edgeplant.runtime.results import Result

MOST_PIXELS = 16_000_000  # decoded at one time, but for a single photo that is larger
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")
_PHOTOS_PER_THREAD = 2  # begun and not yet handed out


class _Job(NamedTuple):
    outcome: Future[Result] | PhotoError
    pixels: int  # that it decodes

    def finish(self) -> Result | PhotoError:
        if isinstance(self.outcome, PhotoError):
            return self.outcome
        try:
            return self.outcome.result()
        except PhotoError as error:
            return error


def prefetched(
    photos: Iterable[Photo],
    predict: Callable[[Source, tuple[int, int], str | None], Result],
    reduction: Callable[[tuple[int, int]], int],
    threads: int,
    rgb: bool = False,
) -> Iterator[Result | PhotoError]:
    """Yield each photo's result or error, in order, while a pool of threads works on the next few.

    `predict` takes a photo, its size and its name. `reduction` says how far a JPEG of a size shrinks.
    """
    jobs: deque[_Job] = deque()

    def has_room_for(pixels: int) -> bool:
        held = sum(job.pixels for job in jobs)
        return len(jobs) < _PHOTOS_PER_THREAD * threads and held + pixels <= MOST_PIXELS

    with ThreadPoolExecutor(threads) as pool:
        for photo in photos:
            try:
                source = source_of(photo, rgb)
                size_wh = size_of(source)
            except PhotoError as error:
                jobs.append(_Job(error, pixels=0))
                continue
            if source is photo and isinstance(source, np.ndarray):
                source = source.copy()  # a driver fills one buffer again and again
            is_jpeg_file = isinstance(source, Path) and source.suffix.lower() in _JPEG_SUFFIXES
            factor = reduction(size_wh) if is_jpeg_file else 1
            pixels = size_wh[0] * size_wh[1] // factor**2
            while jobs and not has_room_for(pixels):
                yield jobs.popleft().finish()
            jobs.append(_Job(pool.submit(predict, source, size_wh, name_of(photo)), pixels))
        while jobs:
            yield jobs.popleft().finish()
