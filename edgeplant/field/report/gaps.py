"""The times for which a survey lacks answers or positions. Any second without a frame is in one of them."""

from __future__ import annotations

import bisect
import itertools
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeplant.field.frames import Position
from edgeplant.field.log import position_of
from edgeplant.field.records import UNUSABLE
from edgeplant.field.report.selection import Run
from edgeplant.field.unlogged import Unlogged

LEAST_GAP_S = 1.0
# The kinds of gap.
CAMERA_OUT = "camera out"
VIDEO_DAMAGED = "video damaged"
LOOP_OFF = "loop off"
NOT_LOGGED = "not logged"
NO_FRAMES = "no frames"
NO_POSITION = "no position"
STOPPED = "it was stopped"  # a reason for LOOP_OFF
_LEAST_PAUSE_INTERVALS = 2.5  # times the usual interval, for a pause between two frames to be a gap
_LEAST_REMAINDER_S = 0.05  # of a pause, beside the gaps that explain it
_STREAM = (
    "SELECT time, latitude, longitude, status, reason FROM frames WHERE session = ? AND stamp IS NULL ORDER BY number"
)


@dataclass(frozen=True)
class Gap:
    kind: str
    start: float
    end: float
    reason: str | None = None
    position: Position | None = None

    @property
    def seconds(self) -> float:
        return self.end - self.start


def gaps_of(connection: sqlite3.Connection, runs: Sequence[Run], unlogged: Iterable[Unlogged]) -> list[Gap]:
    """Return the gaps in order, but for those in position."""
    gaps = [Gap(NOT_LOGGED, each.time, each.ended, "the log could not be written") for each in unlogged]
    not_logged = _Cover(gaps)
    query = "SELECT * FROM counted_observations WHERE status = ? AND photo IS NOT NULL"
    for row in connection.execute(query, [UNUSABLE]):
        gaps.append(Gap(UNUSABLE, row["time"], row["time"], f"{row['photo']}: {row['reason']}", position_of(row)))
    own_times = {row[0] for row in connection.execute("SELECT session FROM clocks WHERE NOT dates_frames")}
    watched: list[tuple[Run, float, float]] = []  # the live runs, from when and until when each is accounted for
    for run in runs:
        outages = list(_outages(connection, run, by_our_clock=run.id not in own_times))
        gaps += outages
        times = np.fromiter((row[0] for row in connection.execute(_STREAM, [run.id])), float)
        gaps += _unusable_stretches(connection.execute(_STREAM, [run.id]))
        if not _is_of_photos(connection, run):
            explained = _Cover(outages)
            for pause in _pauses(times, run):
                gaps += (rest for part in explained.remainder(pause) for rest in not_logged.remainder(part))
        if run.setting("live"):
            ends = [
                *times[:1].tolist(),
                *times[-1:].tolist(),
                *(time for gap in outages for time in (gap.start, gap.end)),
            ]
            if run.id in own_times or not ends:
                ends = [run.started, run.last_alive if run.id in own_times else run.started]
            watched.append((run, min(ends), max(ends)))
    for (run, _, until), (_, since, _) in itertools.pairwise(watched):
        reason = STOPPED if run.ended else "it was killed, or lost power"
        gaps += not_logged.remainder(Gap(LOOP_OFF, until, since, reason)) if since > until else []
    return sorted(dict.fromkeys(gaps), key=lambda gap: gap.start)  # a video that is run again reports its end again


class _Cover:
    """The time that some gaps take up."""

    def __init__(self, gaps: Iterable[Gap]) -> None:
        self._spans = sorted((gap.start, gap.end) for gap in gaps)
        self._reach = list(itertools.accumulate((end for _, end in self._spans), max))

    def remainder(self, gap: Gap) -> Iterator[Gap]:
        """Yield the parts of another gap that lie outside them."""
        since = gap.start
        for index in range(bisect.bisect(self._reach, since), len(self._spans)):
            start, end = self._spans[index]
            if start >= gap.end:
                break
            if start - since >= _LEAST_REMAINDER_S:
                yield replace(gap, start=since, end=start)
            since = max(since, end)
        if gap.end - since >= _LEAST_REMAINDER_S:
            yield replace(gap, start=since)


def _is_of_photos(connection: sqlite3.Connection, run: Run) -> bool:
    query = "SELECT photo FROM observations WHERE id = ?"
    first = connection.execute(query, [f"{run.id}-1"]).fetchone()
    return first is not None and first["photo"] is not None


def _outages(connection: sqlite3.Connection, run: Run, by_our_clock: bool) -> Iterator[Gap]:
    for row in connection.execute("SELECT * FROM outages WHERE session = ?", [run.id]):
        end = row["ended"]
        if end is None:  # it was killed meanwhile
            if not run.setting("live"):  # and the run that went on has met the same damage
                continue
            end = run.last_alive if by_our_clock else row["time"]
        kind = CAMERA_OUT if run.setting("live") else VIDEO_DAMAGED
        yield Gap(kind, row["time"], max(row["time"], end), row["reason"], position_of(row))


def _pauses(times: np.ndarray, run: Run) -> Iterator[Gap]:
    """Yield the times between two frames that are far longer than is usual in this run."""
    intervals = np.diff(times)
    if not len(intervals):
        return
    usual_s = float(np.sort(intervals)[(len(intervals) - 1) // 2]) if len(intervals) > 1 else 0.0
    if run.setting("live") and run.setting("max_fps"):
        usual_s = max(usual_s, 1 / run.setting("max_fps"))
    for index in np.flatnonzero(intervals >= max(LEAST_GAP_S, _LEAST_PAUSE_INTERVALS * usual_s)).tolist():
        yield Gap(NO_FRAMES, float(times[index]), float(times[index + 1]), "none came, or the loop was held up")


def _unusable_stretches(rows: Iterable[sqlite3.Row]) -> Iterator[Gap]:
    for is_unusable, stretch in itertools.groupby(rows, lambda row: row["status"] == UNUSABLE):
        if not is_unusable:
            continue
        first = None
        reasons: dict[str | None, None] = {}
        for row in stretch:
            if first is None:
                first = row
            reasons[row["reason"]] = None
            end = row["time"]
        if first is not None and end - first["time"] >= LEAST_GAP_S:
            yield Gap(UNUSABLE, first["time"], end, ", ".join(map(str, reasons)), position_of(first))
