"""Temporal aggregation: the answers for many frames become one observation for each thing that was seen."""

from __future__ import annotations

import statistics
from collections import deque

from edgeplant.field.episodes import Episodes
from edgeplant.field.evidence import Evidence, SessionContext, sightings_needed
from edgeplant.field.history import Thing
from edgeplant.field.judging import FrameResult
from edgeplant.field.motion import Motion
from edgeplant.field.records import UNUSABLE
from edgeplant.field.tracks import LOST_S, Tracks

_RECENT_INTERVALS = 9  # between frames, whose median is taken as the frame interval
# A step in the frames' times is a jump if it goes back, or forward by both of these. No observation spans one.
_JUMP_S = 60.0
_JUMP_INTERVALS = 20


class TemporalAggregator:
    """Sends each usable frame to a tracker of boxes or to episodes, and each unusable one to episodes of their own."""

    def __init__(self, context: SessionContext, follows_boxes: bool) -> None:
        self._context = context
        self._usable = Tracks(context) if follows_boxes else Episodes(context)
        self._unusable = Episodes(context)
        self._intervals: deque[float] = deque(maxlen=_RECENT_INTERVALS)
        self._last_time: float | None = None
        self._unusable_since: float | None = None
        self._interrupted = False  # so that the next usable frame must show that the view is still the same
        self._inherited: list[Thing] = []  # from an earlier run, until there is such a frame

    def update(self, seen: FrameResult, motion: Motion) -> dict[int, str]:
        """Take in the next frame, and return the observation's id for each row of its boxes that is tracked.

        A photo stands alone, and is an observation at once.
        """
        if seen.frame.photo is not None:
            evidence = Evidence(self._context)
            evidence.add(seen, seen.verdict)
            evidence.review(needed=1, final=True)
            return {}
        if self._has_jumped(seen.frame.time):
            self.interrupt()
            self._usable.close()
        needed = sightings_needed(self._frame_interval_s(seen.frame.time))
        if seen.verdict.status != UNUSABLE:
            if self._unusable_since is not None:
                self._unusable.close()
            self._unusable_since = None
            self._go_on(seen, motion)
            if isinstance(self._usable, Tracks):
                return self._usable.update(seen, motion, needed)
            self._usable.update(seen, motion, needed)
            return {}
        self._unusable.update(seen, Motion(), needed)
        if self._unusable_since is None:
            self._unusable_since = seen.frame.time
        elif seen.frame.time - self._unusable_since > LOST_S:  # a brief jolt or glint leaves a leaf the same leaf
            self._usable.close()
        return {}

    def interrupt(self) -> None:
        """Publish all that is known, since frames have stopped. If they return to the same view, its leaves go on."""
        self._usable.settle()
        self._unusable.close()
        self._last_time = None
        self._interrupted = True

    def things(self) -> list[Thing]:
        """Return the observations that are in view."""
        return self._inherited or self._usable.things()

    def resume(self, things: list[Thing], is_same_view: bool) -> None:
        """Take over an earlier run's `things`. Unless `is_same_view`, the first usable frame decides."""
        self._inherited = things
        self._interrupted = not is_same_view

    def _go_on(self, seen: FrameResult, motion: Motion) -> None:
        if self._interrupted and motion.shift_xy is None:
            self._usable.close()
        elif self._inherited:
            self._usable.resume(self._inherited, seen)
        self._interrupted = False
        self._inherited = []

    def _has_jumped(self, time: float) -> bool:
        if self._last_time is None:
            return False
        step_s = time - self._last_time
        if step_s < -LOST_S:
            return True
        return step_s > _JUMP_S and step_s > _JUMP_INTERVALS * max(self._intervals, default=step_s)

    def _frame_interval_s(self, time: float) -> float:
        """Note a frame's time, and return the usual interval between the latest frames."""
        if self._last_time is not None:
            self._intervals.append(time - self._last_time)
        self._last_time = time
        return statistics.median_low(self._intervals) if self._intervals else 0.0
