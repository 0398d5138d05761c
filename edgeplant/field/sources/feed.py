"""The hand-over between the thread that captures and the one that infers."""

from __future__ import annotations

import threading
import time
from collections import deque

from edgeplant.field.frames import Fault, Frame
from edgeplant.field.history import Seen
from edgeplant.field.sources import Source

END = Fault("it has ended")
# How far a file is read ahead. One frame is always let through.
_AHEAD_FRAMES = 8
_AHEAD_BYTES = 32_000_000
_MOST_FAULTS = 100


class Feed:
    """Runs a source in a thread. A live one's frames replace one another, and a file's wait their turn."""

    def __init__(self, source: Source, seen: Seen) -> None:
        self._source = source
        self._seen = seen
        self._heard = time.monotonic()  # when the source last gave anything
        self._items: deque[Frame | Fault | BaseException] = deque()
        self._changed = threading.Condition()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._capture, name="field capture", daemon=True)
        self._thread.start()

    def take(self, timeout_s: float, due: float) -> Frame | Fault | None:
        """Return the next frame, fault or END, or None if there is none in time. A frame waits until `due`."""

        def ready() -> bool:
            return bool(self._items) and (not isinstance(self._items[0], Frame) or time.monotonic() >= due)

        with self._changed:
            early_s = due - time.monotonic()
            if early_s > 0:
                timeout_s = min(timeout_s, early_s)
            if not self._changed.wait_for(ready, timeout_s):
                silent = not self._items and time.monotonic() - self._heard > self._source.silence_s
                return Fault("it has fallen silent") if silent else None
            item = self._items.popleft()
            self._changed.notify_all()
        if isinstance(item, BaseException):
            raise item
        return item

    def close(self) -> None:
        self._stop.set()
        with self._changed:
            self._changed.notify_all()
        self._thread.join(2.0)  # a caller's iterator may be waiting for good

    def _capture(self) -> None:
        try:
            for item in self._source.frames(self._stop, self._seen):
                self._put(item)
                if self._stop.is_set():
                    return
            self._put(END)
        except BaseException as error:
            self._put(error)

    def _put(self, item: Frame | Fault | BaseException) -> None:
        with self._changed:
            if self._source.live and item is not END:
                # A frame gives way to a newer one, and to a fault, after which it could only be stale.
                if (self._items and isinstance(self._items[-1], Frame)) or len(self._items) > _MOST_FAULTS:
                    self._items.pop()
            elif isinstance(item, Frame):
                size = 1 if item.pixels is None else item.pixels.nbytes
                most = max(1, min(_AHEAD_FRAMES, _AHEAD_BYTES // size))
                self._changed.wait_for(lambda: len(self._items) < most or self._stop.is_set())
            self._items.append(item)
            self._heard = time.monotonic()
            self._changed.notify_all()
