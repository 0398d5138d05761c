"""The loop itself: a frame is taken, checked, diagnosed, aggregated and handed on. It waits for nothing but frames."""

from __future__ import annotations

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from edgeplant.field.evidence import SessionContext, Sighting
from edgeplant.field.frames import Fault, Frame, Position
from edgeplant.field.judging import FrameResult, Judge, Verdict
from edgeplant.field.log import LogWriter
from edgeplant.field.motion import Motion, MotionEstimator
from edgeplant.field.positions import Locator
from edgeplant.field.recording import Recorder, Step
from edgeplant.field.records import UNUSABLE, Observation, Outage
from edgeplant.field.settings import Settings
from edgeplant.field.snapshots import Snapshots
from edgeplant.field.sources.feed import END, Feed
from edgeplant.field.state import State
from edgeplant.field.temporal import TemporalAggregator
from edgeplant.runtime import quality
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.products import Product
from edgeplant.runtime.results import Result

log = logging.getLogger("edgeplant")
Listener = Callable[[Observation | Outage], object]
_POLL_S = 0.1
_MOST_CATCHING_UP_S = 0.01  # by which a late frame may bring the next one forward, under max_fps


@dataclass(frozen=True, slots=True)
class _Inference:
    """The model's result for one frame, or the problem that kept the frame from the model."""

    result: Result | None = None
    latency_ms: float | None = None
    motion: Motion = field(default_factory=Motion)
    problem: str | None = None


@dataclass
class Loop:
    """One session of the camera loop. Its locator, log, snapshots, recorder and listeners are optional."""

    model: Bundle
    judge: Judge
    settings: Settings
    session: int
    state: State
    locate: Locator | None = None
    writer: LogWriter | None = None
    snapshots: Snapshots | None = None
    recorder: Recorder | None = None
    listeners: list[Listener] = field(default_factory=list)

    def __post_init__(self) -> None:
        produces = self.model.manifest.produces
        self.follows_boxes = Product.BOXES in produces and Product.VOTES not in produces
        context = SessionContext(self.judge, self._new_id, self._publish)
        self._aggregator = TemporalAggregator(context, self.follows_boxes)
        self._estimate_motion = MotionEstimator()
        self._record_numbers = itertools.count(1)
        self._outage: Outage | None = None
        self._last_time = time.time()  # of the latest frame
        self._last_position: Position | None = None

    def run(self, feed: Feed, stop: threading.Event) -> None:
        """Process frames until the source ends, the duration is over, or `stop` is set."""
        due = time.monotonic()
        deadline = math.inf if self.settings.duration is None else due + self.settings.duration
        interval_s = 0.0 if self.settings.max_fps is None else 1 / self.settings.max_fps
        try:
            while not stop.is_set():
                left_s = deadline - time.monotonic()
                if left_s <= 0:
                    break
                item = feed.take(min(_POLL_S, left_s), due)
                if item is END:
                    break
                if isinstance(item, Fault):
                    self._begin_outage(item)
                elif isinstance(item, Frame):
                    due = max(due + interval_s, time.monotonic() - _MOST_CATCHING_UP_S)
                    self.process(item)
        finally:
            self.finish()

    def finish(self) -> None:
        """End every open observation, since no more frames will come."""
        self._aggregator.close()
        if self._outage and self.writer:  # unannounced, since the camera is not back
            self.writer.put_outage(replace(self._outage, ended=time.time()))

    def process(self, frame: Frame) -> Step:
        """Take one frame all the way."""
        self._end_outage(frame.time)
        inference = self._infer(frame)
        if inference.result is None:
            verdict = Verdict(UNUSABLE, reason=inference.problem)
        else:
            verdict = self.judge(inference.result)
        seen = FrameResult(self.state.frames + 1, frame, self._position_of(frame), inference.result, verdict)
        status = self.judge.status_at(verdict.status, verdict.confidence)
        age_ms = 1000 * (time.monotonic() - frame.clock)
        self._last_time = frame.time
        self._last_position = seen.position
        self.state.note_frame(seen, status, inference.latency_ms, age_ms)
        ids = self._aggregator.update(seen, inference.motion)
        if self.writer:  # after its observation, since a restart passes over the photos that the log has
            self.writer.add_frame(seen, status, inference.latency_ms, age_ms)
        numbers = {row: int(each.rpartition("-")[2]) for row, each in ids.items()}
        step = Step(seen, status, numbers, self.state.counts())
        if self.recorder:
            self.recorder(step)
        return step

    def _infer(self, frame: Frame) -> _Inference:
        if frame.pixels is None:
            return _Inference(problem=frame.problem)
        grey = quality.thumbnail(frame.pixels)
        flaw = quality.flaw(grey) if self.settings.check_quality else None
        if flaw is not None:
            return _Inference(problem=flaw)
        start = time.perf_counter()
        result = self.model.predict_frame(frame.pixels)
        latency_ms = 1000 * (time.perf_counter() - start)
        motion = self._estimate_motion(grey) if frame.photo is None else Motion()
        return _Inference(result, latency_ms, motion)

    def _position_of(self, frame: Frame) -> Position | None:
        """A receiver or a track comes before the frame's own position."""
        located = self.locate(frame) if self.locate else None
        return frame.position if located is None else located

    def _publish(self, observation: Observation, news: Sighting | None) -> None:
        snapshot = None
        if self.snapshots and news:
            snapshot = self.snapshots.save(observation, *news)
        if self.writer:
            self.writer.put_observation(observation, snapshot)
        if news:
            self._announce(observation)

    def _begin_outage(self, fault: Fault) -> None:
        if self._outage is None:
            log.warning("The camera is out: %s.", fault.reason)
            if not fault.frozen:  # then the frames after it tell whether the view is the same
                self._aggregator.close()
            self._outage = Outage(self._new_id(), fault.reason, self._last_time, self._last_position)
            self._report(self._outage)
        self.state.fault = fault.reason

    def _end_outage(self, now: float) -> None:
        if self._outage is not None:
            outage = replace(self._outage, ended=now)
            self._outage = None
            log.info("The camera is back, after %.1f s.", now - outage.time)
            self.state.fault = None
            self._report(outage)

    def _report(self, outage: Outage) -> None:
        if self.writer:
            self.writer.put_outage(outage)
        self._announce(outage)

    def _announce(self, record: Observation | Outage) -> None:
        self.state.note(record)
        for listener in self.listeners:
            listener(record)

    def _new_id(self) -> str:
        return f"{self.session}-{next(self._record_numbers)}"
