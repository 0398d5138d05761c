"""Keeping a camera going: one that drops, hangs or freezes is closed, and opened again."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing

import cv2

from edgeplant.field.frames import Fault, Frame
from edgeplant.field.sources.pipes import Pipe

STALL_S = 3.0
RTSP_FREEZE_S = 10.0  # H.264 can repeat a still scene exactly, up to its next key frame
OPENING_S = 12.0  # a stream must wait for its next key frame
_STARTING_S = 2.0  # that a camera gets for its first frame, beyond the stall time, before it counts as out
_LEAST_PAUSE_S = 0.1  # before it is opened again
_MOST_PAUSE_S = 1.5
_SAMPLED_ROW_STEP = 32


def frames(
    connect: Callable[[], Pipe], stall_s: float, freeze_s: float, stop: threading.Event
) -> Iterator[Frame | Fault]:
    """Yield a camera's frames, and a fault whenever it fails, until `stop` is set."""
    watchdog = _Watchdog(stall_s, freeze_s)
    pause_s = _LEAST_PAUSE_S
    while not stop.is_set():
        opened = time.monotonic()
        try:
            with closing(connect()) as pipe:
                yield from watchdog.follow(pipe, stop)
        except OSError as error:  # such as too little memory to start it
            yield Fault(f"its reader cannot be started ({error.strerror})")
        ran_well = watchdog.last_change > opened + stall_s
        pause_s = _LEAST_PAUSE_S if ran_well else min(2 * pause_s, _MOST_PAUSE_S)
        stop.wait(pause_s)


class _Watchdog:
    """Notices a camera that is silent or frozen.

    A real sensor never gives the same picture twice. A repeat is no new look at the leaf, and is not passed on.
    """

    def __init__(self, stall_s: float, freeze_s: float) -> None:
        self.stall_s = stall_s
        self.freeze_s = freeze_s
        self.last_change = 0.0  # the clock at the latest new picture
        self._last: Frame | None = None  # kept over a reopening, after which a frozen camera may show the same again

    def follow(self, pipe: Pipe, stop: threading.Event) -> Iterator[Frame | Fault]:
        """Yield the new frames of one connection, and return when it should be opened again."""
        opened = time.monotonic()
        first_heard: float | None = None
        last_heard = 0.0
        reported_late = False
        while not stop.is_set():
            try:
                item = pipe.frames.get(timeout=0.1)
            except queue.Empty:
                item = None
            now = time.monotonic()
            if isinstance(item, Fault):
                yield item
                return
            if item is not None:
                if first_heard is None:
                    first_heard = now
                last_heard = now
                if not self._repeats(item):
                    self._last = item
                    self.last_change = now
                    yield item
            if first_heard is None:
                if not reported_late and now - opened > self.stall_s + _STARTING_S:
                    reported_late = True
                    yield Fault("it gives no frame")
                if now - opened > max(OPENING_S, self.stall_s):
                    return
            elif now - last_heard > self.stall_s:
                yield Fault("it has fallen silent")
                return
            elif last_heard - max(self.last_change, first_heard) > self.freeze_s:
                yield Fault("it is frozen on one frame", frozen=True)
                return

    def _repeats(self, frame: Frame) -> bool:
        before = None if self._last is None else self._last.pixels
        now = frame.pixels
        if before is None or now is None or before.shape != now.shape:
            return False
        # Some rows first, which nearly always settles it.
        if cv2.norm(before[::_SAMPLED_ROW_STEP], now[::_SAMPLED_ROW_STEP], cv2.NORM_INF) > 0:
            return False
        return cv2.norm(before, now, cv2.NORM_INF) == 0
