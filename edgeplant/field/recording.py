"""An annotated video of what the loop saw: each frame with its answer, its tracks' numbers and the counts so far."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from edgeplant.field.encoders import SUFFIXES, Encoder, open_encoder
from edgeplant.field.judging import FrameResult
from edgeplant.field.records import UNSURE
from edgeplant.field.snapshots import picture_side
from edgeplant.field.sources import Source
from edgeplant.field.state import State
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.outputs import check_out_file
from edgeplant.runtime.overlay import caption, draw
from edgeplant.runtime.results import Result

_LIVE_FPS = 15.0
_LONGEST_HOLD_S = 1.0  # for which a camera's picture stands, however long the next one takes
_MOST_WAITING = 4  # frames
_FONT = cv2.FONT_HERSHEY_SIMPLEX
_WHITE = (255, 255, 255)
_DARK = (32, 36, 28)


@dataclass(frozen=True, slots=True, eq=False)
class Step:
    """One frame, and how the loop stood after it."""

    seen: FrameResult
    status: str
    tracks: Mapping[int, int]  # a box's row in the result -> the number that ends its observation's id
    counts: Mapping[str, int]  # of the observations so far, by disease or else by status


def check_video(path: Path, inputs: Iterable[Path], overwrite: bool = False) -> Path:
    """Return the path of a video to write, resolved, or refuse it."""
    if path.suffix.lower() not in SUFFIXES:
        raise EdgeplantError(f"--video takes a name that ends in {' or '.join(SUFFIXES)}, got {path}.")
    return check_out_file(path, inputs, overwrite)


def describe_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "none"


class Recorder:
    """Draws and encodes in a thread of its own. A file waits for it. A camera does not, and loses frames instead."""

    def __init__(self, path: Path, source: Source, state: State) -> None:
        self._path = path
        self._live = source.live
        self._fps = _LIVE_FPS if source.live else source.fps
        self._state = state
        self._encoder: Encoder | None = None
        self._picture: np.ndarray | None = None  # the latest
        self._written_until = 0.0  # by a camera's clock
        self._error: Exception | None = None
        self._steps: queue.Queue[Step | None] = queue.Queue(_MOST_WAITING)
        self._thread = threading.Thread(target=self._work, name="field video", daemon=True)
        self._thread.start()

    def __call__(self, step: Step) -> None:
        if self._error is not None and not self._live:
            raise self._error
        if step.seen.frame.pixels is None:
            return
        try:
            self._steps.put(step, block=not self._live)
        except queue.Full:
            self._state.count_lost("frames not in the video")

    def close(self) -> None:
        """Finish the file. A failure to write it is raised here, since it must not stop a camera's loop."""
        self._steps.put(None)
        self._thread.join()
        if self._encoder is not None:
            self._encoder.close()
        if self._error is not None:
            raise self._error

    def _work(self) -> None:
        while (step := self._steps.get()) is not None:
            if self._error is not None:
                continue
            try:
                self._write(step)
            except Exception as error:
                self._error = error
                if self._live:
                    self._state.set_trouble("video", f"The video has stopped, and inference goes on: {error}")

    def _write(self, step: Step) -> None:
        picture = annotated(step)
        clock = step.seen.frame.clock
        if self._encoder is None or self._picture is None:
            height, width = picture.shape[:2]
            size_wh = (width + width % 2, height + height % 2)
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._encoder = open_encoder(self._path, size_wh, self._fps)
            self._picture = _fitted(picture, size_wh)
            self._written_until = clock
        if self._live:
            # The video keeps real time: a picture stands until the next is due, and one that comes early is left out.
            self._written_until = max(self._written_until, clock - _LONGEST_HOLD_S)
            while self._written_until + 1 / self._fps <= clock:
                self._encoder.write(self._picture)
                self._written_until += 1 / self._fps
        self._picture = _fitted(picture, (self._picture.shape[1], self._picture.shape[0]))
        if not self._live or self._written_until <= clock:
            self._encoder.write(self._picture)
            self._written_until += 1 / self._fps


def annotated_frame(seen: FrameResult, status: str) -> np.ndarray:
    """The frame with its result drawn on it, under a band that gives its answer."""
    pixels = seen.frame.pixels
    assert pixels is not None
    if seen.result is None:
        result = Result(classes=(), probabilities=np.zeros(0), labels=())
        text = f"unusable: {seen.verdict.reason}"
    else:
        result = seen.result
        text = caption(result)
    if status == UNSURE:
        text = f"unsure: {text}"
    return draw(pixels, result, picture_side(pixels), text=text)


def annotated(step: Step) -> np.ndarray:
    """The picture of `annotated_frame`, with each track's number in its box, over a band with the counts."""
    seen = step.seen
    assert seen.frame.pixels is not None
    picture = annotated_frame(seen, step.status)
    height, width = picture.shape[:2]
    scale = width / seen.frame.pixels.shape[1]
    band = height - round(scale * seen.frame.pixels.shape[0])
    for row, number in step.tracks.items():
        left, _, _, bottom = seen.verdict.boxes[row]["xyxy"]
        _write_on(picture, f"#{number}", (round(scale * left), band + round(scale * bottom)), band / 70)
    picture = cv2.copyMakeBorder(picture, 0, band, 0, 0, cv2.BORDER_CONSTANT, value=_DARK)
    text = f"So far: {describe_counts(step.counts)}"
    (text_width, _), _ = cv2.getTextSize(text, _FONT, fontScale=1, thickness=1)
    _write_on(picture, text, (width // 50, height + band * 5 // 6), min(band / 44, 0.94 * width / text_width))
    return picture


def _write_on(picture: np.ndarray, text: str, bottom_left_xy: tuple[int, int], font_scale: float) -> None:
    """Write white on a dark tag, moved so that it stays in the picture."""
    (width, height), _ = cv2.getTextSize(text, _FONT, font_scale, thickness=1)
    x = max(0, min(bottom_left_xy[0], picture.shape[1] - width - 4))
    y = min(bottom_left_xy[1], picture.shape[0] - 1)
    cv2.rectangle(picture, (x, y - height - 4), (x + width + 4, y), _DARK, cv2.FILLED)
    cv2.putText(picture, text, (x + 2, y - 3), _FONT, font_scale, _WHITE, 1, cv2.LINE_AA)


def _fitted(picture: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Pad a picture to the video's size, shrunk first if it must be. Photos in one folder differ in shape."""
    scale = min(size_wh[0] / picture.shape[1], size_wh[1] / picture.shape[0])
    if scale < 1:
        shrunk_wh = [max(1, int(side * scale)) for side in picture.shape[1::-1]]
        picture = cv2.resize(picture, shrunk_wh, interpolation=cv2.INTER_AREA)
    right = size_wh[0] - picture.shape[1]
    bottom = size_wh[1] - picture.shape[0]
    return cv2.copyMakeBorder(picture, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=_DARK)
