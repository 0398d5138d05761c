"""Many photo files through one model: some are decoded while another is in the engine."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.photos import read_header
from edgeplant.runtime.results import Result

MOST_PIXELS = 16_000_000  # decoded at one time, but for a single photo that is larger
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jfif")


def prefetched(
    photos: Iterable[str | os.PathLike[str]],
    predict: Callable[[Path, tuple[int, int], str], Result],
    reduction: Callable[[tuple[int, int]], int],
    threads: int,
) -> Iterator[Result | PhotoError]:
    """`predict` takes a file, its photo's size and its name. `reduction` says how far a JPEG of a size shrinks."""
    begun: deque[tuple[Future[Result] | PhotoError, int]] = deque()  # each with its decoded pixels

    def finish() -> Result | PhotoError:
        job = begun.popleft()[0]
        try:
            return job if isinstance(job, PhotoError) else job.result()
        except PhotoError as error:
            return error

    with ThreadPoolExecutor(threads) as pool:
        for photo in photos:
            try:
                size_wh = read_header(path := Path(photo)).size_wh
            except PhotoError as error:
                begun.append((error, 0))
                continue
            factor = reduction(size_wh) if path.suffix.lower() in _JPEG_SUFFIXES else 1
            pixels = size_wh[0] * size_wh[1] // factor**2
            while begun and (len(begun) >= 2 * threads or pixels + sum(held for _, held in begun) > MOST_PIXELS):
                yield finish()
            begun.append((pool.submit(predict, path, size_wh, os.fspath(photo)), pixels))
        while begun:
            yield finish()
