"""How each kind of camera is started, and how its frames are read from the pipe."""

from __future__ import annotations

import json
import re
import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO
from urllib.parse import quote

import cv2
import numpy as np

from edgeplant.field.frames import Frame
from edgeplant.field.settings import Settings
from edgeplant.field.sources.grabber import HEADER
from edgeplant.field.sources.pipes import FD, Pipe, fill
from edgeplant.runtime.child import module_command
from edgeplant.runtime.errors import EdgeplantError

# What a CSI camera is asked for.
SIZE_WH = (1280, 720)
FPS = 30
_LEAST_GRAB_FPS = 10.0
_GSTREAMER = "gst-launch-1.0"
_MOST_JPEG_BYTES = 64_000_000
_READ_BYTES = 1 << 20
_JPEG_END = b"\xff\xd9"
# A program's own words can hold a password, so none are passed on.
_REASONS = {
    r"\b40[13]\b|[Uu]nauthorized": "it refuses the user or password",
    r"\b404\b": "it has no such stream",
    "Connection refused": "it refuses the connection",
    "Failed to resolve": "its host name is unknown",
    "No route|unreachable|timed out": "it cannot be reached",
    "edgeplant: file": "the address is of a video file, which must be downloaded first",
    "edgeplant: behind": "it sends faster than this machine decodes; lower its resolution or rate",
    "edgeplant: ended": "it has stopped sending",
    "no element|erroneous pipeline|could not link": "GStreamer cannot build the pipeline; try it with gst-launch-1.0",
    "[Nn]o cameras available": "no camera is connected",
    "busy|in use": "another program is using it",
    "edgeplant: unopened": "it cannot be opened",
}


def connector(source: str, settings: Settings) -> Callable[[], Pipe]:
    """Return a function that starts the camera's process. It is called again after every outage."""
    kind, _, rest = source.partition(":")
    size_wh = SIZE_WH if settings.size_wh is None else settings.size_wh
    if kind.lower() == "gst":
        return _gstreamer(rest, size_wh, ["videoconvert", "videoscale"])
    if kind.lower() == "csi":
        number = rest.strip("/ ")
        if number and not number.isdecimal():
            raise EdgeplantError(f"A CSI camera is named csi:0 or csi:1, got {source!r}. --size sets its size.")
        return _csi(number if number else "0", size_wh)
    return _grabber(source, settings)


def escaped(address: str) -> str:
    """Put an address's scheme in lower case, and escape those characters of its login that would end it early."""
    scheme, separator, rest = address.partition("://")
    login, at, place = rest.rpartition("@")
    if at and ":" in login and not re.match(r"([\w.-]+|\[[\da-fA-F:]+])(:\d+)?/.*[=/]", login):
        rest = f"{quote(login, safe=':%')}@{place}"
    return f"{scheme.lower()}://{rest}" if separator else address


def _grabber(address: str, settings: Settings) -> Callable[[], Pipe]:
    interval_s = 0.0
    if settings.max_fps:  # twice the rate that is wanted, so that the loop finds a fresh frame whenever it wakes
        interval_s = 1 / max(_LEAST_GRAB_FPS, 2 * settings.max_fps)
    request = json.dumps({"address": escaped(address), "size_wh": settings.size_wh, "interval_s": interval_s}) + "\n"
    command = module_command("edgeplant.field.sources.grabber")
    return partial(Pipe, command, _read_framed, _explain, stdin=request.encode())


def _csi(number: str, size_wh: tuple[int, int]) -> Callable[[], Pipe]:
    width, height = size_wh
    for name in ("rpicam-vid", "libcamera-vid"):
        if program := shutil.which(name):
            # Its raw frames have padded rows, and at 720p a colour matrix that OpenCV lacks.
            options = (
                f"--camera {number} --timeout 0 --nopreview --codec mjpeg --quality 90 --flush --width {width}"
                f" --height {height} --framerate {FPS} --verbose 0 --output -"
            )
            return partial(Pipe, [program, *options.split()], _read_jpegs, _explain)
    if not shutil.which(_GSTREAMER):
        raise EdgeplantError(
            f"A CSI camera needs rpicam-vid on a Pi, or {_GSTREAMER} on a Jetson. Neither is installed."
        )
    sensor = f"video/x-raw(memory:NVMM),width={width},height={height},framerate={FPS}/1"
    return _gstreamer(f"nvarguscamerasrc sensor-id={number} ! {sensor}", size_wh, ["nvvidconv"])


def _gstreamer(pipeline: str, size_wh: tuple[int, int], converters: list[str]) -> Callable[[], Pipe]:
    program = shutil.which(_GSTREAMER)
    if program is None:
        raise EdgeplantError(f"This source needs {_GSTREAMER}. Install gstreamer1.0-tools.")
    try:
        words = shlex.split(pipeline.strip().removesuffix("!"))
    except ValueError as error:
        raise EdgeplantError(f"The GStreamer pipeline cannot be read: {error}.") from error
    # Four bytes to a pixel, so that no row is padded.
    raw_format = f"video/x-raw,format=BGRx,width={size_wh[0]},height={size_wh[1]}"
    for element in (*converters, raw_format):
        words += ["!", element]
    words += ["!", "fdsink", f"fd={FD}", "sync=false"]
    return partial(Pipe, [program, "-q", *words], partial(_read_raw, size_wh), _explain)


def _explain(stderr: str) -> str:
    for pattern, reason in _REASONS.items():
        if re.search(pattern, stderr):
            return reason
    return "its reader has stopped"


def _read_framed(stream: IO[bytes]) -> Iterator[Frame]:
    """Read the grabber's frames, each of which follows a HEADER."""
    header = bytearray(HEADER.size)
    while fill(stream, memoryview(header)):
        height, width, age_s = HEADER.unpack(header)
        captured = time.time() - age_s
        clock = time.monotonic() - age_s
        pixels = np.empty((height, width, 3), np.uint8)
        if fill(stream, pixels.reshape(-1).data):
            yield Frame(pixels, captured, clock=clock)


def _read_raw(size_wh: tuple[int, int], stream: IO[bytes]) -> Iterator[Frame]:
    pixels = np.empty((size_wh[1], size_wh[0], 4), np.uint8)
    while fill(stream, pixels.reshape(-1).data):
        yield Frame(cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR))


def _read_jpegs(stream: IO[bytes]) -> Iterator[Frame]:
    """Read a stream of JPEGs. Of those that have come in together, only the newest is decoded."""
    unfinished = b""
    while len(unfinished) < _MOST_JPEG_BYTES:
        chunk = stream.read(_READ_BYTES)
        if not chunk:
            return
        *complete, unfinished = (unfinished + chunk).split(_JPEG_END)
        if complete:
            captured = time.time()
            clock = time.monotonic()
            pixels = cv2.imdecode(np.frombuffer(complete[-1] + _JPEG_END, np.uint8), cv2.IMREAD_COLOR)
            if pixels is not None:
                yield Frame(pixels, captured, clock=clock)
