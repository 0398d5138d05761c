"""Sightings of one thing, added up until they make an observation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from edgeplant.field.history import Thing
from edgeplant.field.judging import Answer, FrameResult, Judge, Verdict
from edgeplant.field.records import UNSURE, Observation

_SETTLING_S = 1.0  # for which a thing is watched before it is announced as unsure, or its announcement is revised
_REFRESH_S = 0.25  # between updates of an observation in the log
# With no margin, a confidence that hovers at the limit would be announced anew at every crossing.
_CONFIDENCE_MARGIN = 0.05
_ONE_SIGHTING_FROM_S = 0.3  # between frames
_TWO_SIGHTINGS_FROM_S = 0.15
_ANY_UNSURE = Answer(UNSURE, frozenset(), None)  # a change of the best guess is no news while it stays unsure

Sighting = tuple[FrameResult, Verdict]  # a frame, and the verdict on the whole of it or on one of its boxes
# (the observation as it stands, the sighting to announce it with, or None to bring only the log up to date)
# -> the observation as it was published
Publish = Callable[[Observation, Sighting | None], Observation]


def sightings_needed(interval_s: float) -> int:
    """Return how many sightings make an observation: three, or fewer where a leaf may pass between two frames."""
    if interval_s >= _ONE_SIGHTING_FROM_S:
        return 1
    if interval_s >= _TWO_SIGHTINGS_FROM_S:
        return 2
    return 3


@dataclass(frozen=True)
class SessionContext:
    """What all the evidence of one session shares."""

    judge: Judge
    new_id: Callable[[], str]
    publish: Publish


@dataclass(slots=True)
class _Tally:
    """The sightings that gave one answer."""

    verdict: Verdict  # of the latest
    seen: FrameResult  # the latest
    weight: float = 0.0  # the sum of their confidences
    severity_sum: float = 0.0
    severity_count: int = 0

    @property
    def severity(self) -> float | None:
        return self.severity_sum / self.severity_count if self.severity_count else None

    def add(self, seen: FrameResult, verdict: Verdict) -> None:
        self.verdict = verdict
        self.seen = seen
        self.weight += 1.0 if verdict.confidence is None else verdict.confidence
        if verdict.severity is not None:
            self.severity_sum += verdict.severity
            self.severity_count += 1


@dataclass(eq=False)
class Evidence:
    """The sightings of one thing.

    Its answer is the one with the largest sum of confidences. That sum, over the count of all sightings, is its
    confidence.
    """

    context: SessionContext
    frames: int = 0
    first_seen: float = 0.0
    last_seen: float = 0.0
    observation: Observation | None = None  # once there are enough sightings
    _tallies: dict[Answer, _Tally] = field(default_factory=dict)
    _announced: Answer | None = None
    _published_at: float = 0.0

    @classmethod
    def resumed(cls, context: SessionContext, thing: Thing, seen: FrameResult) -> Evidence:
        """The evidence for an earlier run's observation, which `seen` is the first of this run's frames to show."""
        earlier = thing.observation
        status = earlier.status
        if status == UNSURE and earlier.confidence is not None:
            status = context.judge.status_of(earlier.labels)
        verdict = Verdict(status, earlier.labels, earlier.confidence, earlier.severity, earlier.boxes)
        tally = _Tally(
            verdict, seen, weight=earlier.frames * (1.0 if earlier.confidence is None else earlier.confidence)
        )
        if earlier.severity is not None:
            tally.severity_sum = earlier.frames * earlier.severity
            tally.severity_count = earlier.frames
        evidence = cls(context, earlier.frames, earlier.first_seen, earlier.last_seen, earlier, {verdict.answer: tally})
        if thing.announced:
            evidence._announced = _ANY_UNSURE if earlier.status == UNSURE else verdict.answer
        return evidence

    def as_thing(self, place: tuple[float, ...]) -> Thing:
        assert self.observation is not None
        return Thing(self.observation, self._announced is not None, place)

    @property
    def answer(self) -> Answer:
        return max(self._tallies, key=lambda answer: self._tallies[answer].weight)

    def add(self, seen: FrameResult, verdict: Verdict) -> None:
        if self.frames == 0:
            self.first_seen = seen.frame.time
        self.frames += 1
        self.last_seen = seen.frame.time
        self._tallies.setdefault(verdict.answer, _Tally(verdict, seen)).add(seen, verdict)

    def review(self, needed: int, final: bool = False) -> None:
        """Publish the observation, if there are `needed` sightings. `final` says that no more will come."""
        if self.observation is None and self.frames < needed:
            return
        recently_published = abs(self.last_seen - self._published_at) < _REFRESH_S
        if self._announced is not None and recently_published and not final:
            return
        tally = self._tallies[self.answer]
        confidence = None if tally.verdict.confidence is None else tally.weight / self.frames
        status = self.context.judge.status_at(tally.verdict.status, confidence)
        answer = _ANY_UNSURE if status == UNSURE else tally.verdict.answer
        is_news = self._is_news(answer, confidence, final)
        if is_news or self.observation is None:
            self.observation = self._observation_of(tally.seen, tally.verdict, status)
        elif self._announced is not None and answer != self._announced:
            confidence = self.observation.confidence  # the log says what was announced
        self.observation = replace(
            self.observation,
            confidence=confidence,
            severity=tally.severity,
            frames=self.frames,
            last_seen=self.last_seen,
        )
        self._published_at = self.last_seen
        if is_news:
            self._announced = answer
            self.observation = self.context.publish(self.observation, (tally.seen, tally.verdict))
        else:
            self.observation = self.context.publish(self.observation, None)

    def _is_news(self, answer: Answer, confidence: float | None, final: bool) -> bool:
        """A first answer is announced as soon as it is sure. An unsure one, or a revision, must first settle."""
        if answer == self._announced:
            return False
        if final:
            return True
        settled = self.last_seen - self.first_seen >= _SETTLING_S
        if self._announced is None:
            return settled or answer.status != UNSURE
        clear = confidence is None or abs(confidence - self.context.judge.min_confidence) > _CONFIDENCE_MARGIN
        return settled and clear

    def _observation_of(self, seen: FrameResult, verdict: Verdict, status: str) -> Observation:
        pixels = seen.frame.pixels
        was = None
        if self.observation is not None and self._announced is not None:
            was = self.observation.status
        return Observation(
            id=self.context.new_id() if self.observation is None else self.observation.id,
            status=status,
            labels=verdict.labels,
            confidence=None,
            time=seen.frame.time,
            position=seen.position,
            frame=seen.number,
            size_wh=None if pixels is None else (pixels.shape[1], pixels.shape[0]),
            boxes=verdict.boxes,
            severity=None,
            frames=self.frames,
            first_seen=self.first_seen,
            last_seen=self.last_seen,
            reason=verdict.reason,
            photo=seen.frame.photo,
            was=was,
            header=seen.frame.header,
        )
