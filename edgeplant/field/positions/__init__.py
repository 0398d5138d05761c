"""Finding where a frame was taken, from a GPS receiver or a recorded track."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from edgeplant.field.frames import Frame, Position
from edgeplant.field.positions import gpsd, nmea
from edgeplant.field.positions.gpx import Track
from edgeplant.field.positions.receiver import Receiver
from edgeplant.field.ros import topic_in
from edgeplant.field.ros.node import require_rclpy
from edgeplant.field.settings import Settings
from edgeplant.field.state import State
from edgeplant.runtime.errors import EdgeplantError

if TYPE_CHECKING:
    from edgeplant.field.sources import Source

_GPSD = re.compile(r"gpsd(?::/{0,2}(?P<host>\[[\da-f:]+]|[\w.-]+)?(?::(?P<port>\d{1,5}))?/?)?", re.IGNORECASE)
_SERIAL_PORT = re.compile(r"(?P<device>/.+?)(?:[@,](?P<baud>\d+))?")


class Locator(Protocol):
    """Gives each frame its position, or None where there is no fix."""

    def __call__(self, frame: Frame) -> Position | None: ...

    def close(self) -> None: ...


class GpsAddress(NamedTuple):
    """What --gps names."""

    kind: Literal["gpsd", "nmea", "gpx", "ros"]
    place: str  # a host, a serial device, a file or a topic
    number: int = 0  # the port, or the baud rate


def parse_gps(text: str) -> GpsAddress:
    text = text.strip()
    if topic := topic_in(text):
        return GpsAddress("ros", topic)
    if text.lower().endswith(".gpx"):
        return GpsAddress("gpx", text)
    if parts := _GPSD.fullmatch(text):
        host, port = parts.groups(default="")
        if host.isdecimal() and not port:  # as in gpsd:3000
            port = host
            host = ""
        number = int(port) if port else gpsd.PORT
        if number < 2**16:
            return GpsAddress("gpsd", host.strip("[]") if host else "127.0.0.1", number)
    elif parts := _SERIAL_PORT.fullmatch(text):
        baud = int(parts["baud"]) if parts["baud"] else nmea.BAUD
        return GpsAddress("nmea", parts["device"], nmea.checked_baud(baud))
    raise EdgeplantError(
        f"--gps takes gpsd, gpsd://HOST:PORT, /dev/ttyACM0, /dev/ttyUSB0@4800, ros:/TOPIC or a .gpx; got {text!r}."
    )


def open_locator(settings: Settings, source: Source, state: State) -> Locator | None:
    """Open what --gps names, or else a bag's own fixes. What cannot place the frames of this source is refused."""
    address = parse_gps(settings.gps) if settings.gps else None
    if source.track is not None and (address is None or address.kind == "ros"):
        points = source.track(None if address is None else address.place)
        return None if points is None else Track(source.inputs[0], settings.max_fix_age, state, points)
    if address is None:
        return None
    kind, place, number = address
    if kind == "gpx":
        if source.undated:
            raise EdgeplantError("To place a video on a track, give the time of its first frame with --start.")
        return Track(Path(place).expanduser(), settings.max_fix_age, state)
    if source.recorded:
        raise EdgeplantError(f"A receiver tells where it is now, not where {source.name} was taken. Give a GPX track.")
    if kind == "nmea" and Path(place).is_file():
        raise EdgeplantError(f"{place} is a file, and --gps takes a serial port. Convert a recorded log to GPX.")
    if kind == "ros":
        from edgeplant.field.ros import topics  # which imports this package

        require_rclpy()
        return Receiver(str(settings.gps), partial(topics.reports, place), settings.max_fix_age, state)
    reports = gpsd.reports if kind == "gpsd" else nmea.reports
    return Receiver(str(settings.gps), partial(reports, place, number), settings.max_fix_age, state)
