"""Pictures of findings, and unsure frames as they were, written behind the loop and kept under a cap."""

from __future__ import annotations

import contextlib
import math
import queue
import re
import shutil
import threading
from collections import Counter, OrderedDict
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from edgeplant.field.judging import FrameResult, Verdict
from edgeplant.field.records import FINDING, UNSURE, Observation
from edgeplant.field.state import State
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.overlay import draw
from edgeplant.runtime.results import Result

FOLDERS = {FINDING: "findings", UNSURE: "unsure"}
LOG_ROOM_BYTES = 20_000_000  # of the disk, which pictures leave to the log
_OUR_FILE = re.compile(r"(\.\d+\.)?\d+-\d+\.jpg")  # with a prefix if a kill left it half written
_MOST_QUEUED_FRAMES = 16  # however many findings each has
_RAW_QUALITY = 92
_ANNOTATED_QUALITY = 80
_LEAST_PICTURE_SIDE = 320
_MOST_PICTURE_SIDE = 960


class _Job(NamedTuple):
    name: str  # the picture's path in the log's folder
    seen: FrameResult
    verdict: Verdict
    caption: str | None  # None for a frame as it was


class Snapshots:
    """Saves pictures from a thread of its own. At the cap, the oldest goes, from the larger of the two folders."""

    def __init__(self, folder: Path, cap_bytes: float, state: State, waits: bool) -> None:
        """With `waits`, the loop waits for a slow disk; a live one skips the picture."""
        self._folder = folder
        self._cap_bytes = cap_bytes
        self._state = state
        self._waits = waits
        # By subfolder: the bytes of each file, the oldest first, and their sum.
        self._sizes: dict[str, OrderedDict[str, int]] = {name: OrderedDict() for name in FOLDERS.values()}
        self._totals = dict.fromkeys(self._sizes, 0)
        self._last_unsure: str | None = None
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._jobs_by_frame: Counter[int] = Counter()
        self._room = threading.Condition()
        self._thread = threading.Thread(target=self._write, name="field snapshots", daemon=True)
        self._thread.start()

    def save(self, observation: Observation, seen: FrameResult, verdict: Verdict) -> str | None:
        """Queue the observation's picture, and return the path that it will have in the folder, if it gets one."""
        if observation.status not in FOLDERS or self._cap_bytes == 0:
            return None
        is_finding = observation.status == FINDING
        if is_finding:
            stem = observation.id
        else:  # several unsure boxes in one frame share its picture
            session, _, _ = observation.id.partition("-")
            stem = f"{session}-{seen.number}"
        name = f"{FOLDERS[observation.status]}/{stem}.jpg"
        if name == self._last_unsure:
            return name
        with self._room:
            timeout_s = None if self._waits else 0
            if not self._room.wait_for(lambda: len(self._jobs_by_frame) < _MOST_QUEUED_FRAMES, timeout_s):
                self._state.count_lost("pictures not saved")
                return None
            self._jobs_by_frame[seen.number] += 1
        if not is_finding:
            self._last_unsure = name
        self._jobs.put(_Job(name, seen, verdict, ", ".join(observation.labels) if is_finding else None))
        return name

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            self._count_existing_files()
        while job := self._jobs.get():
            try:
                self._store(job.name, _encode(job))
                self._state.set_trouble("pictures", None)
            except (OSError, cv2.error) as error:
                why = error.strerror if isinstance(error, OSError) and error.strerror else error
                self._state.set_trouble("pictures", f"Pictures cannot be saved ({why}). Inference goes on.")
                self._state.count_lost("pictures not saved")
            finally:
                self._release(job.seen.number)
                del job  # or its frame would be held until the next finding

    def _release(self, frame_number: int) -> None:
        with self._room:
            self._jobs_by_frame[frame_number] -= 1
            if self._jobs_by_frame[frame_number] == 0:
                del self._jobs_by_frame[frame_number]
            self._room.notify()

    def _count_existing_files(self) -> None:
        for kind in self._sizes:
            paths = (self._folder / kind).glob("*.jpg")
            stats = {path.name: path.stat() for path in paths if _OUR_FILE.fullmatch(path.name)}
            for _, name, size in sorted((stat.st_mtime, name, stat.st_size) for name, stat in stats.items()):
                self._sizes[kind][name] = size
                self._totals[kind] += size

    def _store(self, name: str, jpeg: bytes) -> None:
        if len(jpeg) > self._cap_bytes:
            raise OSError(0, "one is larger than --max-disk-mb")
        while sum(self._totals.values()) + len(jpeg) > self._cap_bytes:
            larger = max(self._totals, key=lambda kind: self._totals[kind])
            oldest, size = self._sizes[larger].popitem(last=False)
            self._totals[larger] -= size
            (self._folder / larger / oldest).unlink(missing_ok=True)
        if shutil.disk_usage(self._folder).free < LOG_ROOM_BYTES + len(jpeg):
            raise OSError(0, "the disk is full")
        kind, file = name.split("/")
        (self._folder / kind).mkdir(exist_ok=True)
        write_atomic(self._folder / name, jpeg)
        self._totals[kind] += len(jpeg) - self._sizes[kind].pop(file, 0)
        self._sizes[kind][file] = len(jpeg)


def _encode(job: _Job) -> bytes:
    pixels = job.seen.frame.pixels
    result = job.seen.result
    assert pixels is not None and result is not None
    if job.caption is not None:
        if result.boxes is not None and job.verdict is not job.seen.verdict:  # it is of one of the frame's objects
            is_own = np.array([any(box is own for own in job.verdict.boxes) for box in job.seen.verdict.boxes])
            result = Result.of_boxes(result.boxes.take(is_own), result.classes)
        # No figure is drawn: this frame's would differ from the observation's, which later frames go on changing.
        pixels = draw(pixels, result, picture_side(pixels), confidences=False, text=job.caption)
    quality = _RAW_QUALITY if job.caption is None else _ANNOTATED_QUALITY
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def picture_side(pixels: np.ndarray) -> int:
    """Return an annotated picture's longer side. A whole fraction of a large frame's is much quicker to make."""
    longest = max(pixels.shape[:2])
    divisor = math.ceil(longest / _MOST_PICTURE_SIDE)
    return max(_LEAST_PICTURE_SIDE, longest // divisor)
