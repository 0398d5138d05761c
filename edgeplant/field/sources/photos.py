"""Folders of photos, which give every photo once."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from edgeplant.field.frames import Frame
from edgeplant.field.history import Seen
from edgeplant.field.positions.exif import read_exif
from edgeplant.field.settings import Settings
from edgeplant.field.sources.stamps import path_stamp, photo_stamp
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.photos import find_photos, read_photo

log = logging.getLogger("edgeplant")
_POLL_S = 0.25
_POLL_TO_LISTING = 10  # a large folder is listed at most a tenth of the time
_SETTLE_S = 0.5  # for which a new file must stay unchanged, since it may still be growing
_PATIENCE_S = 10.0  # for which a new file that cannot be read is tried again


class _Noticed(NamedTuple):
    clock: float  # when a file was first listed as it is
    from_the_start: bool


class Photos:
    """A photo or a folder of them, which may be watched for more."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self._path = path
        self._watch = settings.watch
        self._shift_s = 0.0 if settings.time_shift is None else settings.time_shift
        self.total = None if self._watch else len(self._listed())
        if self.total == 0:
            raise EdgeplantError(
                f"{path} holds no JPEG, PNG, WebP, TIFF, BMP, HEIC or AVIF photo. --watch waits for some."
            )

    def frames(self, stop: threading.Event, seen: Seen) -> Iterator[Frame]:
        """Yield each photo whose contents the log does not have yet, under whatever name."""
        done: set[str] = set()  # by their paths' stamps, so that a watched folder's files are read only once
        given: dict[str, Path] = {}  # by their contents' stamps
        noticed: dict[str, _Noticed] = {}
        first = True
        while True:
            now = time.monotonic()
            new = {path: stamp for path, stamp in self._path_stamps().items() if stamp not in done}
            listing_s = time.monotonic() - now
            noticed = {stamp: noticed.get(stamp, _Noticed(now, first)) for stamp in new.values()}
            first = False
            logged = 0
            for path, by_path in new.items():
                if stop.is_set():
                    return
                unchanged_s = now - noticed[by_path].clock
                if self._watch and unchanged_s < _SETTLE_S:
                    continue
                stamp = by_path if by_path in seen.frames else photo_stamp(path, self._name_of(path))
                if stamp in seen.frames:
                    logged += 1
                elif stamp in given:
                    log.warning("%s is a copy of %s, and is passed over.", path, given[stamp])
                else:
                    frame = self._read(path, stamp, noticed[by_path])
                    if frame.problem and self._watch and unchanged_s < _PATIENCE_S:
                        continue
                    if frame.problem:
                        log.warning("%s %s.", path, frame.problem)
                    given[stamp] = path
                    yield frame
                done.add(by_path)
            if logged:
                log.info("%d photos are in the log already, and are passed over.", logged)
            if not self._watch or stop.wait(max(_POLL_S, _POLL_TO_LISTING * listing_s)):
                return

    def _listed(self) -> list[Path]:
        return find_photos(self._path) if self._path.is_dir() else [self._path]

    def _path_stamps(self) -> dict[Path, str]:
        root = self._path.resolve()
        depth = len(self._path.parts)
        return {path: path_stamp(root.joinpath(*path.parts[depth:])) for path in self._listed()}

    def _name_of(self, path: Path) -> str:
        return path.relative_to(self._path).as_posix() if path != self._path else path.name

    def _read(self, path: Path, stamp: str, noticed: _Noticed) -> Frame:
        name = self._name_of(path)
        arrived = None if noticed.from_the_start else noticed.clock
        pixels = taken = position = problem = None
        try:
            taken, position = read_exif(path, self._shift_s)
            pixels = read_photo(path)
            if taken is None:
                taken = path.stat().st_mtime
        except PhotoError as error:
            problem = f"cannot be read: {error.reason}"
        except OSError as error:
            pixels = None
            problem = f"cannot be read: {error}"
        if not taken:
            taken = time.time()
        return Frame(pixels, taken, position, photo=name, stamp=stamp, problem=problem, arrived=arrived)
