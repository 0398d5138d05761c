"""Video files that browsers play.

OpenCV's wheels have no H.264 encoder, and browsers do not play its usual MPEG-4 Part 2. So an MP4 is H.264 if the
program `ffmpeg` can make that, and otherwise OpenCV's VP9, which is much slower to encode. A WebM is OpenCV's VP8.
"""

from __future__ import annotations

import contextlib
import logging
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from edgeplant.runtime.errors import EdgeplantError

log = logging.getLogger("edgeplant")
SUFFIXES = (".mp4", ".webm")


class Encoder(Protocol):
    """Takes BGR pictures of one size, whose sides are even."""

    def write(self, picture: np.ndarray) -> None: ...

    def close(self) -> None: ...


def open_encoder(path: Path, size_wh: tuple[int, int], fps: float) -> Encoder:
    """Start a video of the kind that the path's suffix names."""
    if path.suffix.lower() == ".webm":
        return _OpenCV(path, size_wh, fps, "VP80")
    if program := _ffmpeg_with_h264():
        return _FFmpeg(program, path, size_wh, fps)
    log.info("No ffmpeg with H.264 is installed, so the video is VP9, which is slow to write. A .webm is quicker.")
    return _OpenCV(path, size_wh, fps, "vp09")


def _ffmpeg_with_h264() -> str | None:
    program = shutil.which("ffmpeg")
    if program is None:
        return None
    listed = subprocess.run([program, "-encoders"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return program if b" libx264 " in listed.stdout else None


class _OpenCV:
    def __init__(self, path: Path, size_wh: tuple[int, int], fps: float, codec: str) -> None:
        self._writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), fps, size_wh)
        if not self._writer.isOpened():
            raise EdgeplantError(f"This build of OpenCV cannot write {path}. Install ffmpeg, and name an .mp4.")

    def write(self, picture: np.ndarray) -> None:
        self._writer.write(picture)

    def close(self) -> None:
        self._writer.release()


class _FFmpeg:
    def __init__(self, program: str, path: Path, size_wh: tuple[int, int], fps: float) -> None:
        width, height = size_wh
        source = f"-loglevel error -f rawvideo -pix_fmt bgr24 -s {width}x{height} -r {fps} -i -"
        target = "-c:v libx264 -preset veryfast -pix_fmt yuv420p -movflags +faststart -y"
        self._path = path
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115  (`close` closes it)
        # In a session of its own, it outlives the Ctrl-C that ends the loop, and can finish the file.
        self._process = subprocess.Popen(
            [program, *source.split(), *target.split(), f"file:{path}"],
            stdin=subprocess.PIPE,
            stderr=self._messages,
            start_new_session=True,
        )

    def write(self, picture: np.ndarray) -> None:
        assert self._process.stdin is not None
        try:
            self._process.stdin.write(picture.tobytes())
        except OSError as error:
            raise self._failure() from error

    def close(self) -> None:
        assert self._process.stdin is not None
        with self._messages:
            with contextlib.suppress(OSError):  # it has failed, and its exit code says so
                self._process.stdin.close()
            if self._process.wait() != 0:
                raise self._failure()

    def _failure(self) -> EdgeplantError:
        self._process.wait()
        self._messages.seek(0)
        said = self._messages.read().decode(errors="replace").strip().partition("\n")[0]
        return EdgeplantError(f"ffmpeg could not write {self._path}: {said}")
