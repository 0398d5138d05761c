"""NMEA 0183 from a serial port: GGA and RMC sentences, of any satellite system."""

from __future__ import annotations

import functools
import operator
import os
import re
import sys
import threading
from collections.abc import Iterator

from edgeplant.field.frames import Position
from edgeplant.field.positions.receiver import Report, lines
from edgeplant.runtime.errors import EdgeplantError

BAUD = 9600
# Neither dead reckoning nor a position that was typed in is a fix.
_GGA_FIX_QUALITIES = ("1", "2", "3", "4", "5", "9")
_RMC_NO_FIX_MODES = {"E", "M", "N", "S"}
_SENTENCE = re.compile(rb"\$([A-OQ-Z][A-Z](GGA|RMC),[ -#%-)+-~]{0,200})\*([0-9A-Fa-f]{2})")


def checked_baud(baud: int) -> int:
    """Return the baud rate, if this machine's serial ports have it."""
    if sys.platform == "win32":
        raise EdgeplantError("On Windows, a serial receiver cannot be read. Record a GPX track.")
    import termios

    if not baud or not hasattr(termios, f"B{baud}"):
        raise EdgeplantError(f"A serial port has no speed {baud}. Receivers use 4800, 9600, 38400 or 115200.")
    return baud


def reports(device: str, baud: int, stop: threading.Event) -> Iterator[Report]:
    """Yield the receiver's reports until `stop` is set."""
    import termios

    descriptor = os.open(device, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        if os.isatty(descriptor):
            speed = getattr(termios, f"B{baud}")
            *_, special = termios.tcgetattr(descriptor)
            special[termios.VMIN] = 1
            special[termios.VTIME] = 0
            raw = [0, 0, termios.CS8 | termios.CREAD | termios.CLOCAL, 0, speed, speed, special]
            termios.tcsetattr(descriptor, termios.TCSAFLUSH, raw)  # what was waiting is old
        yield from filter(None, map(parse, lines(descriptor, lambda: os.read(descriptor, 4096), stop)))
    except termios.error as error:
        raise OSError(*error.args) from error
    finally:
        os.close(descriptor)


def parse(line: bytes) -> Report | None:
    """Parse a GGA or RMC sentence. Return None for any other, and for one that is damaged."""
    found = _SENTENCE.search(line)
    if found is None:
        return None
    body, kind, checksum = found.groups()
    if functools.reduce(operator.xor, body) != int(checksum, 16):
        return None
    fields = body.decode().split(",")
    try:
        if kind == b"GGA":
            has_fix = fields[6] in _GGA_FIX_QUALITIES
            place = fields[2:6]
        else:
            has_fix = fields[2] == "A" and _RMC_NO_FIX_MODES.isdisjoint(fields[12:13])  # older receivers give no mode
            place = fields[3:7]
        if not has_fix:
            return None, None
        latitude = _degrees(place[0]) * {"N": 1, "S": -1}[place[1]]
        longitude = _degrees(place[2]) * {"E": 1, "W": -1}[place[3]]
        return _time_of(fields[1], date=fields[9] if kind == b"RMC" and len(fields) > 9 else ""), Position.of_fix(
            latitude, longitude
        )
    except (ValueError, LookupError):
        return None


def _time_of(clock: str, date: str) -> str:
    """Return hhmmss and ddmmyy in ISO 8601, or without a date, just something that tells one time from another."""
    seconds = float(clock)
    if not (re.fullmatch(r"\d{6}(\.\d+)?", clock) and re.fullmatch(r"[0-3]\d[01]\d[0-7]\d", date)):
        return repr(seconds)
    return f"20{date[4:]}-{date[2:4]}-{date[:2]}T{clock[:2]}:{clock[2:4]}:{clock[4:]}Z"


def _degrees(number: str) -> float:
    """Convert degrees and minutes, written as one number, to degrees."""
    degrees, minutes = divmod(float(number), 100)
    if not (minutes < 60 and degrees >= 0):
        raise ValueError(number)
    return degrees + minutes / 60
