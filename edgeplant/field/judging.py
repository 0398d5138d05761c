"""From one frame's result to a status: which classes are disease, and how sure is sure."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edgeplant.field.frames import Frame, Position
from edgeplant.field.records import FINDING, HEALTHY, NOTHING, UNSURE, UNUSABLE, Box
from edgeplant.field.settings import Settings
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.products import LABELS, Product, Products
from edgeplant.runtime.results import Result
from edgeplant.runtime.vote import is_healthy, is_lesion

_MIN_CONFIDENCE = 0.5
_ONE_LABEL_MIN_CONFIDENCE = 0.6  # of two classes the likelier always has half
_BOX_DIGITS = 3  # of a box's confidence


class Answer(NamedTuple):
    """What a verdict says, without how sure it is. Verdicts that agree have equal answers."""

    status: str
    labels: frozenset[str]
    reason: str | None


@dataclass(frozen=True, slots=True)
class Verdict:
    """The diagnosis of one frame or one box, however low its confidence."""

    status: str
    labels: tuple[str, ...] = ()
    confidence: float | None = None
    severity: float | None = None
    boxes: tuple[Box, ...] = ()
    reason: str | None = None

    @property
    def answer(self) -> Answer:
        return Answer(self.status, frozenset(self.labels), self.reason)


@dataclass(frozen=True, slots=True, eq=False)
class FrameResult:
    """One frame, with all that was made of it."""

    number: int  # in the session, from 1
    frame: Frame
    position: Position | None
    result: Result | None  # None if the frame is unusable
    verdict: Verdict


class Judge:
    """Turns a model's result into a verdict. `healthy` names the healthy classes whose names do not say so."""

    def __init__(self, classes: Sequence[str], healthy: Collection[str], min_confidence: float) -> None:
        self.min_confidence = min_confidence
        self.healthy = {name for name in classes if is_healthy(name)}
        spellings = {name.casefold(): name for name in classes}
        for name in healthy:
            spelling = spellings.get(name.strip().casefold())
            if spelling is None:
                raise EdgeplantError(f"--healthy: the model has no class {name!r}. {suggest(name, classes)}")
            self.healthy.add(spelling)
        self.diseases = {name for name in classes if is_lesion(name)} - self.healthy

    def status_of(self, labels: Collection[str]) -> str:
        """Return the status that these labels mean. One that only says `leaf` is neither diseased nor healthy."""
        if self.diseases.intersection(labels):
            return FINDING
        if self.healthy.intersection(labels):
            return HEALTHY
        return NOTHING

    def status_at(self, status: str, confidence: float | None) -> str:
        """Return the status, or UNSURE if the confidence is too low for it."""
        if status != UNUSABLE and confidence is not None and confidence < self.min_confidence - 1e-9:
            return UNSURE
        return status

    def __call__(self, result: Result) -> Verdict:
        produces = result.produces
        boxes = boxes_of(result)
        confidences = dict(zip(result.classes, result.probabilities.tolist(), strict=True))
        # A classifier abstains in spite of a high confidence where the frame shows no leaf.
        abstains = result.unsure and confidences[result.labels[0]] >= self.min_confidence
        if abstains or (Product.VOTES in produces and not result.labels):
            return Verdict(UNSURE, (str(result.label),), severity=result.severity, boxes=boxes)
        if Product.CLASS_MAP in produces and Product.VOTES not in produces:
            assert result.segments is not None
            if result.severity is None:
                return Verdict(NOTHING)
            if result.segments.grade == 0 or not result.labels:  # a few stray pixels are grade 0
                status = HEALTHY if result.segments.rule.leaf else NOTHING
                return Verdict(status, severity=result.severity)
        if produces <= LABELS and not result.labels:  # several labels were possible, and none was found
            return Verdict(NOTHING, confidence=1 - max(confidences.values()))
        labels = self._deciding_labels(result.labels, confidences)
        confidence = max((confidences[name] for name in labels), default=None)
        return Verdict(self.status_of(labels), labels, confidence, result.severity, boxes)

    def _deciding_labels(self, labels: Sequence[str], confidences: dict[str, float]) -> tuple[str, ...]:
        """Any disease outranks a healthy neighbour, and a sure label an unsure one."""
        candidates = [name for name in labels if name in self.diseases]
        if not candidates:
            candidates = [name for name in labels if name in self.healthy]
        sure = [name for name in candidates if confidences[name] >= self.min_confidence]
        if sure:
            return tuple(sure)
        return tuple(candidates[:1])


def judge_for(classes: tuple[str, ...], produces: Products, post: Postprocess, settings: Settings) -> Judge:
    """Return the judge of a bundle's results. Its least confidence is the user's, the bundle's own, or a default."""
    own = min(post.thresholds, default=post.confidence)
    if settings.min_confidence is not None:
        min_confidence = settings.min_confidence
    elif post.unsure_below is not None:
        min_confidence = post.unsure_below
    elif own is not None and Product.VOTES not in produces:  # a vote's is its finder's, and not of the diagnosis
        min_confidence = math.floor(own * 10**_BOX_DIGITS + 1e-6) / 10**_BOX_DIGITS
    elif Product.ONE_LABEL in post.produces:
        min_confidence = _ONE_LABEL_MIN_CONFIDENCE
    else:
        min_confidence = _MIN_CONFIDENCE
    return Judge(classes, settings.healthy, min_confidence)


def boxes_of(result: Result) -> tuple[Box, ...]:
    """Return a result's boxes as the log stores them."""
    if result.boxes is None:
        return ()
    labels = [result.classes[index] for index in result.boxes.class_id.tolist()]
    confidences = result.boxes.confidence.tolist()
    corners = result.boxes.xyxy.astype(float).round(1).tolist()
    return tuple(
        {"label": label, "confidence": round(confidence, _BOX_DIGITS), "xyxy": xyxy}
        for label, confidence, xyxy in zip(labels, confidences, corners, strict=True)
    )
