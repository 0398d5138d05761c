"""What a source gives: frames with their time and position, and faults when there are none."""

from __future__ import annotations

import math
import re
import time
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import NamedTuple

import numpy as np

_EARTH_RADIUS_M = 6_371_009.0
_ISO_TIME = re.compile(r"(?P<whole>.{10}[T ][\d:]+)(?P<fraction>\.\d+)? ?(?P<offset>Z|[+-]\d\d(?::?\d\d)?)?")


@dataclass(frozen=True, slots=True)
class Position:
    """A place on the earth, in WGS 84 degrees."""

    latitude: float
    longitude: float

    def __post_init__(self) -> None:
        if not (-90 <= self.latitude <= 90 and -180 <= self.longitude <= 180):
            raise ValueError(f"expected a latitude and a longitude in degrees, got {self.latitude}, {self.longitude}")

    @classmethod
    def of_fix(cls, latitude: float, longitude: float) -> Position | None:
        """Return the position, or None for the 0, 0 that receivers and cameras write when they have no fix."""
        if latitude == 0 and longitude == 0:
            return None
        return cls(latitude, longitude)

    def east_north_m(self, origin: Position) -> tuple[float, float]:
        """Return the metres east and north on a flat map around `origin`, which is exact enough for a farm."""
        east = math.remainder(self.longitude - origin.longitude, 360) * math.cos(math.radians(origin.latitude))
        return _EARTH_RADIUS_M * math.radians(east), _EARTH_RADIUS_M * math.radians(self.latitude - origin.latitude)

    def moved(self, east_m: float, north_m: float) -> Position:
        """Return the place that is so far away on that map."""
        latitude = self.latitude + math.degrees(north_m / _EARTH_RADIUS_M)
        eastward = math.degrees(east_m / _EARTH_RADIUS_M) / math.cos(math.radians(self.latitude))
        return Position(max(-90, min(90, latitude)), math.remainder(self.longitude + eastward, 360))

    def metres_to(self, other: Position) -> float:
        return math.hypot(*other.east_north_m(self))


class Header(NamedTuple):
    """The header of the ROS message that a frame came in."""

    sec: int
    nanosec: int
    frame_id: str


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """One picture from a source, with when and where it was taken."""

    pixels: np.ndarray | None  # (height, width, 3) uint8 BGR; None for a photo that cannot be read
    time: float = field(default_factory=time.time)  # of its capture, in seconds since 1970
    position: Position | None = None
    photo: str | None = None  # its name, if it stands alone and is not one of a stream
    clock: float = field(default_factory=lambda: time.monotonic())  # when it was captured, or read from a file
    stamp: str | None = None  # by which a later run knows the photo's file again
    arrived: float | None = None  # the clock when that file appeared in a watched folder
    problem: str | None = None  # why it has no pixels
    header: Header | None = None


@dataclass(frozen=True)
class Fault:
    """A source has stopped giving frames, and is being opened again. Or a recording lacks some."""

    reason: str
    frozen: bool = False  # which a still scene can look like, once it is compressed
    span: tuple[float, float] | None = None  # the times between which a recording lacks them

    @property
    def seconds(self) -> float:
        return 0.0 if self.span is None else self.span[1] - self.span[0]


def format_time(seconds: float) -> str:
    """Format seconds since 1970 as ISO 8601, in UTC."""
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_time(text: str, zone: timezone | None = None) -> float:
    """Parse ISO 8601 into seconds since 1970. A time that names no zone is in `zone`, or else in this machine's."""
    # Python 3.10 reads no Z, no fraction of other than 3 or 6 digits, and no offset without a colon.
    parts = _ISO_TIME.fullmatch(text.strip().upper())
    if parts is None:
        raise ValueError(f"expected a time such as 2026-05-04T09:30:00+02:00, got {text[:40]!r}")
    if parts["offset"] is None:
        moment = datetime.fromisoformat(parts["whole"]).replace(tzinfo=zone)
    else:
        offset = parts["offset"].replace("Z", "+00").replace(":", "").ljust(len("+0000"), "0")
        moment = datetime.fromisoformat(f"{parts['whole']}{offset[:3]}:{offset[3:]}")
    fraction_s = float(parts["fraction"]) if parts["fraction"] else 0.0
    return moment.timestamp() + fraction_s
