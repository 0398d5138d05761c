"""Video files, which give every frame, and a fault wherever they lack some."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import cv2

from edgeplant.field.frames import Fault, Frame
from edgeplant.field.history import Seen
from edgeplant.field.sources.grabber import by_ffmpeg
from edgeplant.field.sources.raw_streams import RawStream, read_raw_stream
from edgeplant.field.sources.stamps import path_stamp, recording_stamp
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.machine import usable_cpus

log = logging.getLogger("edgeplant")
DEFAULT_FPS = 25.0
_MOST_DAMAGED = 10_000  # frames in a row
_MOST_DECODER_THREADS = 8
_MOST_CREDIBLE_FRAMES = 1e9
_MOST_CREDIBLE_FPS = 500
# Frames are missing where the next one comes later than both of these. A phone's rate varies by less.
_LEAST_HOLE_S = 0.5
_LEAST_HOLE_FRAMES = 3.5
_MOST_SMEARED_S = 5.0  # after damage, for which frames are passed over until a key frame comes
_LEAST_CUT_S = 1.0  # a file's stated length may be that of its sound, which can run on a little
_OPTIONS = "OPENCV_FFMPEG_CAPTURE_OPTIONS"
_DAMAGED = "it is damaged there, or lacks those frames"
_CUT_SHORT = "its end is damaged or cut off"


class Video:
    """A video file. `start` is the time of its first frame, and `fps` the rate at which it was taken, if known."""

    def __init__(self, path: Path, start: float | None, fps: float | None = None) -> None:
        self._path = path
        self._start = start
        self._video = _open(path)
        if not self._video.isOpened():
            raise EdgeplantError(f"{path} is no video that can be read. A recording that was cut off may need repair.")
        self.stamp = recording_stamp([path])
        self.path_stamp = path_stamp(path.resolve())
        count = self._video.get(cv2.CAP_PROP_FRAME_COUNT)
        self.total = int(count) if 0 < count < _MOST_CREDIBLE_FRAMES else None
        self._raw: RawStream | None = read_raw_stream(path) if self.total is None else None
        stated = self._video.get(cv2.CAP_PROP_FPS) if self._raw is None else self._raw.fps
        if stated is None or not 0 < stated <= _MOST_CREDIBLE_FPS:
            stated = DEFAULT_FPS
            if fps is None:
                log.warning(
                    "%s does not say its frame rate, so %g is assumed. If that is wrong, give --fps.", path, stated
                )
        self.fps = stated if fps is None else fps
        self._slowing = stated / self.fps  # of its own time stamps

    def frames(self, stop: threading.Event, seen: Seen) -> Iterator[Frame | Fault]:
        """Yield the frames. A video that an earlier run left unfinished goes on from there."""
        done = seen.frames.get(self.stamp, 0) + seen.frames.get(self.path_stamp, 0)
        start = next(each for each in (self._start, seen.start, time.time()) if each is not None)
        if done:
            log.info("The log has %d frames of %s already, which are passed over.", done, self._path)
        given = 0
        try:
            if self.total is not None and done >= self.total:
                return
            for item in self._grabbed(start):
                if stop.is_set():
                    return
                if isinstance(item, Fault):
                    if given >= done:
                        yield item
                    continue
                given += 1
                if given > done:
                    worked, pixels = self._video.retrieve()
                    yield Frame(pixels, item) if worked else Frame(None, item, problem="cannot be decoded")
        finally:
            self._video.release()
        if given == 0:
            raise EdgeplantError(f"No frame of {self._path} can be decoded. Convert it to H.264.")

    def _grabbed(self, start: float) -> Iterator[float | Fault]:
        """Grab each sound frame and yield its time, after a fault if frames before it are missing or smeared."""
        step_s = 1 / self.fps
        offset_s = -step_s
        sound_s: float | None = None  # the offset of the last frame that was yielded
        broke_s: float | None = None  # that of the first frame after the latest damage, until all is well again
        read = 0
        for after_failure in self._grabs():
            expected_s = offset_s + step_s
            offset_s = self._offset_s(read, offset_s)
            read += 1
            late_s = offset_s - expected_s
            is_hole = late_s > step_s / 2 and (after_failure or self._raw is not None)
            if is_hole or late_s + step_s > max(_LEAST_HOLE_S, _LEAST_HOLE_FRAMES * step_s):
                broke_s = offset_s
            if broke_s is not None:
                if not self._is_key_frame() and offset_s - broke_s < _MOST_SMEARED_S:
                    continue  # it is built on frames that are gone, and its smears could pass for lesions
                yield Fault(_DAMAGED, span=(start + (sound_s or 0.0), start + offset_s))
                broke_s = None
            sound_s = offset_s
            yield start + offset_s
        if sound_s is None:
            return
        end_s = offset_s if self.total is None or read >= self.total else max(offset_s, self.total * step_s)
        if broke_s is not None or end_s - sound_s > _LEAST_CUT_S + step_s:
            yield Fault(_CUT_SHORT, span=(start + sound_s, start + end_s))

    def _grabs(self) -> Iterator[bool]:
        """Yield for each frame that is grabbed whether an attempt has failed so far.

        A damaged stretch fails just as the end does, so it goes on for as many frames as may be left. The decoder holds
        some frames back, so the hole shows in the times only a few frames after the failure.
        """
        read = 0
        failed = 0
        has_failed = False
        while failed < (1 if self.total is None else min(_MOST_DAMAGED, max(1, self.total - read))):
            if self._video.grab():
                read += 1
                failed = 0
                yield has_failed
            else:
                failed += 1
                has_failed = True

    def _offset_s(self, index: int, last_s: float) -> float:
        """Return the seconds from the start to the frame that was just grabbed."""
        if self._raw is not None:
            return last_s + (1 + self._raw.holes.get(index, 0)) / self.fps
        stated_s = self._slowing * self._video.get(cv2.CAP_PROP_POS_MSEC) / 1000
        return stated_s if stated_s > last_s else last_s + 1 / self.fps

    def _is_key_frame(self) -> bool:
        if not hasattr(cv2, "CAP_PROP_FRAME_TYPE"):  # before OpenCV 4.7
            return True
        return self._video.get(cv2.CAP_PROP_FRAME_TYPE) == ord("I")


def _open(path: Path) -> cv2.VideoCapture:
    threads = min(_MOST_DECODER_THREADS, max(1, len(usable_cpus()) // 2))  # the model needs the other cores
    # An AVI is read by its index. Read straight through, it closes up over damage, and all later frames come too early.
    by_index = path.suffix.lower() == ".avi" and _OPTIONS not in os.environ
    if by_index:
        os.environ[_OPTIONS] = "fflags;+sortdts"
    try:
        # As an absolute path, a name such as `concat:a` cannot pass for one of FFmpeg's protocols.
        return by_ffmpeg(str(path.absolute()), threads)
    finally:
        if by_index:
            del os.environ[_OPTIONS]
