"""What a field log adds up to. Of the frames, only their sums and a thinned track are kept."""

from __future__ import annotations

import itertools
import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from edgeplant.field.frames import Position, format_time
from edgeplant.field.log import labels_of, position_of
from edgeplant.field.records import FINDING, JUDGED, STATUSES, UNSURE
from edgeplant.field.report.gaps import LEAST_GAP_S, NO_POSITION, Gap, gaps_of
from edgeplant.field.report.grid import Cell, Field, Fields
from edgeplant.field.report.notices import lost_in, notices_of
from edgeplant.field.report.selection import Run, select
from edgeplant.field.unlogged import Unlogged, read_note

MOST_TRACK_POINTS = 4000
MOST_BINS = 48
_LEAST_BINS = 4
_OBSERVATIONS_PER_BIN = 10  # a share of fewer says little
_DAY_S = 86400
_MOST_PHOTO_PAUSE_S = 600  # photos are taken a walk apart
_ASSUMED_FPS = 10
_MOST_LEAP_M = 250  # between two frames, for a line to join them
_FRAMES = (
    "SELECT time, latitude, longitude, status, label, labels, stamp FROM counted_frames WHERE session = ? ORDER BY time"
)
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


@dataclass(frozen=True, slots=True)
class Mark:
    """An observation, as far as the map and the gallery need it."""

    id: str
    session: int
    status: str
    labels: tuple[str, ...]
    confidence: float | None
    severity: float | None
    time: float
    position: Position | None
    reason: str | None
    photo: str | None
    snapshot: str | None
    boxes: str | None  # as JSON, and only where they are not drawn on its picture


@dataclass
class Survey:
    """All that the report shows. Time is cut into bins of `bin_s` seconds, from `start`."""

    runs: list[Run]
    span: tuple[float, float] | None  # the times of its first and last frames
    start: float
    bin_s: float
    severity_over: str | None  # what the severities that are averaged are a share of, if the log says
    statuses: Counter[str] = field(default_factory=Counter)
    frames: Counter[str] = field(default_factory=Counter)  # by status
    diseases: dict[str, Tally] = field(default_factory=lambda: defaultdict(Tally))
    over_time: dict[tuple[str, int], Tally] = field(default_factory=lambda: defaultdict(Tally))  # by disease and bin
    judged: Counter[int] = field(default_factory=Counter)  # observations, by bin
    judged_frames: Counter[int] = field(default_factory=Counter)
    marks: list[Mark] = field(default_factory=list)
    track: list[list[Position]] = field(default_factory=list)  # its unbroken stretches
    starts: list[tuple[float, Position]] = field(default_factory=list)  # of those
    fields: Fields = field(default_factory=lambda: Fields([]))
    cell_m: float = 0.0
    lost: Counter[str] = field(default_factory=Counter)
    notices: list[str] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    has_incidence: bool = True  # not where objects were followed by a model that can only ever see disease

    @property
    def is_undated(self) -> bool:
        """Whether it is of videos alone that were timed as if they began when they were run."""
        return all(run.setting("undated") for run in self.runs)

    def ranked_diseases(self) -> list[str]:
        """Return the diseases that were found, the commonest first."""
        found = (name for name, tally in self.diseases.items() if tally.findings)
        return sorted(found, key=lambda name: (-self.diseases[name].findings, name))

    def worst_cells(self) -> list[tuple[Field, tuple[int, int], Cell]]:
        """Return the cells that have findings, those with the most first."""
        cells = [(each, key, cell) for each in self.fields.all for key, cell in each.cells.items() if cell.findings]
        return sorted(cells, key=lambda item: (-item[2].findings, item[2].observations))

    def bin_of(self, time: float) -> int:
        return int((time - self.start) // self.bin_s)

    def summary(self) -> dict[str, Any]:
        """Return the figures that `field report --json` prints."""
        judged = self.judged.total()
        frames = self.judged_frames.total()
        diseases = {}
        for name in self.ranked_diseases():
            tally = self.diseases[name]
            diseases[name] = {
                "findings": tally.findings,
                "incidence": tally.findings / judged if self.has_incidence else None,
                "share_of_frames": tally.frames / frames if frames else None,
                "severity": tally.severity,
                "worst_severity": tally.worst,
                "severity_over": None if tally.severity is None else self.severity_over,
            }
        return {
            "frames": self.frames.total(),
            "observations": {status: self.statuses[status] for status in STATUSES},
            "located": sum(mark.position is not None for mark in self.marks),
            "diseases": diseases,
            "from": None if self.span is None else format_time(self.span[0]),
            "to": None if self.span is None else format_time(self.span[1]),
            "fields": len(self.fields.all),
            "cell_m": self.cell_m,
            "lost": dict(self.lost),
            "notices": self.notices,
            "gaps": [asdict(gap) | {"start": format_time(gap.start), "end": format_time(gap.end)} for gap in self.gaps],
        }


def survey_of(connection: sqlite3.Connection, folder: Path, bundle: str | Path | None, cell_m: float | None) -> Survey:
    """Add up the log in `folder`. Without `cell_m`, the cells are as small as the observations allow."""
    runs, left_out = select(connection, bundle)
    times = "SELECT time, latitude FROM counted_frames UNION ALL SELECT time, NULL FROM counted_observations"
    first, last, located = connection.execute(f"SELECT min(time), max(time), count(latitude) FROM ({times})").fetchone()
    span = None if first is None else (first, last)
    first, last = span or (0.0, 0.0)
    bin_s = _bin_length_s(last - first, connection.execute("SELECT count(*) FROM counted_observations").fetchone()[0])
    severity_over = next(filter(None, (run.setting("severity_over") for run in reversed(runs))), None)
    survey = Survey(runs, span, start=first // bin_s * bin_s, bin_s=bin_s, severity_over=severity_over)
    averaged = {run.id for run in runs if run.setting("severity_over") in (None, severity_over)}
    for row in connection.execute("SELECT * FROM counted_observations ORDER BY time, place"):
        _count_observation(survey, row, row["severity"] if row["session"] in averaged else None)
    for run in runs:
        is_stream = _count_frames(survey, connection.execute(_FRAMES, [run.id]))
        if is_stream and run.setting("follows_boxes") and not run.setting("healthy"):
            survey.has_incidence = False
        if located or run.setting("track"):
            stride = max(1, math.ceil(located / MOST_TRACK_POINTS))
            _add_track(survey, connection.execute(_FRAMES, [run.id]), stride, run.setting("max_fps"))
    _lay_grid(survey, connection, cell_m)
    stored = [Unlogged(*row) for row in connection.execute("SELECT * FROM unlogged")]
    unlogged = list({stretch[:2]: stretch for stretch in (*stored, *read_note(folder))}.values())
    survey.gaps = sorted([*survey.gaps, *gaps_of(connection, runs, unlogged)], key=lambda gap: gap.start)
    survey.lost = lost_in(runs, unlogged)
    survey.notices = notices_of(connection, runs, survey.gaps, survey.lost, left_out)
    return survey


def _bin_length_s(span_s: float, observations: int) -> int:
    bins = min(MOST_BINS, max(_LEAST_BINS, observations / _OBSERVATIONS_PER_BIN))
    wanted_s = span_s / bins
    for length_s in _BIN_S:
        if length_s >= wanted_s:
            return length_s
    return _DAY_S * math.ceil(wanted_s / _DAY_S)


def _count_observation(survey: Survey, row: sqlite3.Row, severity: float | None) -> None:
    status = row["status"]
    time_bin = survey.bin_of(row["time"])
    survey.statuses[status] += 1
    survey.judged.setdefault(time_bin, 0)  # so that the charts reach to this bin
    if status in JUDGED:
        survey.judged[time_bin] += 1
    as_stored = ("id", "session", "status", "confidence", "severity", "time", "reason", "photo", "snapshot")
    mark = Mark(
        **{name: row[name] for name in as_stored},
        labels=tuple(labels_of(row)),
        position=position_of(row),
        boxes=row["boxes"] if status == UNSURE else None,
    )
    survey.marks.append(mark)
    if status == FINDING:
        for name in mark.labels:
            survey.diseases[name].add(severity)
            survey.over_time[name, time_bin].add(severity)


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
    last_place: Position | None = None
    for has_position, run in itertools.groupby(rows, lambda row: row["latitude"] is not None):
        if not has_position:
            start = next(run)["time"]
            end = max((row["time"] for row in run), default=start)
            if end - start >= LEAST_GAP_S:
                survey.gaps.append(Gap(NO_POSITION, start, end, position=last_place))
            continue
        for count, row in enumerate(run):
            most_pause_s = _MOST_PHOTO_PAUSE_S if row["stamp"] else most_frame_pause_s
            place = Position(row["latitude"], row["longitude"])
            if row["time"] - last_time > most_pause_s or (last_place and last_place.metres_to(place) > _MOST_LEAP_M):
                survey.track.append([])
                survey.starts.append((row["time"], place))
            elif (count - 1) % stride != 0 and len(survey.track[-1]) > 1:
                survey.track[-1].pop()  # which was kept only in case it was the last
            last_time = row["time"]
            last_place = place
            survey.track[-1].append(last_place)


def _lay_grid(survey: Survey, connection: sqlite3.Connection, cell_m: float | None) -> None:
    """Find the fields, and count the observations and frames of each cell."""
    located = [(mark, mark.position) for mark in survey.marks if mark.position]
    timed = sorted([*survey.starts, *((mark.time, place) for mark, place in located)], key=lambda item: item[0])
    fields = Fields(itertools.chain((place for _, place in timed), *survey.track))
    judged = [(mark, place) for mark, place in located if mark.status in JUDGED]
    side_m = fields.cell_size_m([place for _, place in judged]) if cell_m is None else cell_m
    survey.fields = fields
    survey.cell_m = side_m

    def cell_at(place: Position) -> Cell:
        found = fields(place)
        return found.cells[found.cell_at(place, side_m)]

    for mark, place in judged:
        cell = cell_at(place)
        cell.observations += 1
        if mark.status == FINDING:
            cell.findings += 1
            cell.diseases.update(mark.labels)
    query = "SELECT latitude, longitude, status, label, labels FROM counted_frames WHERE latitude IS NOT NULL"
    for row in connection.execute(query):
        if row["status"] in JUDGED:
            cell = cell_at(Position(row["latitude"], row["longitude"]))
            cell.frames += 1
            if row["status"] == FINDING:
                cell.frames_with_findings += 1
                cell.disease_frames.update(labels_of(row))
