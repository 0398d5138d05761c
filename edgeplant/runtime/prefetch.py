"""Many photo files through one model: some are decoded while another is in the engine."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.photos import read_header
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
    photos: Iterable[str | os.PathLike[str]],
    predict: Callable[[Path, tuple[int, int], str], Result],
    reduction: Callable[[tuple[int, int]], int],
    threads: int,
) -> Iterator[Result | PhotoError]:
    """Yield each photo's result or error, in order, while a pool of threads works on the next few.

    `predict` takes a file, its photo's size and its name. `reduction` says how far a JPEG of a size shrinks.
    """
    jobs: deque[_Job] = deque()

    def has_room_for(pixels: int) -> bool:
        held = sum(job.pixels for job in jobs)
        return len(jobs) < _PHOTOS_PER_THREAD * threads and held + pixels <= MOST_PIXELS

    with ThreadPoolExecutor(threads) as pool:
        for photo in photos:
            path = Path(photo)
            try:
                size_wh = read_header(path).size_wh
            except PhotoError as error:
                jobs.append(_Job(error, pixels=0))
                continue
            factor = reduction(size_wh) if path.suffix.lower() in _JPEG_SUFFIXES else 1
            pixels = size_wh[0] * size_wh[1] // factor**2
            while jobs and not has_room_for(pixels):
                yield jobs.popleft().finish()
            jobs.append(_Job(pool.submit(predict, path, size_wh, os.fspath(photo)), pixels))
        while jobs:
            yield jobs.popleft().finish()
