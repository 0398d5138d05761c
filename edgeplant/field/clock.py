"""The loop's own clock. A Pi has no clock battery, so its date is wrong until NTP or a receiver sets it in one step."""

from __future__ import annotations

import logging
import time
from pathlib import Path
from typing import NamedTuple

from edgeplant.field.frames import Frame

log = logging.getLogger("edgeplant")
SYSTEM = "system"
GPS = "gps"
SOURCE = "source"  # the clock of a source that times its own frames
LEAST_STEP_S = 0.25
_SAME_CLOCK_S = 2.0  # by which a frame's time or a fix's may lag the moment at which we get it
_MOST_DRIFT_S = 60.0  # from a receiver's time. A crystal takes about two weeks to drift so far.
_EARLIEST_FIX = 1_577_836_800  # 2020. A receiver whose week counter has rolled over is 19 years behind.
_MOST_READING_S = 0.05


def uptime() -> float:
    """Seconds by a clock that is never set. Unlike time.monotonic on Linux, it runs on while the machine sleeps."""
    for name in ("CLOCK_BOOTTIME", "CLOCK_MONOTONIC"):
        if hasattr(time, name):
            return time.clock_gettime(getattr(time, name))
    return time.monotonic()


def boot_id() -> str | None:
    """Return the name of this boot. Within one, every run of the loop has the same `uptime`."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return None


class ClockStep(NamedTuple):
    time: float  # steady
    seconds: float
    clock: str  # SYSTEM, GPS or SOURCE


class Clock:
    """Gives steady time, which starts at the system's date and never jumps.

    The loop works in steady time throughout. Whatever leaves it gets the `correction` added, which makes that the best
    known date: a receiver's, or else the system's latest.
    """

    def __init__(self) -> None:
        self.origin = time.time() - uptime()
        self.correction = 0.0
        self.dated_by = SYSTEM
        self.dates_frames = False  # whether the source's frames are timed by this machine
        self.steps: list[ClockStep] = []
        self._system_ahead_s = 0.0
        self._system_was_ahead_s = 0.0  # before its latest step
        self._last_fix: tuple[float, float] | None = None  # its date, and how far that was ahead of steady time

    @property
    def frame_correction(self) -> float:
        return self.correction if self.dates_frames else 0.0

    def now(self) -> float:
        return self.origin + uptime()

    def watch_system(self) -> None:
        """Notice whether the system's clock has been set."""
        before = self.now()
        ahead_s = time.time() - before
        step_s = ahead_s - self._system_ahead_s
        was_interrupted = self.now() - before > _MOST_READING_S
        if abs(step_s) < LEAST_STEP_S or was_interrupted:
            return
        self._system_was_ahead_s = self._system_ahead_s
        self._system_ahead_s = ahead_s
        if self.dated_by == SYSTEM:
            self.correction = ahead_s
        self.note_step(ClockStep(before, step_s, SYSTEM))

    def hear_fix(self, date: float) -> None:
        """Take a receiver's date, once two fixes in a row agree on it. A stuck receiver has only one to give."""
        ahead_s = date - self.now()
        last_fix = self._last_fix
        self._last_fix = (date, ahead_s)
        if date < _EARLIEST_FIX or last_fix is None:
            return
        last_date, last_ahead_s = last_fix
        if date <= last_date or abs(ahead_s - last_ahead_s) > _SAME_CLOCK_S:
            return
        step_s = ahead_s - self.correction
        tolerance_s = _MOST_DRIFT_S if self.dated_by == GPS else _SAME_CLOCK_S
        self.dated_by = GPS
        if abs(step_s) > tolerance_s:
            self.correction = ahead_s
            self.note_step(ClockStep(self.now(), step_s, GPS))

    def inherit_gps_date(self, origin: float) -> None:
        """Take the date that a receiver gave an earlier run in this boot, as the date at which `uptime` was 0."""
        if self.dated_by != GPS:
            self.dated_by = GPS
            self.correction = origin - self.origin

    def is_ours(self, frame: Frame) -> bool:
        """Whether a frame is timed by this machine's clock."""
        return abs(self.steady(frame) - self._captured(frame)) < _SAME_CLOCK_S

    def steady(self, frame: Frame) -> float:
        """Return the steady time of a frame that the system's clock has timed, just before a step or after it."""
        captured = self._captured(frame)
        candidates = (frame.time - self._system_ahead_s, frame.time - self._system_was_ahead_s)
        return min(candidates, key=lambda candidate: abs(candidate - captured))

    def note_step(self, step: ClockStep) -> None:
        self.steps.append(step)
        log.warning("%s", describe_step(step.seconds, step.clock))

    def _captured(self, frame: Frame) -> float:
        return self.now() - (time.monotonic() - frame.clock)


def describe_step(seconds: float, clock: str) -> str:
    amount = f"{abs(seconds):,.0f} s" if abs(seconds) >= 10 else f"{abs(seconds):.1f} s"
    way = "forward" if seconds > 0 else "back"
    if clock == GPS:
        return f"The GPS receiver put the date {way} by {amount}."
    if clock == SOURCE:
        return f"The frames' own times jumped {way} by {amount}."
    return f"The system's clock was set {way} by {amount}."
