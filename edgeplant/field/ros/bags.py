"""A rosbag2 folder or an MCAP file as a recording, with its own times and positions. It needs no ROS."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.field.frames import Fault, Frame
from edgeplant.field.history import Seen
from edgeplant.field.ros import messages
from edgeplant.field.sources.stamps import recording_stamp
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.runtime.photos import is_photo

log = logging.getLogger("edgeplant")
_SUFFIXES = (".mcap", ".db3", ".bag")
_METADATA = "metadata.yaml"
_REPAIR = "One that was cut off may be mended by `mcap recover` or `ros2 bag reindex`."


def is_bag(path: Path) -> bool:
    if path.is_dir():
        return bool(_files_in(path)) and not any(map(is_photo, path.iterdir()))
    return path.suffix.lower() in _SUFFIXES or (path.name == _METADATA and is_bag(path.parent))


class Bag:
    """One topic of pictures in a bag. Without `topic`, it is the bag's only one. `shift_s` corrects its clock."""

    def __init__(self, path: Path, topic: str | None, shift_s: float = 0.0) -> None:
        self._shift_s = shift_s
        self.path = path.parent if path.name == _METADATA else path
        files = _files_in(self.path) if self.path.is_dir() else [self.path]
        # A recording that was killed has no metadata, and its files are read by themselves.
        self._parts = [self.path] if (self.path / _METADATA).is_file() else files
        self._counts: dict[tuple[str, str], int] = {}  # by topic and type
        with self._reading() as reader:
            for each in reader.connections:
                key = (each.topic, each.msgtype)
                self._counts[key] = self._counts.get(key, 0) + each.msgcount
            seconds = reader.duration / 1e9
        chosen = self._choose(topic, messages.PICTURES, "pictures", "--topic TOPIC")
        if chosen is None:
            raise EdgeplantError(f"{self.path} has no pictures: no topic of Image or CompressedImage.")
        self.topic = chosen
        self.total = sum(count for (name, _), count in self._counts.items() if name == chosen)
        self.fps = min(120.0, max(1.0, self.total / max(seconds, 1e-3)))
        self.stamp = f"{recording_stamp(files)}{chosen}"

    def frames(self, stop: threading.Event, seen: Seen) -> Iterator[Frame | Fault]:
        """Yield the frames. A bag that an earlier run left unfinished goes on from there."""
        done = seen.frames.get(self.stamp, 0)
        if done:
            log.info("The log has %d frames of %s already, which are passed over.", done, self.path)
        if done >= self.total:
            return
        with self._reading() as reader:
            for index, (connection, recorded_ns, raw) in enumerate(_messages_on(reader, self.topic)):
                if stop.is_set():
                    return
                if index >= done:
                    message = reader.deserialize(raw, connection.msgtype)
                    frame = messages.frame_of(message, self.topic, recorded_ns / 1e9, time.monotonic())
                    yield replace(frame, time=frame.time + self._shift_s)

    def track(self, topic: str | None) -> np.ndarray | None:
        """Return the fixes as `gpx.read_points` does, or None if there are none. A lost fix ends a segment."""
        chosen = self._choose(topic, [messages.FIX], "fixes", "--gps ros:TOPIC")
        if chosen is None:
            return None
        points = []
        segment = 0
        with self._reading() as reader:
            for connection, recorded_ns, raw in _messages_on(reader, chosen):
                fix = reader.deserialize(raw, connection.msgtype)
                place = messages.position_of(fix)
                if place is None:
                    segment += 1
                else:
                    fixed = messages.time_of(fix) or recorded_ns / 1e9
                    points.append((fixed + self._shift_s, place.latitude, place.longitude, segment))
        if not points:
            log.warning("%s of %s never has a fix, so frames get no position.", chosen, self.path)
        return np.array(points) if points else None

    def _choose(self, wanted: str | None, types: Collection[str], what: str, flag: str) -> str | None:
        topics = sorted({name for (name, kind), count in self._counts.items() if kind in types and count})
        if wanted is not None:
            if wanted not in topics:
                raise EdgeplantError(
                    f"{self.path} has no {what} on {wanted}. It has them on: {', '.join(topics) or 'none'}."
                )
            return wanted
        if len(topics) > 1:
            example = flag.replace("TOPIC", topics[0])
            raise EdgeplantError(f"{self.path} has {what} on {', '.join(topics)}. Choose one, as in {example}.")
        return topics[0] if topics else None

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Any]:
        highlevel = require("rosbags.highlevel")
        typesys = require("rosbags.typesys")
        try:
            # Before Iron, a bag did not hold its types' definitions.
            with highlevel.AnyReader(
                self._parts, default_typestore=typesys.get_typestore(typesys.Stores.LATEST)
            ) as reader:
                yield reader
        except EdgeplantError:
            raise
        except Exception as error:  # each of its storages and decompressors has errors of its own
            raise EdgeplantError(f"{self.path} cannot be read as a bag ({error}). {_REPAIR}") from error


def _files_in(folder: Path) -> list[Path]:
    """List a bag's own files, which are compressed whole under one of its options."""
    return sorted(path for path in folder.iterdir() if path.name.removesuffix(".zstd").endswith((".mcap", ".db3")))


def _messages_on(reader: Any, topic: str) -> Iterator[tuple[Any, int, bytes]]:
    return reader.messages([each for each in reader.connections if each.topic == topic])
