"""When and where a photo says that it was taken."""

from __future__ import annotations

import contextlib
import logging
import math
import struct
import warnings
from collections.abc import Mapping
from datetime import timezone
from pathlib import Path
from typing import Any

from edgeplant.field.frames import Position, parse_time
from edgeplant.runtime.photos import open_image
from edgeplant.runtime.progress import clock

log = logging.getLogger("edgeplant")
# EXIF tags.
_EXIF = 0x8769
_GPS = 0x8825
_TAKEN = 0x9003
_ZONE = 0x9011
_FRACTION = 0x9291
# GPS tags. The hemisphere is in the tag before the latitude and the longitude.
_LATITUDE = 2
_LONGITUDE = 4
_FIX_TIME = 7
_STATUS = 9
_FIX_DATE = 29
_VOID = "V"  # a status
_MOST_ZONE_OFFSET_S = 15 * 3600
_ZONE_STEP_S = 900  # zones are whole quarter hours
STALE_S = 120.0
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, OSError, SyntaxError, struct.error)


def read_exif(path: Path, shift_s: float = 0.0) -> tuple[float | None, Position | None]:
    """Return a photo's time and position, as far as it has them. `shift_s` corrects the camera's clock."""
    tags: Mapping[int, Any] = {}
    gps: Mapping[int, Any] = {}
    with open_image(path) as image, contextlib.suppress(*_MALFORMED), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of damaged tags
        exif = image.getexif()
        tags, gps = exif.get_ifd(_EXIF), exif.get_ifd(_GPS)
    position = _position(gps)
    fixed = _time_of_fix(gps)
    taken = _time_taken(tags, shift_s, fixed)
    if taken is None:
        return fixed, position
    if fixed is not None and position is not None and taken - fixed > STALE_S:
        log.warning("%s has a fix %s older than itself, so no position. See --time-shift.", path, clock(taken - fixed))
        return taken, None
    return taken, position


def _position(gps: Mapping[int, Any]) -> Position | None:
    try:
        if _word(gps.get(_STATUS, "")) == _VOID:
            return None
        latitude = _degrees(gps, _LATITUDE, {"N": 1, "S": -1})
        longitude = _degrees(gps, _LONGITUDE, {"E": 1, "W": -1})
        return Position.of_fix(latitude, longitude)
    except _MALFORMED:
        return None


def _time_of_fix(gps: Mapping[int, Any]) -> float | None:
    try:
        date = _word(gps[_FIX_DATE]).replace(":", "-")
        return parse_time(f"{date} 00:00Z") + 3600 * _sexagesimal(gps[_FIX_TIME])
    except _MALFORMED:
        return None


def _time_taken(tags: Mapping[int, Any], shift_s: float, fixed: float | None) -> float | None:
    """A time with no zone is in the zone that the time of its fix implies, or else in this machine's."""
    try:
        text = _word(tags[_TAKEN]).replace(":", "-", 2)
        if fraction := _word(tags.get(_FRACTION, "")):
            text += f".{fraction}"
        zone = _word(tags.get(_ZONE, "")).strip(": ")
        if fixed is not None and not zone:
            apart_s = parse_time(text, timezone.utc) + shift_s - fixed
            if abs(apart_s) < _MOST_ZONE_OFFSET_S:
                return fixed + math.remainder(apart_s, _ZONE_STEP_S)
        return parse_time(text + zone) + shift_s
    except _MALFORMED:
        return None


def _word(value: Any) -> str:
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return text.strip("\0 ").upper()


def _sexagesimal(parts: Any) -> float:
    """Add up degrees or hours, minutes and seconds. Some phones write a part that they do not use as 0/0."""
    whole, *rest = map(float, parts if isinstance(parts, tuple) else [parts])
    if not math.isfinite(whole):
        raise ValueError(whole)
    return whole + sum(part / 60 ** (place + 1) for place, part in enumerate(rest) if not math.isnan(part))


def _degrees(gps: Mapping[int, Any], tag: int, signs: Mapping[str, int]) -> float:
    hemisphere = _word(gps[tag - 1])[:1]
    return signs[hemisphere] * abs(_sexagesimal(gps[tag]))
