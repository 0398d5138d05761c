"""What a reader must know before trusting a report's figures."""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from edgeplant.field.clock import SOURCE, describe_step
from edgeplant.field.report import gaps as kinds
from edgeplant.field.report.gaps import Gap
from edgeplant.field.report.markup import counted, duration, moment
from edgeplant.field.report.selection import SHORT_DIGEST, Run
from edgeplant.field.unlogged import Unlogged
from edgeplant.field.writer import NOT_LOGGED

_MOST_OF_A_KIND = 5
_NO_FRAMES = (kinds.CAMERA_OUT, kinds.VIDEO_DAMAGED, kinds.LOOP_OFF, kinds.NOT_LOGGED, kinds.NO_FRAMES)


def lost_in(runs: Iterable[Run], unlogged: Iterable[Unlogged]) -> Counter[str]:
    """Add up the counts of what the runs lost."""
    lost: Counter[str] = Counter()
    for stored in (*(run.lost for run in runs), *(stretch.lost for stretch in unlogged)):
        lost.update(json.loads(stored) if stored else {})
    return +lost


def notices_of(
    connection: sqlite3.Connection,
    runs: Sequence[Run],
    gaps: Sequence[Gap],
    lost: Mapping[str, int],
    left_out: Mapping[str, int],
) -> list[str]:
    """Return sentences, the gravest first."""
    kinds_of_notice = (
        _losses(lost),
        _unfinished(runs),
        _missing_time(gaps),
        _missed_tracks(connection, runs),
        _bundles(runs, left_out),
        _checks(runs),
        _severities(runs),
        _clock_steps(connection),
        _waiting_messages(connection),
    )
    notices = []
    for found in map(list, kinds_of_notice):
        notices += found[:_MOST_OF_A_KIND]
        if len(found) > _MOST_OF_A_KIND:
            notices[-1] += f" There are {len(found) - _MOST_OF_A_KIND:,} more like this."
    return notices


def _losses(lost: Mapping[str, int]) -> Iterator[str]:
    unlogged = [
        counted(count, what.removesuffix(f"s{NOT_LOGGED}")) for what, count in lost.items() if NOT_LOGGED in what
    ]
    if unlogged:
        yield (
            f"The disk was full or failed, and {' and '.join(unlogged)} were not logged. "
            "The figures leave them out, unless their photos or video were run again."
        )
    yield from (f"{what.capitalize()}: {count:,}." for what, count in lost.items() if NOT_LOGGED not in what)


def _unfinished(runs: Sequence[Run]) -> Iterator[str]:
    latest = {run.setting("video") or run.setting("path"): run for run in runs}
    finished = {run.setting("video") for run in runs if run.setting("finished")} - {None}
    for key, run in latest.items():
        if run.setting("finished") is False and key not in finished:
            yield f"The log does not have {run.source} to its end. Run the same command again to go on with it."


def _missing_time(gaps: Sequence[Gap]) -> Iterator[str]:
    seconds: Counter[str] = Counter()
    for gap in gaps:
        if gap.kind in _NO_FRAMES and gap.reason != kinds.STOPPED:
            seconds[gap.kind] += gap.seconds  # type: ignore[assignment]
    if seconds.total() >= kinds.LEAST_GAP_S:
        causes = ", ".join(kind for kind, _ in seconds.most_common())
        yield f"Nothing was seen for {duration(seconds.total())} in all ({causes}). The gaps are listed below."


def _missed_tracks(connection: sqlite3.Connection, runs: Sequence[Run]) -> Iterator[str]:
    query = "SELECT count(*), count(latitude), min(time), max(time) FROM counted_frames WHERE session = ?"
    for run in runs:
        if (span := run.setting("track")) is None:
            continue
        frames, located, first, last = connection.execute(query, [run.id]).fetchone()
        if located < frames:
            yield (
                f"The track missed {frames - located:,} of the {counted(frames, 'frame')} of {run.source}, which "
                f"have no position. It runs from {moment(span[0])} to {moment(span[1])}, and they from "
                f"{moment(first)} to {moment(last)}, in UTC. If the camera's clock or zone is off, run again into a "
                "new --out, with "
                f"{'another --start' if run.setting('start') is not None else '--time-shift'}."
            )


def _bundles(runs: Sequence[Run], left_out: Mapping[str, int]) -> Iterator[str]:
    for bundle, count in left_out.items():
        digest = bundle[:SHORT_DIGEST]
        yield (
            f"Left out: {counted(count, 'observation')} by the bundle {digest}, of frames that another run has also "
            f"judged. `field report --bundle {digest}` shows that bundle alone."
        )
    bundles = {run.bundle for run in runs}
    if len(bundles) > 1 and not left_out:
        yield f"These figures come from {len(bundles)} bundles, each on other frames. --bundle shows one alone."


def _checks(runs: Sequence[Run]) -> Iterator[str]:
    checks: Counter[str] = Counter()
    for run in runs:
        checks.update(run.setting("checks"))
    if checks:
        yield (
            f"In the app, people confirmed {counted(checks['confirmed'], 'answer')} and corrected "
            f"{checks['corrected']:,}. The figures count a correction in place of the model's answer."
        )


def _severities(runs: Sequence[Run]) -> Iterator[str]:
    if {run.setting("severity_over") for run in runs} >= {"leaf", "frame"}:
        yield "Some bundles gave severity of the leaf, and others of the frame. Only the latest one's kind is averaged."


def _clock_steps(connection: sqlite3.Connection) -> Iterator[str]:
    for row in connection.execute("SELECT * FROM clock_steps WHERE session IN counted_sessions ORDER BY time"):
        remedy = "No observation spans that." if row["clock"] == SOURCE else "The loop's times run on without a jump."
        yield f"{moment(row['time'])}: {describe_step(row['seconds'], row['clock'])} {remedy}"


def _waiting_messages(connection: sqlite3.Connection) -> Iterator[str]:
    if count := connection.execute("SELECT count(*) FROM messages").fetchone()[0]:
        yield f"The broker has yet to get {counted(count, 'message')}. A run with --mqtt sends them."
