"""The loop's values as rows of the log, and back."""

from __future__ import annotations

import json
import sqlite3
from typing import Any

from edgeplant.field.frames import Position
from edgeplant.field.judging import FrameResult
from edgeplant.field.log import labels_of, position_of
from edgeplant.field.records import Observation, Outage

Row = tuple[Any, ...]


def frame_row(session: int, seen: FrameResult, status: str, latency_ms: float | None, age_ms: float) -> Row:
    return (
        session,
        seen.number,
        seen.frame.time,
        *_place(seen.position),
        status,
        *_labels(seen.verdict.labels),
        seen.verdict.confidence,
        seen.verdict.severity,
        as_json(seen.verdict.boxes),
        as_text(seen.verdict.reason),
        latency_ms,
        age_ms,
        seen.frame.stamp,
    )


def observation_row(observation: Observation) -> Row:
    width, height = (None, None) if observation.size_wh is None else observation.size_wh
    return (
        observation.id,
        observation.session,
        observation.frame,
        observation.time,
        *_place(observation.position),
        observation.status,
        *_labels(observation.labels),
        observation.confidence,
        observation.severity,
        as_json(observation.boxes),
        width,
        height,
        observation.frames,
        observation.first_seen,
        observation.last_seen,
        as_text(observation.reason),
        as_text(observation.photo),
        observation.snapshot,
    )


def observation_of(row: sqlite3.Row) -> Observation:
    as_stored = ("id", "status", "confidence", "time", "frame", "severity", "frames", "first_seen", "last_seen")
    return Observation(
        **{name: row[name] for name in (*as_stored, "reason", "photo", "session", "snapshot")},
        labels=tuple(labels_of(row)),
        position=position_of(row),
        size_wh=None if row["width"] is None else (row["width"], row["height"]),
        boxes=tuple(json.loads(row["boxes"])) if row["boxes"] else (),
    )


def outage_row(session: int, outage: Outage) -> Row:
    return (outage.id, session, outage.time, outage.ended, *_place(outage.position), as_text(outage.reason))


def as_json(value: Any) -> str | None:
    return json.dumps(value, separators=(",", ":")) if value else None


def as_text(text: str | None) -> str | None:
    """Escape the lone surrogates by which Python holds a file name that is not UTF-8. SQLite refuses them."""
    if text is None:
        return None
    return text.encode(errors="backslashreplace").decode()


def _place(position: Position | None) -> Row:
    return (position.latitude, position.longitude) if position else (None, None)


def _labels(labels: tuple[str, ...]) -> Row:
    """Return the columns `label`, which has the first, and `labels`, which has all of them if there are several."""
    if not labels:
        return None, None
    if len(labels) == 1:
        return as_text(labels[0]), None
    return as_text(labels[0]), as_json(labels)
