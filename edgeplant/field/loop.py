"""The loop itself: a frame is taken, checked, diagnosed, aggregated and handed on. It waits for nothing but frames."""

from __future__ import annotations

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from edgeplant.field.clock import SOURCE, ClockStep
from edgeplant.field.evidence import SessionContext, Sighting
from edgeplant.field.frames import Fault, Frame, Position
from edgeplant.field.history import View
from edgeplant.field.judging import FrameResult, Judge, Verdict
from edgeplant.field.motion import Motion, MotionEstimator
from edgeplant.field.outlets import Outlet
from edgeplant.field.positions import Locator
from edgeplant.field.recording import Step
from edgeplant.field.records import UNUSABLE, Observation, Outage, number_of
from edgeplant.field.rows import frame_row, observation_row, outage_row
from edgeplant.field.settings import Settings
from edgeplant.field.snapshots import Snapshots
from edgeplant.field.sources.feed import END, Feed
from edgeplant.field.state import FINISHED, STOPPED, State
from edgeplant.field.temporal import TemporalAggregator
from edgeplant.field.writer import LogWriter
from edgeplant.runtime import quality
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.products import Product
from edgeplant.runtime.results import Result

log = logging.getLogger("edgeplant")
Listener = Callable[[Observation | Outage], object]
_POLL_S = 0.1
_MOST_CATCHING_UP_S = 0.01  # by which a late frame may bring the next one forward, under max_fps
_LEAST_JUMP_S = 60.0  # forward in a live source's own times, beyond the time that has really passed


@dataclass(frozen=True, slots=True)
class _Inference:
    """The model's result for one frame, or the problem that kept the frame from the model."""

    result: Result | None = None
    latency_ms: float | None = None
    motion: Motion = field(default_factory=Motion)
    problem: str | None = None


@dataclass
class Loop:
    """One session of the camera loop. All that comes after `state` is optional."""

    model: Bundle
    judge: Judge
    settings: Settings
    session: int
    state: State
    live: bool = False  # as the source is
    recorded: bool = True
    locate: Locator | None = None
    writer: LogWriter | None = None
    snapshots: Snapshots | None = None
    frame_listeners: list[Callable[[Step], object]] = field(default_factory=list)
    listeners: list[Listener] = field(default_factory=list)  # which hear of a record at once
    outlets: list[Outlet] = field(default_factory=list)  # which hear of it once the log has it

    def __post_init__(self) -> None:
        produces = self.model.manifest.produces
        self.follows_boxes = Product.BOXES in produces and Product.VOTES not in produces
        severity = self.model.model.postprocess.severity
        self.severity_over = None if severity is None else severity.over
        context = SessionContext(self.judge, self._new_id, self._publish)
        self._aggregator = TemporalAggregator(context, self.follows_boxes)
        self._estimate_motion = MotionEstimator()
        self._record_numbers = itertools.count(1)
        self._clock = self.state.clock
        self._clock.dates_frames = self.live  # until the first frame tells
        self._outage: Outage | None = None
        self._outage_until: float | None = None  # where a file says so
        self._began = time.monotonic()
        self._last: Frame | None = None
        self._last_position: Position | None = None

    def resume(self, view: View) -> None:
        """Go on with what an earlier run had in view, if the first frame still shows that."""
        self._estimate_motion.before = view.picture
        self._aggregator.resume(view.things, is_same_view=self.recorded)
        self.state.take_over([thing.observation for thing in view.things])

    def run(self, feed: Feed, stop: threading.Event) -> None:
        """Process frames until the source ends, the duration is over, or `stop` is set."""
        due = self._began = time.monotonic()
        deadline = math.inf if self.settings.duration is None else due + self.settings.duration
        interval_s = 0.0 if self.settings.max_fps is None else 1 / self.settings.max_fps
        try:
            while not stop.is_set() and self._log_keeps_up(stop):
                left_s = deadline - time.monotonic()
                if left_s <= 0:
                    self.state.outcome = FINISHED
                    return
                item = feed.take(min(_POLL_S, left_s), due)
                self._clock.watch_system()
                if item is END:
                    self.state.outcome = FINISHED
                    if self.writer:
                        self.writer.amend_settings(finished=True)
                    return
                if isinstance(item, Fault):
                    self.note_fault(item)
                elif isinstance(item, Frame):
                    due = max(due + interval_s, time.monotonic() - _MOST_CATCHING_UP_S)
                    self.process(item)
            self.state.outcome = STOPPED
        finally:
            self.finish()

    def finish(self) -> None:
        """Settle every open observation, since no more frames will come."""
        self._aggregator.interrupt()
        if self._outage and self._outage_until is not None:
            self._end_outage(self._outage_until)
        elif self._outage and self.writer:  # unannounced, since the camera is not back
            outage = replace(self._outage, ended=self._outage.time + self._seconds_without_frames())
            self.writer.stage("outages", outage.id, outage_row(self.session, outage))
        self._commit()

    def process(self, frame: Frame) -> Step:
        """Take one frame all the way."""
        frame = self._steadied(frame)
        self._end_outage(frame.time)
        inference = self._infer(frame)
        if inference.result is None:
            verdict = Verdict(UNUSABLE, reason=inference.problem)
        else:
            verdict = self.judge(inference.result)
        seen = FrameResult(self.state.frames + 1, frame, self._position_of(frame), inference.result, verdict)
        status = self.judge.status_at(verdict.status, verdict.confidence)
        age_ms = 1000 * (time.monotonic() - frame.clock)
        self._last = replace(frame, pixels=None)
        self._last_position = seen.position
        self.state.note_frame(seen, status, inference.latency_ms, age_ms)
        ids = self._aggregator.update(seen, inference.motion)
        if self.writer:
            self.writer.stage(
                "frames", seen.number, frame_row(self.session, seen, status, inference.latency_ms, age_ms)
            )
        self._commit()
        step = Step(seen, status, {row: number_of(each) for row, each in ids.items()}, self.state.counts())
        for listener in self.frame_listeners:
            listener(step)
        return step

    def note_fault(self, fault: Fault) -> None:
        """Begin an outage, unless there is one already."""
        if self._outage is None:
            if fault.span is not None:
                log.warning("%s has a gap of %.1f s: %s.", self.state.source, fault.seconds, fault.reason)
                since, self._outage_until = fault.span
            else:
                log.warning("The camera is out: %s.", fault.reason)
                since = self._clock.now() - self._seconds_without_frames() if self._last is None else self._last.time
            if not fault.frozen:
                self._aggregator.interrupt()
            self._outage = Outage(self._new_id(), fault.reason, since, self._last_position)
            self._report(self._outage)
            self._commit()
        self.state.fault = fault.reason

    def _log_keeps_up(self, stop: threading.Event) -> bool:
        """A file waits for the log. On a disk that stays full it is left unfinished, for a later run to go on with."""
        while self.writer and not self.live and self.writer.is_crowded:
            if self.writer.is_failing or stop.wait(_POLL_S):
                return False
        return True

    def _steadied(self, frame: Frame) -> Frame:
        """Give a frame that this machine has timed its steady time. A source's own times stay, even if they jump."""
        if self.recorded or frame.photo is not None:
            return frame
        if self._last is None:
            self._clock.dates_frames = self._clock.is_ours(frame)
        if self._clock.dates_frames:
            return replace(frame, time=self._clock.steady(frame))
        if self._last is not None:
            passed_s = frame.clock - self._last.clock
            jump_s = frame.time - self._last.time - passed_s
            if frame.time < self._last.time - 1 or (self.live and jump_s > _LEAST_JUMP_S):
                self._clock.note_step(ClockStep(self._clock.now(), jump_s, SOURCE))
        return frame

    def _seconds_without_frames(self) -> float:
        return time.monotonic() - (self._began if self._last is None else self._last.clock)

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
        if self.locate is None:
            return frame.position
        correction = self._clock.frame_correction
        located = self.locate(replace(frame, time=frame.time + correction) if correction else frame)
        return frame.position if located is None else located

    def _publish(self, observation: Observation, news: Sighting | None) -> Observation:
        if observation.session is None:
            observation = replace(observation, session=self.session)
        if observation.severity is not None:
            observation = replace(observation, severity_over=self.severity_over)
        if self.snapshots and news:
            observation = replace(observation, snapshot=self.snapshots.save(observation, *news))
        if self.writer:
            self.writer.stage("observations", observation.id, observation_row(observation))
        if news:
            self._announce(observation)
        return observation

    def _end_outage(self, now: float) -> None:
        if self._outage is None:
            return
        outage = replace(self._outage, ended=now)
        if self._outage_until is None:
            away_s = self._seconds_without_frames()
            log.info("The camera is back, after %.1f s.", away_s)
            if not self._clock.dates_frames and (self._last is None or now < outage.time):
                outage = replace(outage, time=now - away_s)  # it began by another clock than it ends by
        self._outage = None
        self._outage_until = None
        self.state.fault = None
        self._report(outage)

    def _report(self, outage: Outage) -> None:
        if self.writer:
            self.writer.stage("outages", outage.id, outage_row(self.session, outage))
        self._announce(outage)

    def _announce(self, record: Observation | Outage) -> None:
        record = record.shifted(self._clock.frame_correction)
        self.state.note(record)
        if self.writer:
            self.writer.announce(record)
        else:
            for outlet in self.outlets:
                outlet(record, True)
        for listener in self.listeners:
            listener(record)

    def _commit(self) -> None:
        if self.writer:
            picture = self._estimate_motion.before
            self.writer.commit(None if picture is None else View(picture, self._aggregator.things()))

    def _new_id(self) -> str:
        return f"{self.session}-{next(self._record_numbers)}"
