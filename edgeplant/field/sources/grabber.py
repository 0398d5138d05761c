"""The process that reads a USB camera or a stream with OpenCV, and writes each frame to stdout behind a HEADER."""

from __future__ import annotations

import json
import math
import os
import struct
import sys
import threading
import time
from typing import IO

import cv2
import numpy as np

HEADER = struct.Struct("<IId")  # height, width, and how many seconds old it already is
# The grabber gives up once its frames have been this old for that long.
_MOST_LAG_S = 2.0
_LAGGING_S = 5.0
# While its frames are this old, it passes one on only this often, since catching up comes first.
_BEHIND_S = 0.3
_CATCHING_UP_INTERVAL_S = 0.1
# What piled up while the stream was being opened comes in a rush, and is older than it seems.
_RUSH_S = 0.5
_RUSH_INTERVAL_S = 0.015
_SNAPSHOT_INTERVAL_S = 0.1  # at least, between requests to an address that gives single photos
_DRIFT = 0.002  # by which a camera's clock may run slower than ours


class Lag:
    """Measures how much later a frame comes than the promptest did, by the stream's own time stamps."""

    def __init__(self) -> None:
        self._least = math.inf
        self._stamp_s = -math.inf
        self._arrived = 0.0

    def __call__(self, arrived: float, stamp_s: float) -> float:
        if not 0 < stamp_s - self._stamp_s < _LAGGING_S:  # its clock has jumped, or it has none
            self._least = math.inf
        self._least = min(self._least + _DRIFT * (arrived - self._arrived), arrived - stamp_s)
        self._stamp_s = stamp_s
        self._arrived = arrived
        return arrived - stamp_s - self._least


def by_ffmpeg(address: str, threads: int) -> cv2.VideoCapture:
    """Open a stream or a video file with FFmpeg, on this many decoder threads."""
    settings = [cv2.CAP_PROP_N_THREADS, threads] if hasattr(cv2, "CAP_PROP_N_THREADS") else []  # from OpenCV 4.7
    return cv2.VideoCapture(address, cv2.CAP_FFMPEG, settings)


def _open(address: str, size_wh: list[int] | None) -> cv2.VideoCapture:
    if "://" in address:
        # Over UDP a lost packet smears the picture, and a smear could pass for a lesion.
        options = "rtsp_transport;tcp|analyzeduration;100000|fpsprobesize;0"
        os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", options)
        return by_ffmpeg(address, threads=1)  # each further one holds a frame back
    backend = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY
    camera = cv2.VideoCapture(int(address), backend) if address.isdecimal() else cv2.VideoCapture(address, backend)
    if size_wh:
        camera.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))  # USB 2 carries few large frames raw
        camera.set(cv2.CAP_PROP_FRAME_WIDTH, size_wh[0])
        camera.set(cv2.CAP_PROP_FRAME_HEIGHT, size_wh[1])
    return camera


def _exit_with_the_loop() -> None:
    """Wait for stdin to close, which it does however the loop ends."""
    os.read(0, 1)
    os._exit(0)


def main() -> str:
    """Pass frames on until that fails, and return a word that says why."""
    request = json.loads(sys.stdin.readline())
    address = request["address"]
    output = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing that a library prints gets among the frames
    threading.Thread(target=_exit_with_the_loop, daemon=True).start()
    cv2.setNumThreads(1)
    camera = _open(address, request["size_wh"])
    if not camera.isOpened():
        return "unopened"
    if address.startswith("http") and camera.get(cv2.CAP_PROP_FRAME_COUNT) > 1:
        return "file"  # read again and again, it would repeat every finding
    if address.startswith("http"):
        worked, first = camera.read()
        if worked and not camera.grab():
            return _poll(address, first, output, max(request["interval_s"], _SNAPSHOT_INTERVAL_S))
    return _relay(camera, output, request["interval_s"], has_time_stamps=address.startswith("rtsp"))


def _send(pixels: np.ndarray, age_s: float, output: IO[bytes]) -> None:
    height, width = pixels.shape[:2]
    output.write(HEADER.pack(height, width, age_s))
    output.write(pixels.data)
    output.flush()


def _poll(address: str, pixels: np.ndarray, output: IO[bytes], interval_s: float) -> str:
    """Ask again and again for the photo that an address gives."""
    asked = time.monotonic()
    while True:
        _send(pixels, 0.0, output)
        time.sleep(max(0.0, asked + interval_s - time.monotonic()))
        asked = time.monotonic()
        camera = _open(address, None)
        worked, pixels = camera.read()
        is_stream = camera.grab()  # which had merely broken off after its first frame
        camera.release()
        if not worked or is_stream:
            return "ended"


def _relay(camera: cv2.VideoCapture, output: IO[bytes], interval_s: float, has_time_stamps: bool) -> str:
    lag = Lag()
    pixels = None
    opened = last_grabbed = last_prompt = last_sent = time.monotonic()
    while camera.grab():
        now = time.monotonic()
        age_s = lag(now, camera.get(cv2.CAP_PROP_POS_MSEC) / 1000) if has_time_stamps else 0.0
        rushed = now - opened < _RUSH_S and now - last_grabbed < _RUSH_INTERVAL_S
        last_grabbed = now
        if age_s < _MOST_LAG_S:
            last_prompt = now
        if now - last_prompt > _LAGGING_S:
            return "behind"
        least_interval_s = interval_s if age_s < _BEHIND_S else _CATCHING_UP_INTERVAL_S
        if rushed or now - last_sent < least_interval_s:
            continue
        worked, pixels = camera.retrieve(pixels)
        if not worked:
            break
        _send(pixels, age_s + time.monotonic() - now, output)
        last_sent = now
    return "ended"


if __name__ == "__main__":
    print(f"edgeplant: {main()}", file=sys.stderr, flush=True)
    os._exit(1)
