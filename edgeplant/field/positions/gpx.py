"""A recorded track, on which a frame is placed by its time."""

from __future__ import annotations

import math
from array import array
from datetime import timezone
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

import numpy as np

from edgeplant.field.frames import Frame, Position, format_time, parse_time
from edgeplant.field.state import State
from edgeplant.runtime.errors import EdgeplantError

MOST_BYTES = 500_000_000
MOST_DEPTH = 50  # of nested elements
MOST_GAP_S = 30.0  # between two points, for a line to be drawn; watches and phones save one every few seconds


class _Point(NamedTuple):
    time: float
    latitude: float
    longitude: float
    segment: float


class Track:
    """A locator that reads a GPX file, unless it is given its `points` as `read_points` returns them."""

    def __init__(self, path: Path, max_age_s: float, state: State, points: np.ndarray | None = None) -> None:
        self._path = path
        self._max_age_s = max_age_s
        self._state = state
        self.is_gpx = points is None
        if points is None:
            points = read_points(path)
        self._points = points[np.argsort(points[:, 0], kind="stable")]
        self._times = self._points[:, 0].copy()

    @property
    def span(self) -> tuple[float, float]:
        """The times of its first and last points."""
        return float(self._times[0]), float(self._times[-1])

    def __call__(self, frame: Frame) -> Position | None:
        position = self.at(frame.time)
        if position is None and frame.position is None:
            span = f"{format_time(self._times[0])} to {format_time(self._times[-1])}"
            message = f"{self._path}, which runs from {span}, has no fix at {format_time(frame.time)}."
            if self.is_gpx:
                message += " If the camera's clock is off, run again into a new --out, with --time-shift or --start."
            self._state.set_trouble("gps", message)
        else:
            self._state.set_trouble("gps", None)
        return position

    def at(self, time: float) -> Position | None:
        """Interpolate between the points around this time, or else take the nearer, if it is recent enough."""
        index = int(np.searchsorted(self._times, time))
        around = [_Point(*row) for row in self._points[max(0, index - 1) : index + 1].tolist()]
        before, after = around[0], around[-1]
        gap_s = after.time - before.time
        if before.segment == after.segment and 0 < gap_s <= max(MOST_GAP_S, self._max_age_s):
            share = (time - before.time) / gap_s
            latitude = before.latitude + share * (after.latitude - before.latitude)
            eastward = math.remainder(after.longitude - before.longitude, 360)  # the short way round
            return Position(latitude, math.remainder(before.longitude + share * eastward, 360))
        nearest = min(around, key=lambda point: abs(point.time - time))
        if abs(nearest.time - time) > self._max_age_s:
            return None
        return Position(nearest.latitude, nearest.longitude)

    def close(self) -> None:
        """Nothing is held open."""


def read_points(path: Path) -> np.ndarray:
    """Return (points, 4): the time, latitude, longitude and segment of each track point that has a time and a fix."""
    if path.stat().st_size > MOST_BYTES:
        raise EdgeplantError(f"{path} is over {MOST_BYTES // 10**6} MB. Cut the track down to the day.")
    reader = _Reader()
    parser = expat.ParserCreate()
    parser.StartElementHandler = reader.start
    parser.EndElementHandler = reader.end
    parser.CharacterDataHandler = reader.text
    parser.EntityDeclHandler = reader.refuse
    try:
        parser.Parse(path.read_bytes().lstrip(), True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        problem = f"a point lacks {error}" if isinstance(error, KeyError) else str(error).partition(": line")[0]
        raise EdgeplantError(f"{path}, line {parser.CurrentLineNumber}, is not GPX: {problem}.") from error
    if not reader.values:
        raise EdgeplantError(f"{path} has no track point with a time. Export the recorded track, and not a route.")
    return np.array(reader.values).reshape(-1, 4)


class _Reader:
    """The handlers for expat. They collect four `values` for each point."""

    def __init__(self) -> None:
        self.values = array("d")
        self._segment = 0
        self._path: list[str] = []
        self._point: dict[str, str] = {}

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition(":")[2].lower()
        self._path.append(name)
        if len(self._path) > MOST_DEPTH:
            raise ValueError(f"it is nested over {MOST_DEPTH} deep")
        if name == "trkseg":
            self._segment += 1
        elif name == "trkpt":
            self._point = {key.lower(): value for key, value in attributes.items()} | {"time": "", "fix": ""}

    def text(self, text: str) -> None:
        if self._path[-2:] in (["trkpt", "time"], ["trkpt", "fix"]):
            self._point[self._path[-1]] += text

    def end(self, _: str) -> None:
        point = self._point
        if self._path.pop() != "trkpt" or not point["time"].strip() or point["fix"].strip().lower() == "none":
            return
        latitude = float(point["lat"].replace(",", "."))
        longitude = float(point["lon"].replace(",", "."))
        if place := Position.of_fix(latitude, longitude):
            time = parse_time(point["time"], timezone.utc)
            self.values.extend((time, place.latitude, place.longitude, self._segment))

    def refuse(self, *_: object) -> None:
        raise ValueError("it declares entities")
