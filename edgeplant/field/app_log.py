"""Turns the phone app's exports into a field log, so that a report can be made of them."""

from __future__ import annotations

import json
import math
import re
import sqlite3
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeplant.field import app_exports
from edgeplant.field import log as logs
from edgeplant.field.frames import Position, parse_time
from edgeplant.field.records import STATUSES, Observation
from edgeplant.field.rows import observation_row
from edgeplant.field.snapshots import FOLDERS

_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_FRAMES_OF_OBSERVATIONS = """
    INSERT INTO frames (session, number, time, latitude, longitude, status, label, labels, confidence, severity, stamp)
    SELECT session, frame, time, latitude, longitude, status, label, labels, confidence, severity, id FROM observations
"""


@dataclass(frozen=True)
class _Session:
    """One model on one phone."""

    phone: str
    bundle: str
    task: str
    classes: tuple[str, ...]
    healthy: tuple[str, ...]
    min_confidence: float
    severity_over: str | None


@dataclass(frozen=True)
class _Entry:
    export: Path
    exported: float
    session: _Session
    observation: Observation
    picture: str  # its file in the export
    check: str | None  # `confirmed` or `corrected`, if a person has looked at it


@contextmanager
def as_log(exports: Sequence[Path]) -> Iterator[Path]:
    """Yield a temporary log's folder. A photo that several exports hold counts once, as the latest has it."""
    entries = [entry for export in exports for entry in _read_entries(export)]
    latest = {entry.observation.id: entry for entry in sorted(entries, key=lambda entry: entry.exported)}
    by_session = defaultdict(list)
    for entry in sorted(latest.values(), key=lambda entry: entry.observation.time):
        by_session[entry.session].append(entry)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        snapshots = _copy_pictures(list(latest.values()), folder)
        with closing(logs.open_for_writing(folder / logs.LOG)) as connection, connection:
            for number, of_session in enumerate(by_session.values(), start=1):
                _write_session(connection, number, of_session, snapshots)
            connection.execute(_FRAMES_OF_OBSERVATIONS)
        yield folder


def _read_entries(export: Path) -> list[_Entry]:
    history = app_exports.read_history(export)
    try:
        exported = parse_time(history["exported"])
        sessions = {bundle: _session(history["phone"], bundle, model) for bundle, model in history["models"].items()}
        return [
            _Entry(export, exported, sessions[row["bundle"]], _observation(row), str(row["picture"]), row["check"])
            for row in history["observations"]
        ]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise app_exports.damaged(export, error) from error


def _session(phone: str, bundle: str, model: dict[str, Any]) -> _Session:
    return _Session(
        phone=str(phone),
        bundle=bundle,
        task=str(model["task"]),
        classes=tuple(map(str, model["classes"])),
        healthy=tuple(map(str, model["healthy"])),
        min_confidence=float(model["min_confidence"]),
        severity_over=_text(model["severity_over"]),
    )


def _observation(row: dict[str, Any]) -> Observation:
    if not _ID.fullmatch(row["id"]) or row["status"] not in STATUSES:
        raise ValueError(f"no observation has the id {row['id']!r} and the status {row['status']!r}")
    time = parse_time(row["time"])
    width, height = map(int, row["size_wh"])
    boxes = (
        {"label": str(box["label"]), "confidence": _share(box["confidence"]), "xyxy": _corners(box["xyxy"])}
        for box in row["boxes"]
    )
    return Observation(
        id=row["id"],
        status=row["status"],
        labels=tuple(map(str, row["labels"])),
        confidence=_share(row["confidence"]),
        time=time,
        position=None if row["latitude"] is None else Position(row["latitude"], row["longitude"]),
        frame=0,
        size_wh=(width, height),
        boxes=tuple(boxes),
        severity=_share(row["severity"]),
        frames=1,
        first_seen=time,
        last_seen=time,
        reason=_text(row["reason"]),
        photo=str(row["photo"]),
    )


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _share(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 1:
        raise ValueError(f"expected a number from 0 to 1, got {value}")
    return value


def _corners(xyxy: list[float]) -> list[float]:
    if len(xyxy) != 4 or not all(map(math.isfinite, xyxy)):
        raise ValueError(f"expected the four sides of a box, got {xyxy}")
    return xyxy


def _copy_pictures(entries: Sequence[_Entry], folder: Path) -> dict[str, str]:
    """Copy the pictures that a log keeps, and return their paths in it by the observations' ids."""
    by_export = defaultdict(list)
    for entry in entries:
        if entry.observation.status in FOLDERS:
            by_export[entry.export].append(entry)
    for name in FOLDERS.values():
        (folder / name).mkdir()
    snapshots = {}
    for export, wanted in by_export.items():
        with app_exports.opened(export) as read:
            for entry in wanted:
                if jpeg := read(entry.picture):
                    snapshot = f"{FOLDERS[entry.observation.status]}/{entry.observation.id}.jpg"
                    (folder / snapshot).write_bytes(jpeg)
                    snapshots[entry.observation.id] = snapshot
    return snapshots


def _write_session(
    connection: sqlite3.Connection, number: int, entries: list[_Entry], snapshots: dict[str, str]
) -> None:
    session = entries[0].session
    started = entries[0].observation.time
    ended = entries[-1].observation.time
    settings = {
        "min_confidence": session.min_confidence,
        "healthy": session.healthy,
        "severity_over": session.severity_over,
        "checks": Counter(str(entry.check) for entry in entries if entry.check),
    }
    source = f"the app on phone {session.phone}"
    about = (source, session.bundle, session.task, json.dumps(session.classes), json.dumps(settings))
    _insert(connection, "sessions", (number, started, ended, ended, *about, None))
    for frame, entry in enumerate(entries, start=1):
        snapshot = snapshots.get(entry.observation.id)
        observation = replace(entry.observation, session=number, frame=frame, snapshot=snapshot)
        _insert(connection, "observations", observation_row(observation))


def _insert(connection: sqlite3.Connection, table: str, row: Sequence[object]) -> None:
    connection.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
