"""What earlier runs left in the log, so that this one goes on from there and counts nothing again."""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from edgeplant.field.clock import GPS, LEAST_STEP_S, SYSTEM, Clock, ClockStep, boot_id, uptime
from edgeplant.field.log import labels_of
from edgeplant.field.motion import MOTION_WH
from edgeplant.field.records import FINDING, Observation
from edgeplant.field.rows import observation_of

_MOST_AWAY_S = 600.0  # after which a camera's leaf counts again, since that is another visit


class Thing(NamedTuple):
    """An observation that is still in view."""

    observation: Observation
    announced: bool
    place: tuple[float, ...]  # a track's xyxy, or how far the scene has moved since an episode began


class View(NamedTuple):
    """The last usable frame, as the motion estimator keeps it, and what had been counted in it."""

    picture: np.ndarray
    things: list[Thing]


@dataclass(frozen=True)
class Seen:
    """What one bundle has had of the files."""

    frames: Mapping[str, int] = field(default_factory=dict)  # by the stamp of a photo or a video
    start: float | None = None  # of the video at hand, if it has no date of its own


def view_row(view: View) -> tuple[bytes, str]:
    """Return the columns `picture` and `things`."""
    things = [(thing.observation.id, thing.announced, thing.place) for thing in view.things]
    return view.picture.astype("<f2").tobytes(), json.dumps(things)


def frames_seen(connection: sqlite3.Connection, bundle: str) -> Counter[str]:
    """Count the frames that this bundle has had of each photo and video, by its stamp."""
    query = "SELECT stamp FROM frames JOIN sessions ON session = id WHERE stamp IS NOT NULL AND bundle = ?"
    seen = Counter(row[0] for row in connection.execute(query, (bundle,)))
    query = "SELECT settings, (SELECT max(number) FROM frames WHERE session = id) FROM sessions WHERE bundle = ?"
    for settings, frames in connection.execute(query, (bundle,)):
        video = json.loads(settings)["video"]
        if video and frames:
            seen[video] += frames
    return seen


def earlier_start(connection: sqlite3.Connection, video: str | None) -> float | None:
    """Return the time that the latest run of this video gave its first frame."""
    for (stored,) in connection.execute("SELECT settings FROM sessions ORDER BY id DESC"):
        settings = json.loads(stored)
        if video is not None and settings["video"] == video:
            return settings.get("start")
    return None


def earlier_counts(connection: sqlite3.Connection, bundle: str) -> tuple[Counter[str], Counter[str]]:
    """Count the log's observations by status, and its findings by disease, less other bundles' answers on files."""
    counted = [
        str(session["id"])
        for session in connection.execute("SELECT * FROM sessions")
        if session["bundle"] == bundle or json.loads(session["settings"])["live"]
    ]
    query = (
        "SELECT status, label, labels, count(*) AS count FROM observations"
        f" WHERE session IN ({', '.join(counted)}) GROUP BY 1, 2, 3"
    )
    statuses: Counter[str] = Counter()
    diseases: Counter[str] = Counter()
    for row in connection.execute(query):
        statuses[row["status"]] += row["count"]
        if row["status"] == FINDING:
            diseases.update(dict.fromkeys(labels_of(row), row["count"]))
    return statuses, diseases


def inherit_date(connection: sqlite3.Connection, clock: Clock) -> None:
    """Give the clock the date that a receiver told an earlier run of this boot, or else any step since that run."""
    query = "SELECT origin, dated_by FROM clocks WHERE boot = ? ORDER BY session DESC"
    last = connection.execute(query, [boot_id()]).fetchone()
    if last is None:
        return
    if last["dated_by"] == GPS:
        clock.inherit_gps_date(last["origin"])
    elif abs(step_s := clock.origin - last["origin"]) >= LEAST_STEP_S:
        clock.note_step(ClockStep(clock.now(), step_s, SYSTEM))


def last_view(connection: sqlite3.Connection, key: str | None, live: bool, clock: Clock) -> View | None:
    """Return what the last run on this source had in view, in this run's steady time."""
    row = connection.execute("SELECT * FROM views JOIN clocks USING (session) WHERE source = ?", (key,)).fetchone()
    if row is None:
        return None
    if live and not (row["boot"] == boot_id() and 0 <= uptime() - row["uptime"] < _MOST_AWAY_S):
        return None
    seconds = clock.origin - row["origin"] if row["dates_frames"] else 0.0
    things = []
    for observation_id, announced, place in json.loads(row["things"]):
        if stored := connection.execute("SELECT * FROM observations WHERE id = ?", (observation_id,)).fetchone():
            things.append(Thing(observation_of(stored).shifted(seconds), announced, tuple(place)))
    picture = np.frombuffer(row["picture"], "<f2").astype(np.float32).reshape(MOTION_WH[::-1])
    return View(picture, things)
