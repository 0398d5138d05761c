"""What a field log adds up to. Of the frames, only their sums and a thinned track are kept."""

from __future__ import annotations

import itertools
import json
import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from edgeplant.field.frames import Position, format_time
from edgeplant.field.records import FINDING, JUDGED, STATUSES, UNUSABLE

MOST_TRACK_POINTS = 4000
MOST_BINS = 48
LEAST_GAP_S = 1.0
CAMERA_OUT = "camera out"  # a kind of gap
_LEAST_BINS = 4
_OBSERVATIONS_PER_BIN = 10  # a share of fewer says little
_DAY_S = 86400
_MOST_PHOTO_PAUSE_S = 600  # photos are taken a walk apart
_ASSUMED_FPS = 10
_FRAMES = "SELECT time, latitude, longitude, status, label, labels, stamp FROM frames WHERE session = ? ORDER BY time"
_BIN_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400, 604800)


@dataclass
class Tally:
    """The counts for one disease, in all or in one bin of time."""

    findings: int = 0
    frames: int = 0
    severity_sum: float = 0.0
    measured: int = 0
    worst: float | None = None

    @property
    def severity(self) -> float | None:
        return self.severity_sum / self.measured if self.measured else None

    def add(self, severity: float | None) -> None:
        self.findings += 1
        if severity is not None:
            self.severity_sum += severity
            self.measured += 1
            self.worst = severity if self.worst is None else max(self.worst, severity)


@dataclass(frozen=True)
class Gap:
    """A time for which the survey lacks answers or positions."""

    kind: str
    start: float
    end: float
    reason: str | None = None
    position: Position | None = None


@dataclass(frozen=True, slots=True)
class Mark:
    """An observation, as far as the map and the gallery need it."""

    status: str
    label: str | None
    confidence: float | None
    time: float
    position: Position | None
    snapshot: str | None


@dataclass
class Survey:
    """All that the report shows. Time is cut into bins of `bin_s` seconds, from `start`."""

    sessions: list[sqlite3.Row]
    start: float
    bin_s: float
    statuses: Counter[str] = field(default_factory=Counter)
    frames: Counter[str] = field(default_factory=Counter)  # by status
    diseases: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    over_time: dict[tuple[str, int], Tally] = field(default_factory=lambda: defaultdict(Tally))  # by disease and bin
    judged: Counter[int] = field(default_factory=Counter)  # observations, by bin
    judged_frames: Counter[int] = field(default_factory=Counter)
    marks: list[Mark] = field(default_factory=list)
    track: list[list[Position]] = field(default_factory=list)  # its unbroken stretches
    gaps: list[Gap] = field(default_factory=list)
    has_incidence: bool = True  # not where objects were followed by a model that can only ever see disease

    def bin_of(self, time: float) -> int:
        return int((time - self.start) // self.bin_s)

    def summary(self) -> dict[str, Any]:
        """Return the figures that `field report --json` prints."""
        judged = self.judged.total()
        frames = self.judged_frames.total()
        diseases = {
            name: {
                "findings": tally.findings,
                "incidence": tally.findings / judged if self.has_incidence else None,
                "share_of_frames": tally.frames / frames if frames else None,
                "severity": tally.severity,
                "worst_severity": tally.worst,
            }
            for name, tally in sorted(self.diseases.items(), key=lambda item: (-item[1].findings, item[0]))
            if tally.findings
        }
        return {
            "frames": self.frames.total(),
            "observations": {status: self.statuses[status] for status in STATUSES},
            "located": sum(mark.position is not None for mark in self.marks),
            "diseases": diseases,
            "gaps": [asdict(gap) | {"start": format_time(gap.start), "end": format_time(gap.end)} for gap in self.gaps],
        }


def labels_of(row: sqlite3.Row) -> list[str]:
    """Return the labels of a row of the log, which fills its column `labels` only if there are several."""
    if row["labels"]:
        return json.loads(row["labels"])
    return [] if row["label"] is None else [row["label"]]


def survey_of(connection: sqlite3.Connection) -> Survey:
    """Add up a field log."""
    times = "SELECT time, latitude FROM frames UNION ALL SELECT time, NULL FROM observations"
    query = f"SELECT coalesce(min(time), 0.0), coalesce(max(time), 0.0), count(latitude) FROM ({times})"
    first, last, located = connection.execute(query).fetchone()
    observations = connection.execute("SELECT count(*) FROM observations").fetchone()[0]
    bin_s = _bin_length_s(last - first, observations)
    sessions = connection.execute("SELECT * FROM sessions ORDER BY id").fetchall()
    survey = Survey(sessions, start=first // bin_s * bin_s, bin_s=bin_s)
    for row in connection.execute("SELECT * FROM observations ORDER BY time, rowid"):
        _count_observation(survey, row)
    for session in sessions:
        settings = json.loads(session["settings"])
        is_stream = _count_frames(survey, connection.execute(_FRAMES, [session["id"]]))
        if is_stream and settings["follows_boxes"] and not settings["healthy"]:
            survey.has_incidence = False
        if located:
            stride = math.ceil(located / MOST_TRACK_POINTS)
            _add_track(survey, connection.execute(_FRAMES, [session["id"]]), stride, settings["max_fps"])
    survey.gaps += _downtime(connection, sessions)
    survey.gaps.sort(key=lambda gap: gap.start)
    return survey


def _bin_length_s(span_s: float, observations: int) -> int:
    bins = min(MOST_BINS, max(_LEAST_BINS, observations / _OBSERVATIONS_PER_BIN))
    wanted_s = span_s / bins
    for length_s in _BIN_S:
        if length_s >= wanted_s:
            return length_s
    return _DAY_S * math.ceil(wanted_s / _DAY_S)


def _position(row: sqlite3.Row) -> Position | None:
    return None if row["latitude"] is None else Position(row["latitude"], row["longitude"])


def _count_observation(survey: Survey, row: sqlite3.Row) -> None:
    status = row["status"]
    time_bin = survey.bin_of(row["time"])
    survey.statuses[status] += 1
    survey.judged.setdefault(time_bin, 0)  # so that the charts reach to this bin
    if status in JUDGED:
        survey.judged[time_bin] += 1
    survey.marks.append(Mark(status, row["label"], row["confidence"], row["time"], _position(row), row["snapshot"]))
    if status == FINDING:
        for name in labels_of(row):
            survey.diseases[name].add(row["severity"])
            survey.over_time[name, time_bin].add(row["severity"])
    if status == UNUSABLE and (row["photo"] or row["last_seen"] - row["first_seen"] >= LEAST_GAP_S):
        reason = f"{row['photo']}: {row['reason']}" if row["photo"] else row["reason"]
        survey.gaps.append(Gap("unusable", row["first_seen"], row["last_seen"], reason, _position(row)))


def _count_frames(survey: Survey, rows: Iterable[sqlite3.Row]) -> bool:
    """Count a session's frames, and return whether any is of a stream and not a photo."""
    is_stream = False
    for row in rows:
        status = row["status"]
        time_bin = survey.bin_of(row["time"])
        survey.frames[status] += 1
        if row["stamp"] is None:
            is_stream = True
        if status in JUDGED:
            survey.judged_frames[time_bin] += 1
        if status == FINDING:
            for name in labels_of(row):
                survey.diseases[name].frames += 1
                survey.over_time[name, time_bin].frames += 1
    return is_stream


def _add_track(survey: Survey, rows: Iterable[sqlite3.Row], stride: int, max_fps: float | None) -> None:
    """Add every `stride`th place of a session's track and the ends of its stretches, and the times with no fix."""
    # Between a stream's frames, a longer pause is ground that was not seen.
    most_frame_pause_s = 2 + 2 / (_ASSUMED_FPS if max_fps is None else max_fps)
    last_time = -math.inf
    last_place = None
    for has_position, run in itertools.groupby(rows, lambda row: row["latitude"] is not None):
        if not has_position:
            start = next(run)["time"]
            end = max((row["time"] for row in run), default=start)
            if end - start >= LEAST_GAP_S:
                survey.gaps.append(Gap("no position", start, end, position=last_place))
            continue
        for count, row in enumerate(run):
            most_pause_s = _MOST_PHOTO_PAUSE_S if row["stamp"] else most_frame_pause_s
            if row["time"] - last_time > most_pause_s:
                survey.track.append([])
            elif (count - 1) % stride != 0 and len(survey.track[-1]) > 1:
                survey.track[-1].pop()  # which was kept only in case it was the last
            last_time = row["time"]
            last_place = Position(row["latitude"], row["longitude"])
            survey.track[-1].append(last_place)


def _downtime(connection: sqlite3.Connection, sessions: list[sqlite3.Row]) -> Iterator[Gap]:
    """Yield the times when the camera was out, and when the loop of a live one was not running."""
    query = "SELECT o.*, last_alive FROM outages o JOIN sessions s ON s.id = session"
    for row in connection.execute(query):
        end = row["ended"] if row["ended"] else row["last_alive"]
        yield Gap(CAMERA_OUT, row["time"], end, row["reason"], _position(row))
    live = [session for session in sessions if json.loads(session["settings"])["live"]]
    for before, after in itertools.pairwise(live):
        reason = "it was stopped" if before["ended"] else "it was killed, or lost power"
        yield Gap("loop off", before["last_alive"], max(before["last_alive"], after["started"]), reason)
