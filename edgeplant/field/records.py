"""What the loop reports: observations and outages."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from edgeplant.field.frames import Header, Position, format_time

FINDING = "finding"
HEALTHY = "healthy"
NOTHING = "nothing"
UNSURE = "unsure"
UNUSABLE = "unusable"
STATUSES = (FINDING, HEALTHY, NOTHING, UNSURE, UNUSABLE)
JUDGED = (FINDING, HEALTHY, NOTHING)
Box = dict[str, Any]  # `label`, `confidence` and `xyxy`, as `predict` gives them


@dataclass(frozen=True, slots=True)
class Observation:
    """A photo, an object that was followed through frames, or a stretch of frames with one answer.

    `time`, `position`, `boxes` and `frame` are of one frame: the one in which it was last announced.
    """

    id: str
    status: str
    labels: tuple[str, ...]  # of an unsure one, the best guess
    confidence: float | None
    time: float
    position: Position | None
    frame: int  # its number in the session, from 1
    size_wh: tuple[int, int] | None
    boxes: tuple[Box, ...]
    severity: float | None
    frames: int  # in which it was seen
    first_seen: float
    last_seen: float
    reason: str | None = None  # why it is unusable
    photo: str | None = None
    was: str | None = None  # its status when it was last announced, if this revises that
    severity_over: str | None = None  # `leaf` or `frame`: what its severity is a share of
    session: int | None = None  # the one that `frame` is of
    snapshot: str | None = None  # its picture's path in the log's folder
    header: Header | None = None

    @property
    def label(self) -> str | None:
        return self.labels[0] if self.labels else None

    def shifted(self, seconds: float) -> Observation:
        if not seconds:
            return self
        return replace(
            self, time=self.time + seconds, first_seen=self.first_seen + seconds, last_seen=self.last_seen + seconds
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "status": self.status,
            "label": self.label,
            "labels": self.labels,
            "confidence": self.confidence,
            "severity": self.severity,
            "severity_over": self.severity_over,
            "reason": self.reason,
            "photo": self.photo,
            "frame": self.frame,
            "frames": self.frames,
            "was": self.was,
            "size_wh": self.size_wh,
            "boxes": self.boxes,
            "time": format_time(self.time),
            **_place(self.position),
            **_header(self.header),
        }


@dataclass(frozen=True, slots=True)
class Outage:
    """A time in which the camera gave no frames. It is announced when it begins, and again when it has `ended`."""

    id: str
    reason: str
    time: float  # of the last frame before it, or of the session's start
    position: Position | None
    ended: float | None = None
    status: str = "outage"

    def shifted(self, seconds: float) -> Outage:
        return replace(self, time=self.time + seconds, ended=None if self.ended is None else self.ended + seconds)

    def to_dict(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "status": self.status,
            "reason": self.reason,
            "time": format_time(self.time),
            "ended": None if self.ended is None else format_time(self.ended),
            **_place(self.position),
        }


def number_of(record_id: str) -> int:
    """Return the number that ends the id of an observation or an outage."""
    return int(record_id.rpartition("-")[2])


def _header(header: Header | None) -> dict[str, Any]:
    if header is None:
        return {}
    return {"stamp": {"sec": header.sec, "nanosec": header.nanosec}, "frame_id": header.frame_id}


def _place(position: Position | None) -> dict[str, float | None]:
    if position is None:
        return {"latitude": None, "longitude": None}
    return {"latitude": position.latitude, "longitude": position.longitude}
