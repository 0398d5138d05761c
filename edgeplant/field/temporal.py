"""Temporal aggregation: the answers for many frames become one observation for each thing that was seen."""

from __future__ import annotations

import statistics
from collections import deque

from edgeplant.field.episodes import Episodes
from edgeplant.field.evidence import Evidence, SessionContext, sightings_needed
from edgeplant.field.judging import FrameResult
from edgeplant.field.motion import Motion
from edgeplant.field.records import UNUSABLE
from edgeplant.field.tracks import LOST_S, Tracks

_RECENT_INTERVALS = 9  # between frames, whose median is taken as the frame interval


class TemporalAggregator:
    """Sends each usable frame to a tracker of boxes or to episodes, and each unusable one to episodes of their own."""

    def __init__(self, context: SessionContext, follows_boxes: bool) -> None:
        self._context = context
        self._usable = Tracks(context) if follows_boxes else Episodes(context)
        self._unusable = Episodes(context)
        self._intervals: deque[float] = deque(maxlen=_RECENT_INTERVALS)
        self._last_time: float | None = None
        self._unusable_since: float | None = None

    def update(self, seen: FrameResult, motion: Motion) -> dict[int, str]:
        """Take in the next frame, and return the observation's id for each row of its boxes that is tracked.

        A photo stands alone, and is an observation at once.
        """
        if seen.frame.photo is not None:
            evidence = Evidence(self._context)
            evidence.add(seen, seen.verdict)
            evidence.review(needed=1, final=True)
            return {}
        needed = sightings_needed(self._frame_interval_s(seen.frame.time))
        if seen.verdict.status != UNUSABLE:
            if self._unusable_since is not None:
                self._unusable.close()
            self._unusable_since = None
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

    def close(self) -> None:
        """End every open observation: after an outage, nothing says that the camera still shows the same."""
        self._usable.close()
        self._unusable.close()
        self._last_time = None

    def _frame_interval_s(self, time: float) -> float:
        """Note a frame's time, and return the usual interval between the latest frames."""
        if self._last_time is not None:
            self._intervals.append(time - self._last_time)
        self._last_time = time
        return statistics.median_low(self._intervals) if self._intervals else 0.0
