"""Which of a log's rows a report counts: for each photo and each video, the answers of one run of one bundle."""

from __future__ import annotations

import json
import sqlite3
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from edgeplant.field.sources.stamps import PATH_STAMP_LENGTH
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import MANIFEST

SHORT_DIGEST = 12
_PHOTOS = """
    SELECT o.session, frame, stamp, photo, o.time FROM observations o
    JOIN frames f ON f.session = o.session AND number = frame WHERE stamp IS NOT NULL ORDER BY o.session DESC
"""
_IS_COUNTED = """
    session IN counted_sessions
    AND NOT EXISTS (SELECT 1 FROM repeated_photos r WHERE r.session = {0}.session AND r.frame = {0}.{1})
"""


@dataclass(frozen=True)
class Run:
    """A row of `sessions`."""

    id: int
    started: float
    last_alive: float
    ended: float | None
    source: str
    bundle: str
    task: str
    classes: str
    settings: str
    lost: str | None

    def setting(self, name: str) -> Any:
        """Return a setting, or None if the release that wrote the log had no such."""
        return self._settings.get(name)

    @cached_property
    def _settings(self) -> dict[str, Any]:
        return json.loads(self.settings)


def select(connection: sqlite3.Connection, bundle: str | Path | None) -> tuple[list[Run], Counter[str]]:
    """Make the views `counted_frames` and `counted_observations`.

    Returns the runs that count, and by bundle how many observations are left out as repeats. With `bundle`, which is
    its folder or the start of its digest, only that one's runs are looked at.
    """
    runs = [Run(**row) for row in map(dict, connection.execute("SELECT * FROM sessions ORDER BY id"))]
    if bundle is not None:
        digest = _digest_of(str(bundle), {run.bundle for run in runs})
        runs = [run for run in runs if run.bundle == digest]
    bundles = {run.id: run.bundle for run in runs}
    repeated_runs = _repeated_videos(connection, runs)
    repeated_photos = _repeated_photos(connection, set(bundles))
    left_out = Counter(bundles[session] for session, _ in repeated_photos)
    for session, count in connection.execute("SELECT session, count(*) FROM observations GROUP BY session"):
        if session in repeated_runs:
            left_out[bundles[session]] += count
    runs = [run for run in runs if run.id not in repeated_runs]
    connection.execute("CREATE TEMP TABLE counted_sessions (session INTEGER PRIMARY KEY)")
    connection.executemany("INSERT INTO counted_sessions VALUES (?)", [(run.id,) for run in runs])
    connection.execute("CREATE TEMP TABLE repeated_photos (session, frame, PRIMARY KEY (session, frame))")
    connection.executemany("INSERT OR IGNORE INTO repeated_photos VALUES (?, ?)", repeated_photos)
    for table, frame in (("frames", "number"), ("observations", "frame")):
        rows = f"SELECT *, rowid AS place FROM {table} WHERE {_IS_COUNTED.format(table, frame)}"
        connection.execute(f"CREATE TEMP VIEW counted_{table} AS {rows}")
    return runs, left_out


def _digest_of(given: str, digests: set[str]) -> str:
    manifest = Path(given).expanduser() / MANIFEST
    wanted = sha256_of(manifest) if manifest.is_file() else given.strip().lower()
    matching = [digest for digest in digests if digest.startswith(wanted)]
    if len(matching) != 1:
        listed = ", ".join(sorted(digest[:SHORT_DIGEST] for digest in digests)) or "none"
        raise EdgeplantError(f"--bundle {given} is not one of the log's bundles, which are: {listed}.")
    return matching[0]


def _repeated_photos(connection: sqlite3.Connection, sessions: set[int]) -> list[tuple[int, int]]:
    """Return the session and frame of each answer on a photo but the latest.

    The first release's stamps say nothing of the contents, so its photos are known by their name and time.
    """
    stamps: set[str] = set()
    named: dict[tuple[str, float], str] = {}
    repeated = []
    for session, frame, stamp, photo, time in connection.execute(_PHOTOS):
        if session not in sessions:
            continue
        namesake = named.get((photo, time))
        if stamp in stamps or (namesake is not None and PATH_STAMP_LENGTH in (len(stamp), len(namesake))):
            repeated.append((session, frame))
        stamps.add(stamp)
        named.setdefault((photo, time), stamp)
    return repeated


def _repeated_videos(connection: sqlite3.Connection, runs: list[Run]) -> set[int]:
    """Return the runs of a video by any bundle but the one that got furthest in it, or of equals the latest."""
    stamps = {run.setting("video_by_path"): run.setting("video") for run in runs if run.setting("video_by_path")}
    # video -> bundle -> the time of a run's first frame -> the count of its frames, and the run
    videos: dict[str, dict[str, dict[float, tuple[int, int]]]] = defaultdict(lambda: defaultdict(dict))
    with_frames = set()
    for run in runs:
        if (stamp := run.setting("video")) is None:
            continue
        query = "SELECT min(time), count(*) FROM frames WHERE session = ?"
        first, frames = connection.execute(query, [run.id]).fetchone()
        if frames:
            with_frames.add(run.id)
            parts = videos[stamps.get(stamp, stamp)][run.bundle]
            parts[first] = max(parts.get(first, (0, 0)), (frames, run.id))
    kept: set[int] = set()
    for by_bundle in videos.values():
        best = max((list(parts.values()) for parts in by_bundle.values()), key=_progress)
        kept.update(session for _, session in best)
    return with_frames - kept


def _progress(parts: list[tuple[int, int]]) -> tuple[int, int]:
    return sum(frames for frames, _ in parts), max(session for _, session in parts)
