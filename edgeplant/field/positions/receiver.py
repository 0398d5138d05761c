"""A live receiver's fixes, kept for a while. They are aged by this machine's steady clock, whatever its date."""

from __future__ import annotations

import contextlib
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

from edgeplant.field.frames import Frame, Position, parse_time
from edgeplant.field.state import State

Report = tuple[str | None, Position | None]  # the receiver's time, in ISO 8601 if it has the date, and any fix
_RETRY_S = 1.0
_SILENCE_S = 15.0  # after which a receiver counts as gone
_MOST_LINE_BYTES = 65_536
_MOST_FIXES = 4000


class Receiver:
    """A locator that listens to a receiver from a thread of its own, and reconnects when that fails."""

    def __init__(
        self, name: str, reports: Callable[[threading.Event], Iterator[Report]], max_age_s: float, state: State
    ) -> None:
        self._name = name
        self._reports = reports
        self._max_age_s = max_age_s
        self._state = state
        self._fixes: deque[tuple[float, Position | None]] = deque(maxlen=_MOST_FIXES)
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._opened = time.monotonic()
        self._problem: str | None = None
        self._thread = threading.Thread(target=self._listen, name="field position", daemon=True)
        self._thread.start()

    def __call__(self, frame: Frame) -> Position | None:
        """Return the last fix before the frame. A photo that was there before the loop began has no position."""
        clock = frame.clock if frame.stamp is None else frame.arrived
        if clock is None:
            return None
        position = self._position_at(clock)
        if position is None and clock - self._opened > self._max_age_s:
            problem = "has no fix" if self._problem is None else self._problem
            self._state.set_trouble("gps", f"{self._name} {problem}, so frames get no position.")
        else:
            self._state.set_trouble("gps", None)
        return position

    def close(self) -> None:
        self._stop.set()
        self._thread.join(2.0)  # so that a ROS node has ended before Python does

    def _position_at(self, clock: float) -> Position | None:
        with self._lock:
            for heard, position in reversed(self._fixes):
                if heard <= clock:
                    return position if clock - heard <= self._max_age_s else None
        return None

    def _listen(self) -> None:
        last_fix_times: deque[str] = deque(maxlen=2)  # a fix comes in two sentences, of which one has the date
        while not self._stop.is_set():
            try:
                for fix_time, position in self._reports(self._stop):
                    self._problem = None
                    if position is not None and fix_time is not None:
                        if fix_time in last_fix_times:  # a stuck receiver repeats itself
                            continue
                        last_fix_times.append(fix_time)
                        with contextlib.suppress(ValueError, OverflowError):
                            self._state.clock.hear_fix(parse_time(str(fix_time)))
                    with self._lock:
                        self._fixes.append((time.monotonic(), position))
            except OSError as error:
                reason = error.strerror if error.strerror else error
                self._problem = f"cannot be read ({reason})"
            self._stop.wait(_RETRY_S)


def lines(descriptor: int, read: Callable[[], bytes], stop: threading.Event) -> Iterator[bytes]:
    """Yield lines until `stop` is set. Raises OSError if the other end has gone, or is silent for too long."""
    unfinished = b""
    last_heard = time.monotonic()
    while not stop.is_set():
        readable, _, _ = select.select([descriptor], [], [], 0.2)
        if readable:
            chunk = read()
            if not chunk:
                raise OSError("it has gone")
            text = unfinished[-_MOST_LINE_BYTES:] + chunk
            *complete, unfinished = text.replace(b"\r", b"\n").split(b"\n")
            last_heard = time.monotonic()
            yield from filter(None, complete)
        elif time.monotonic() - last_heard > _SILENCE_S:
            raise OSError("it is silent")
