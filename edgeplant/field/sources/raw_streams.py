"""Video without a container, as a Pi's camera and many recorders write it.

It has no time stamps, and OpenCV calls it 25 frames a second whatever its header says.
"""

from __future__ import annotations

import bisect
import mmap
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path

_JPEG = b"\xff\xd8"
_START = re.compile(rb"\x00{2,3}\x01")
_H265_FIRST_UNITS = (b"\x40\x01", b"\x46\x01")  # a video parameter set, or a delimiter
_H264_PARAMETERS = re.compile(rb"\x00\x00\x01[\x27\x47\x67](.{4,400})", re.DOTALL)
# The first slice of a picture.
_H264_PICTURE = re.compile(rb"\x00\x00\x01[\x01\x21\x41\x61\x25\x45\x65][\x80-\xff]")
_H265_PICTURE = re.compile(rb"\x00\x00\x01[\x00\x02\x04\x06\x08\x0a\x0c\x0e\x10\x12\x26\x28\x2a][\x01-\x07][\x80-\xff]")
_JPEG_PICTURE = re.compile(rb"\xff\xd9\x00*\xff\xd8")
_ZEROS = bytes(512)  # a sector, which is the least that a card loses
_NOT_ZERO = re.compile(rb"[^\x00]")
_PROFILES_WITH_CHROMA = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)
_EXTENDED_ASPECT = 255
_PROBES_GUESS = 25


@dataclass(frozen=True)
class RawStream:
    fps: float | None  # None if it does not say
    # A frame's index -> how many are gone before it, as estimated from the length of a stretch of zeros.
    holes: dict[int, int] = field(default_factory=dict)


def read_raw_stream(path: Path) -> RawStream | None:
    """Return what a raw H.264, H.265 or MJPEG stream says of its times, or None for any other file."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:2] == _JPEG:
            return RawStream(None, _holes(data, _JPEG_PICTURE))
        start = _START.match(data[:4])
        if start is None or data[start.end()] & 0x80:  # an MPEG program stream starts alike, and has its times
            return None
        if data[start.end() : start.end() + 2] in _H265_FIRST_UNITS:
            return RawStream(_probed_fps(path), _holes(data, _H265_PICTURE))
        parameters = _H264_PARAMETERS.search(data[: 1 << 22])
        return RawStream(h264_fps(parameters[1]) if parameters else None, _holes(data, _H264_PICTURE))


def _holes(data: mmap.mmap, picture: re.Pattern[bytes]) -> dict[int, int]:
    stretches = []
    at = 0
    while (first := data.find(_ZEROS, at)) >= 0 and (after := _NOT_ZERO.search(data, first)):
        at = after.start()
        is_padding = picture is _JPEG_PICTURE and data[first - 2 : first] == b"\xff\xd9"
        if not is_padding and data[at] != 1:  # zeros before a start code are padding too
            stretches.append((first, at))
    if not stretches:
        return {}
    starts = [found.start() for found in picture.finditer(data)]
    frame_bytes = (len(data) - sum(end - first for first, end in stretches)) / max(1, len(starts))
    holes: dict[int, int] = {}
    for first, end in stretches:
        index = bisect.bisect(starts, first)
        holes[index] = holes.get(index, 0) + max(1, round((end - first) / frame_bytes))
    return holes


def _probed_fps(path: Path) -> float | None:
    """Ask ffprobe, if that is installed."""
    program = shutil.which("ffprobe")
    if program is None:
        return None
    options = ["-v", "error", "-select_streams", "v:0", "-show_entries", "stream=r_frame_rate", "-of", "csv=p=0"]
    command = [program, *options, f"file:{path}"]
    said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False).stdout
    try:
        fps = float(Fraction(said.strip(",\n")))
    except (ValueError, ZeroDivisionError):
        return None
    return None if fps == _PROBES_GUESS else fps


class _Bits:
    """Reads the fields of an H.264 header. Past its end, they raise ValueError."""

    def __init__(self, unit: bytes) -> None:
        self._bits = "".join(f"{byte:08b}" for byte in unit.replace(b"\x00\x00\x03", b"\x00\x00"))
        self._at = 0

    def fixed(self, count: int = 1) -> int:
        self._at += count
        if self._at > len(self._bits):
            raise ValueError("the header is cut short")
        return int(self._bits[self._at - count : self._at], 2)

    def golomb(self) -> int:
        zeros = self._bits.index("1", self._at) - self._at
        return self.fixed(2 * zeros + 1) - 1

    def skip_golombs(self, count: int) -> None:
        for _ in range(count):
            self.golomb()


def h264_fps(parameters: bytes) -> float | None:
    """Return the frame rate in a sequence parameter set, by sections 7.3.2.1.1 and E.1.1 of H.264, if it has one."""
    bits = _Bits(parameters)
    try:
        _skip_picture_format(bits)
        if not bits.fixed():  # the video usability information
            return None
        if bits.fixed() and bits.fixed(8) == _EXTENDED_ASPECT:
            bits.fixed(32)
        if bits.fixed():  # overscan
            bits.fixed()
        if bits.fixed():  # the signal's type
            bits.fixed(4)
            if bits.fixed():
                bits.fixed(24)
        if bits.fixed():  # where the chroma samples lie
            bits.skip_golombs(2)
        if not bits.fixed():  # the timing
            return None
        units_in_tick = bits.fixed(32)
        return bits.fixed(32) / (2 * units_in_tick)  # a frame takes two ticks
    except (ValueError, ZeroDivisionError):
        return None


def _skip_picture_format(bits: _Bits) -> None:
    profile = bits.fixed(8)
    bits.fixed(16)  # the constraints and the level
    bits.golomb()
    if profile in _PROFILES_WITH_CHROMA:
        has_full_chroma = bits.golomb() == 3
        if has_full_chroma:
            bits.fixed()
        bits.skip_golombs(2)  # the depths
        bits.fixed()
        if bits.fixed():
            for index in range(12 if has_full_chroma else 8):
                if bits.fixed():
                    _skip_scaling_list(bits, 16 if index < 6 else 64)
    bits.golomb()
    picture_order = bits.golomb()
    if picture_order == 0:
        bits.golomb()
    elif picture_order == 1:
        bits.fixed()
        bits.skip_golombs(2)
        bits.skip_golombs(bits.golomb())
    bits.golomb()  # the reference frames
    bits.fixed()
    bits.skip_golombs(2)  # the width and the height
    if not bits.fixed():  # it may be interlaced
        bits.fixed()
    bits.fixed()
    if bits.fixed():  # the cropping
        bits.skip_golombs(4)


def _skip_scaling_list(bits: _Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        code = bits.golomb()
        scale = (scale + ((code + 1) // 2 if code % 2 else -(code // 2))) % 256
        if scale == 0:
            return
