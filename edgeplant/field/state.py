"""How the loop is doing, for its live page and its summary. Its size does not grow with the run."""

from __future__ import annotations

import logging
import statistics
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from edgeplant.field.clock import Clock
from edgeplant.field.judging import FrameResult
from edgeplant.field.records import FINDING, HEALTHY, STATUSES, UNSURE, Observation, Outage

log = logging.getLogger("edgeplant")
# How a run stands, or how it has ended.
RUNNING = "running"
FINISHED = "finished"  # its source or its duration is over
STOPPED = "stopped"
FAILED = "failed"
_RECENT_S = 5.0  # over which the rate and the latency are given
_MOST_TIMINGS = 300
_MOST_REVISABLE = 2000  # observations that are remembered, in case they are revised
_MOST_OUTAGES = 10
_WARNING_INTERVAL_S = 60.0


class _Timing(NamedTuple):
    clock: float  # when the frame was done
    latency_ms: float | None
    age_ms: float


class State:
    """The loop's counts, timings and troubles. Any thread may call its methods."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.clock = Clock()
        self.outcome = FAILED  # unless the loop says otherwise as it ends
        self.ended: float | None = None  # the monotonic clock, once everything is written
        self.unsent = 0  # messages that the log keeps for the broker, at the end
        self.frames = 0
        self.outages = 0
        self.started = time.monotonic()
        self.latest: tuple[FrameResult, str] | None = None  # with its status
        self.fault: str | None = None  # of the camera, while it lasts
        self._lock = threading.Lock()
        self._timings: deque[_Timing] = deque(maxlen=_MOST_TIMINGS)
        self._statuses: Counter[str] = Counter()
        self._diseases: Counter[str] = Counter()
        self._earlier_statuses: Counter[str] = Counter()  # of the runs before this one, in the same log
        self._earlier_diseases: Counter[str] = Counter()
        self._taken_over: dict[str, Observation] = {}  # those of their observations that this run may revise
        self._lost: Counter[str] = Counter()
        self._revisable: dict[str, Observation] = {}  # by id, as they were counted
        self._last_outages: deque[Outage] = deque(maxlen=_MOST_OUTAGES)
        self._troubles: dict[str, str] = {}
        self._warned_at: dict[str, float] = {}

    def start_from(self, statuses: Counter[str], diseases: Counter[str]) -> None:
        """Take the counts that the log has already."""
        with self._lock:
            self._earlier_statuses = statuses
            self._earlier_diseases = diseases

    def take_over(self, observations: Iterable[Observation]) -> None:
        with self._lock:
            self._taken_over = {observation.id: observation for observation in observations}

    def note_frame(self, seen: FrameResult, status: str, latency_ms: float | None, age_ms: float) -> None:
        with self._lock:
            self.frames = seen.number
            self.latest = (seen, status)
            self._timings.append(_Timing(time.monotonic(), latency_ms, age_ms))

    def note(self, record: Observation | Outage) -> None:
        """Count an announcement. A revision takes the place of what it revises."""
        with self._lock:
            if isinstance(record, Outage):
                self._note_outage(record)
            else:
                self._note_observation(record)

    def set_trouble(self, part: str, message: str | None) -> None:
        """Say what is wrong with a part, which is logged once a minute at most, or with None that all is well."""
        with self._lock:
            if message is None:
                self._troubles.pop(part, None)
                return
            self._troubles[part] = message
            now = time.monotonic()
            if part in self._warned_at and now - self._warned_at[part] < _WARNING_INTERVAL_S:
                return
            self._warned_at[part] = now
        log.warning("%s", message)

    def count_lost(self, what: str, count: int = 1) -> None:
        """Count output that was dropped, under a phrase such as "pictures not saved"."""
        with self._lock:
            self._lost[what] += count

    def lost(self) -> dict[str, int]:
        with self._lock:
            return dict(+self._lost)

    def counts(self) -> dict[str, int]:
        """Count the observations so far: findings by their disease, and then the healthy and the unsure."""
        with self._lock:
            others = {status: self._statuses[status] for status in (HEALTHY, UNSURE) if self._statuses[status]}
            return dict((+self._diseases).most_common()) | others

    def to_dict(self) -> dict[str, Any]:
        with self._lock:
            now = time.monotonic() if self.ended is None else self.ended
            statuses = self._statuses + self._earlier_statuses
            recent, since = self._recent_timings(now)
            latencies = [timing.latency_ms for timing in recent if timing.latency_ms is not None]
            return {
                "source": self.source,
                "state": RUNNING if self.ended is None else self.outcome,
                "seconds": now - self.started,
                "frames": self.frames,
                "fps": len(recent) / max(now - since, 1e-3),
                "latency_ms": statistics.median(latencies) if latencies else None,
                "age_ms": statistics.median(timing.age_ms for timing in recent) if recent else None,
                "observations": {status: self._statuses[status] for status in STATUSES},
                "findings": dict((+self._diseases).most_common()),
                "log": {
                    "observations": {status: statuses[status] for status in STATUSES},
                    "findings": dict((self._diseases + self._earlier_diseases).most_common()),
                },
                "outages": self.outages,
                "last_outages": [outage.to_dict() for outage in self._last_outages],
                "fault": self.fault,
                "troubles": list(self._troubles.values()),
                "lost": dict(+self._lost),
                "unsent": self.unsent,
            }

    def _note_outage(self, outage: Outage) -> None:
        if outage.ended is None:
            self.outages += 1
        else:
            self._last_outages.pop()  # its own beginning
        self._last_outages.append(outage)

    def _note_observation(self, observation: Observation) -> None:
        if revised := self._revisable.pop(observation.id, None):
            _count(revised, -1, self._statuses, self._diseases)
        elif revised := self._taken_over.pop(observation.id, None):
            _count(revised, -1, self._earlier_statuses, self._earlier_diseases)
        _count(observation, 1, self._statuses, self._diseases)
        if observation.photo is None:
            self._revisable[observation.id] = observation
        if len(self._revisable) > _MOST_REVISABLE:
            del self._revisable[next(iter(self._revisable))]

    def _recent_timings(self, now: float) -> tuple[list[_Timing], float]:
        """Return the timings of the latest frames, and the clock from which their rate counts."""
        timings = list(self._timings)
        recent = [timing for timing in timings if now - timing.clock < _RECENT_S]
        if self.fault is not None and self.ended is None:
            return [], now
        if not recent:  # frames are merely far apart
            recent = timings[-1:]
        if len(recent) < len(timings):
            return recent, timings[-len(recent) - 1].clock
        if len(recent) == _MOST_TIMINGS:
            return recent, recent[0].clock
        return recent, self.started


def _count(observation: Observation, change: int, statuses: Counter[str], diseases: Counter[str]) -> None:
    statuses[observation.status] += change
    if observation.status == FINDING:
        diseases.update(dict.fromkeys(observation.labels, change))
