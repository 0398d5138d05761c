"""Video files and folders of photos, which give every frame."""

from __future__ import annotations

import hashlib
import logging
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import cv2

from edgeplant.field.frames import Frame
from edgeplant.field.positions.exif import read_exif
from edgeplant.field.settings import Settings
from edgeplant.field.sources.grabber import by_ffmpeg
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.machine import usable_cpus
from edgeplant.runtime.photos import find_photos, read_photo

log = logging.getLogger("edgeplant")
_POLL_S = 0.25
_POLL_TO_LISTING = 10  # a large folder is listed at most a tenth of the time
_SETTLE_S = 0.5  # for which a new file must stay unchanged, since it may still be growing
_PATIENCE_S = 10.0  # for which a new file that cannot be read is tried again
_MOST_DAMAGED = 1000  # frames in a row
_MOST_DECODER_THREADS = 8
_MOST_CREDIBLE_FRAMES = 1e9
_MOST_CREDIBLE_FPS = 500
DEFAULT_FPS = 25.0


def _stamp(path: Path) -> str:
    """Return a digest of the file's path, size and time of change, by which a later run knows it again."""
    try:
        stat = path.stat()
        state = (stat.st_size, stat.st_mtime_ns)
    except OSError:  # gone again, or a broken link, which reading it will report
        state = (0, 0)
    return hashlib.sha256(ascii((str(path), state)).encode()).hexdigest()[:20]


class Video:
    """A video file. `start` is the time of its first frame, if that is known."""

    def __init__(self, path: Path, start: float | None) -> None:
        threads = min(_MOST_DECODER_THREADS, max(1, len(usable_cpus()) // 2))  # the model needs the other cores
        self._path = path
        self._start = start
        # As an absolute path, a name such as `concat:a` cannot pass for one of FFmpeg's protocols.
        self._video = by_ffmpeg(str(path.absolute()), threads)
        if not self._video.isOpened():
            raise EdgeplantError(f"{path} is no video that can be read. A recording that was cut off may need repair.")
        count = self._video.get(cv2.CAP_PROP_FRAME_COUNT)
        self.total = int(count) if 0 < count < _MOST_CREDIBLE_FRAMES else None
        self.stamp = _stamp(path.resolve())
        fps = self._video.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0 < fps <= _MOST_CREDIBLE_FPS else DEFAULT_FPS

    def frames(self, stop: threading.Event, seen: Mapping[str, int]) -> Iterator[Frame]:
        """Yield the frames. A video that an earlier run left unfinished goes on from there."""
        logged = seen.get(self.stamp, 0)
        done = logged % self.total if self.total else 0
        if done:
            log.info("The log has the first %d frames of %s, which are passed over.", done, self._path)
        elif logged:
            log.warning("The log has all of %s already, so its findings will count twice.", self._path)
        start = time.time() if self._start is None else self._start
        step_s = 1 / self.fps
        offset_s = -step_s
        read = 0
        failed = 0
        try:
            while failed < self._failures_that_end_it(read):
                worked, pixels = self._video.read()
                if not worked:
                    failed += 1
                    continue
                read += 1
                failed = 0
                stated_s = self._video.get(cv2.CAP_PROP_POS_MSEC) / 1000
                offset_s = stated_s if stated_s > offset_s else offset_s + step_s
                if read > done:
                    yield Frame(pixels, start + offset_s)
        finally:
            self._video.release()
        if read == 0:
            raise EdgeplantError(f"No frame of {self._path} can be decoded. Convert it to H.264.")
        if self.total and read < 0.99 * self.total - 2:
            log.warning("%s claims %d frames, and %d could be decoded.", self._path, self.total, read)

    def _failures_that_end_it(self, read: int) -> int:
        """A damaged stretch fails just as the end does, so reading goes on for as many frames as may be left."""
        if self.total is None:
            return 1
        return min(_MOST_DAMAGED, max(1, self.total - read))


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

    def frames(self, stop: threading.Event, seen: Mapping[str, int]) -> Iterator[Frame]:
        """Yield each photo that the log does not have yet."""
        done = set(seen)
        noticed: dict[str, _Noticed] = {}  # by stamp
        first = True
        while True:
            now = time.monotonic()
            stamps = self._stamps()
            new = {path: stamp for path, stamp in stamps.items() if stamp not in done}
            listing_s = time.monotonic() - now
            if first and len(new) < len(stamps):
                log.info("%d photos are in the log already, and are passed over.", len(stamps) - len(new))
            noticed = {stamp: noticed.get(stamp, _Noticed(now, first)) for stamp in new.values()}
            first = False
            for path, stamp in new.items():
                frame = self._read_if_ready(path, stamp, noticed[stamp], now)
                if frame is None:
                    continue
                if frame.problem:
                    log.warning("%s %s.", path, frame.problem)
                done.add(stamp)
                yield frame
            if not self._watch or stop.wait(max(_POLL_S, _POLL_TO_LISTING * listing_s)):
                return

    def _read_if_ready(self, path: Path, stamp: str, noticed: _Noticed, now: float) -> Frame | None:
        unchanged_s = now - noticed.clock
        if self._watch and unchanged_s < _SETTLE_S:
            return None
        frame = self._read(path, stamp, arrived=None if noticed.from_the_start else noticed.clock)
        if self._watch and frame.pixels is None and unchanged_s < _PATIENCE_S:
            return None
        return frame

    def _listed(self) -> list[Path]:
        return find_photos(self._path) if self._path.is_dir() else [self._path]

    def _stamps(self) -> dict[Path, str]:
        root = self._path.resolve()
        depth = len(self._path.parts)
        return {path: _stamp(root.joinpath(*path.parts[depth:])) for path in self._listed()}

    def _read(self, path: Path, stamp: str, arrived: float | None) -> Frame:
        name = path.relative_to(self._path).as_posix() if path != self._path else path.name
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
