"""Where frames come from. Each source is a generator, which a Feed runs in a thread of its own."""

from __future__ import annotations

import math
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeplant.field.frames import Fault, Frame
from edgeplant.field.history import Seen
from edgeplant.field.ros import bags, checked_topic, topic_in, topics
from edgeplant.field.ros.node import require_rclpy
from edgeplant.field.secrets import redacted
from edgeplant.field.settings import Settings
from edgeplant.field.sources import cameras, live, photos, video
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import is_photo

# (set when no more is wanted, what the log has already) -> frames
Frames = Callable[[threading.Event, Seen], Iterator[Frame | Fault]]
_STREAM = re.compile("(rtsps?|https?)://", re.IGNORECASE)
_CAMERA = re.compile(rf"{_STREAM.pattern}|\d+$|/dev/(?!shm/)|csi(:|$)|gst:", re.IGNORECASE)
# The settings that only some kinds of source take.
_OPTIONS = ("watch", "live", "size_wh", "stall", "start", "time_shift", "fps", "topic")
_PHOTO_FPS = 1.0  # in an annotated video


@dataclass(frozen=True)
class Source:
    """An opened source of frames, and what the loop must know about it."""

    name: str  # with no password in it
    frames: Frames
    live: bool  # only its newest frame counts
    recorded: bool  # it was captured at another time, so no receiver knows where
    inputs: tuple[Path, ...] = ()
    total: int | None = None
    undated: bool = False  # its frames are timed as if it began when the loop did
    silence_s: float = math.inf  # after which it is out, if it cannot tell that itself
    stamp: str | None = None  # by which a later run knows a video again
    path_stamp: str | None = None  # by which the first release knew it
    fps: float = video.DEFAULT_FPS  # at which its frames are played, unless it is live
    track: Callable[[str | None], np.ndarray | None] | None = None  # a bag's own fixes, of a topic or its only one


def open_source(given: str | int | Path | Iterable[np.ndarray | Frame], settings: Settings) -> Source:
    """Open a source, and refuse what is known to be wrong. A camera that is away is only an outage."""
    if isinstance(given, np.ndarray) and given.ndim < 4:
        raise EdgeplantError("Expected an iterable of frames, got one array. Put it in a list, or use predict.")
    if not isinstance(given, str | int | Path):
        return _open_iterator(given, settings)
    text = str(given).strip()
    if topic := topic_in(text):
        return _open_topic(topic, settings)
    if _CAMERA.match(text) and not _is_stored(given):
        return _open_camera(text, settings)
    path = Path(str(given)).expanduser()
    if "://" in text or not os.path.exists(path):  # noqa: PTH110  (which takes a name that is too long)
        shown = redacted(f"://{text}").removeprefix("://")  # it may be an address that lacks its scheme
        raise EdgeplantError(
            f"--source {shown} is no file or folder, nor a camera: 0, /dev/video0, rtsp://HOST/PATH, "
            "http://HOST/PATH, csi:0, gst:PIPELINE or ros:/TOPIC."
        )
    if bags.is_bag(path):
        return _open_bag(text, path, settings)
    if path.is_dir() or is_photo(path):
        return _open_photos(text, path, settings)
    return _open_video(text, path, settings)


def _open_iterator(frames: Iterable[np.ndarray | Frame], settings: Settings) -> Source:
    if settings.live:
        _accept_only(settings, ["live", "stall"], "an iterator")
        silence_s = _stall_s(settings)
    else:
        _accept_only(settings, ["live"], "an iterator")
        silence_s = math.inf
    return Source(
        "an iterator", lambda *_: map(_as_frame, frames), live=settings.live, recorded=False, silence_s=silence_s
    )


def _open_camera(address: str, settings: Settings) -> Source:
    if _STREAM.match(address):
        _accept_only(settings, ["stall"], "a stream")
    else:
        _accept_only(settings, ["stall", "size_wh"], "a camera")
    connect = cameras.connector(address, settings)
    stall_s = _stall_s(settings)
    freeze_s = stall_s
    if settings.stall is None and address.lower().startswith("rtsp"):
        freeze_s = live.RTSP_FREEZE_S
    return Source(
        redacted(address), lambda stop, _: live.frames(connect, stall_s, freeze_s, stop), live=True, recorded=False
    )


def _open_topic(topic: str, settings: Settings) -> Source:
    _accept_only(settings, ["stall"], "a ROS topic")
    require_rclpy()
    stall_s = _stall_s(settings)
    return Source(f"ros:{topic}", lambda stop, _: topics.frames(topic, stall_s, stop), live=True, recorded=False)


def _open_bag(name: str, path: Path, settings: Settings) -> Source:
    _accept_only(settings, ["topic", "time_shift"], "a bag")
    topic = None if settings.topic is None else checked_topic(settings.topic.removeprefix("ros:"))
    bag = bags.Bag(path, topic, settings.time_shift or 0.0)
    return Source(
        name,
        bag.frames,
        live=False,
        recorded=True,
        inputs=(bag.path,),
        total=bag.total,
        stamp=bag.stamp,
        fps=bag.fps,
        track=bag.track,
    )


def _open_photos(name: str, path: Path, settings: Settings) -> Source:
    _accept_only(settings, ["time_shift", "watch"] if path.is_dir() else ["time_shift"], "photos")
    found = photos.Photos(path, settings)
    return Source(
        name, found.frames, live=False, recorded=not settings.watch, inputs=(path,), total=found.total, fps=_PHOTO_FPS
    )


def _open_video(name: str, path: Path, settings: Settings) -> Source:
    _accept_only(settings, ["start", "fps"], "a video file")
    file = video.Video(path, settings.start, settings.fps)
    return Source(
        name,
        file.frames,
        live=False,
        recorded=True,
        inputs=(path,),
        total=file.total,
        undated=settings.start is None,
        stamp=file.stamp,
        path_stamp=file.path_stamp,
        fps=file.fps,
    )


def _accept_only(settings: Settings, accepted: list[str], subject: str) -> None:
    settings.refuse(tuple(name for name in _OPTIONS if name not in accepted), subject)


def _stall_s(settings: Settings) -> float:
    return live.STALL_S if settings.stall is None else settings.stall


def _is_stored(given: str | int | Path) -> bool:
    """Whether what looks like a camera is a folder such as 2026, and no device."""
    if ":" in str(given) or (len(str(given)) <= 2 and not isinstance(given, Path)):
        return False
    return Path(str(given)).is_dir() or Path(str(given)).is_file()


def _as_frame(given: np.ndarray | Frame) -> Frame:
    """Check a caller's frame, and copy its pixels, since drivers fill one buffer again and again."""
    frame = given if isinstance(given, Frame) else Frame(given)
    pixels = frame.pixels
    if not (isinstance(pixels, np.ndarray) and pixels.size and pixels.shape[2:] == (3,) and pixels.dtype == np.uint8):
        got = f"{pixels.shape} {pixels.dtype}" if isinstance(pixels, np.ndarray) else type(pixels).__name__
        raise EdgeplantError(f"Expected frames as (height, width, 3) uint8 BGR arrays, got {got}.")
    return replace(frame, pixels=pixels.copy())
