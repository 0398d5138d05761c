"""`Result` is what a prediction returns, whatever the task."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.leaves import Leaf, leaves_of, pooled_severity
from edgeplant.runtime.masks import Mask
from edgeplant.runtime.products import LABELS, Product, Products
from edgeplant.runtime.segments import ClassMap, Segments, Severity

if TYPE_CHECKING:
    from PIL.Image import Image

    from edgeplant.runtime.inputs import Original, Photo, VideoFrame

UNUSABLE = "unusable"  # the label of a photo that shows nothing to judge
UNCLASSIFIABLE = "unclassifiable"  # the label of a leaf on which nothing voted
UNSURE = "unsure"  # the label where a model abstains


@dataclass(frozen=True, slots=True, eq=False)
class Boxes:
    """The objects in one photo, most confident first."""

    xyxy: np.ndarray  # (n, 4), in the upright photo's pixels
    confidence: np.ndarray  # (n,)
    class_id: np.ndarray  # (n,), indices into the result's classes
    masks: tuple[Mask, ...] | None = None  # from a model of instances

    def __post_init__(self) -> None:
        counts = {len(self.xyxy), len(self.confidence), len(self.class_id)}
        if self.masks is not None:
            counts.add(len(self.masks))
        if len(counts) > 1 or self.xyxy.shape[1:] != (4,):
            raise ValueError(f"expected (n, 4) boxes and n of all else, got {self.xyxy.shape} and lengths {counts}")

    def __repr__(self) -> str:
        return f"<Boxes: {len(self)}{'' if self.masks is None else ', with masks'}>"

    def __len__(self) -> int:
        return len(self.confidence)

    def take(self, which: np.ndarray) -> Boxes:
        """Some of the boxes, by their indices or by a bool for each."""
        masks = None
        if self.masks is not None:
            masks = tuple(self.masks[index] for index in np.arange(len(self))[which])
        return Boxes(self.xyxy[which], self.confidence[which], self.class_id[which], masks)

    @classmethod
    def of_masks(cls, masks: Sequence[Mask], confidence: np.ndarray, class_id: np.ndarray) -> Boxes:
        """The masks, each with the box that bounds it."""
        xyxy = np.array([(*mask.corner_xy, *np.add(mask.corner_xy, mask.size_wh)) for mask in masks], float)
        return cls(xyxy.reshape(-1, 4), confidence, class_id, tuple(masks))

    @classmethod
    def joined(cls, parts: Sequence[Boxes]) -> Boxes:
        """The boxes of all the parts, one part after the other."""
        masks = None
        if parts[0].masks is not None:
            masks = tuple(mask for part in parts for mask in part.masks or ())
        return cls(
            xyxy=np.concatenate([part.xyxy for part in parts]),
            confidence=np.concatenate([part.confidence for part in parts]),
            class_id=np.concatenate([part.class_id for part in parts]),
            masks=masks,
        )


@dataclass(frozen=True, slots=True, eq=False)
class Result:
    """A model's answer for one photo. `produces` says which kinds of answer it holds."""

    classes: tuple[str, ...]
    probabilities: np.ndarray  # (classes,); of a class's surest box or pixel; from a vote, its share of the confidence
    labels: tuple[str, ...]  # exactly one, or all that are found, likeliest or largest first; none from an empty vote
    image: str | None = None  # the photo's path, where one was given
    boxes: Boxes | None = None  # from a detector; from a vote, the lesions as the classifier labelled them
    segments: Segments | None = None  # from a segmenter, also one that finds the lesions for a vote
    votes: dict[str, int] | None = None  # disease -> its lesions, or their pixels; the winner first
    unsure: bool | None = None  # from a classifier that may abstain; its `labels` still hold its best guess
    multi_label: bool = False  # from a classifier that may give a photo several labels, or none
    severity_rule: Severity | None = None  # from a model of instances that outlines both leaves and lesions
    original: Original | None = field(default=None, kw_only=True)  # its photo, where `Bundle.predict` was given one

    def __repr__(self) -> str:
        from edgeplant.runtime.overlay import caption  # which imports this module

        return f"<Result{f' {self.image}' if self.image else ''}: {caption(self)}>"

    @classmethod
    def of_boxes(
        cls, boxes: Boxes, classes: tuple[str, ...], image: str | None = None, severity_rule: Severity | None = None
    ) -> Result:
        """A detector's result, whose labels are the classes that have a box."""
        probabilities, labels = _classes_found(boxes, classes)
        return cls(classes, probabilities, labels, image, boxes, severity_rule=severity_rule)

    @classmethod
    def of_segments(cls, segments: Segments, probabilities: np.ndarray, image: str | None = None) -> Result:
        """A segmenter's result, whose labels are the lesion classes that have a pixel."""
        areas = segments.areas
        lesions = sorted((index for index in segments.rule.lesions if areas[index]), key=lambda index: -areas[index])
        labels = tuple(segments.classes[index] for index in lesions)
        return cls(segments.classes, probabilities, labels, image, segments=segments)

    @property
    def produces(self) -> Products:
        """The kinds of answer that this result holds."""
        products = set()
        if self.boxes is not None:
            products.add(Product.BOXES)
            if self.boxes.masks is not None:
                products.add(Product.INSTANCE_MASKS)
        if self.segments is not None:
            products.add(Product.CLASS_MAP)
        if self.votes is not None:
            products.add(Product.VOTES)
        if not products:
            products.add(Product.SEVERAL_LABELS if self.multi_label else Product.ONE_LABEL)
        return frozenset(products)

    @property
    def flaw(self) -> str | None:
        """What the field loop's check says of the photo: `dark`, `glare`, `blurred`, or None."""
        return None if self.original is None else self.original.flaw

    @property
    def unusable(self) -> bool:
        """Whether the photo is black or blank, or a frame was set aside. It then has no labels or boxes."""
        return self.original is not None and self.original.unusable

    @property
    def frame(self) -> VideoFrame | None:
        """Its place in a video, and its boxes' track numbers."""
        return None if self.original is None else self.original.frame

    @property
    def label(self) -> str | None:
        """The first label. None where no class or lesion is found; or else `unusable`, `unsure` or `unclassifiable`."""
        if self.unusable:
            return UNUSABLE
        if self.unsure:
            return UNSURE
        if self.labels:
            return self.labels[0]
        return None if self.votes is None else UNCLASSIFIABLE

    @property
    def severity(self) -> float | None:
        """The share of the leaf, or of all the `leaves`, that is lesion. None where no leaf is outlined."""
        if self.unusable:
            return None
        return pooled_severity(self.leaves) if self.segments is None else self.segments.severity

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        """Each leaf with its own severity, from a model of instances that outlines both leaves and lesions."""
        if self.severity_rule is None or self.boxes is None or self.boxes.masks is None:
            return ()
        return leaves_of(self.boxes.masks, self.boxes.class_id, self.severity_rule)

    @property
    def confidence(self) -> float | None:
        """The probability of the first label, if there is one. It is 0 for an unusable photo."""
        if self.unusable:
            return 0.0
        if not self.labels:
            return None
        return float(self.probabilities[self.classes.index(self.labels[0])])

    def above(self, confidence: float | None) -> Result:
        """The result without the boxes that are less confident than this."""
        if self.boxes is None or confidence is None:
            return self
        boxes = self.boxes.take(self.boxes.confidence >= confidence)
        if self.votes is not None:  # the labels are the vote's, which was taken over all the lesions
            return replace(self, boxes=boxes)
        probabilities, labels = _classes_found(boxes, self.classes)
        return replace(self, probabilities=probabilities, labels=labels, boxes=boxes)

    def emptied(self) -> Result:
        """The same kind of result with nothing found. Its `probabilities` stay the model's own."""
        result = replace(self, labels=())
        if self.boxes is not None:
            result = replace(result, boxes=self.boxes.take(np.empty(0, int)))
        if self.segments is not None:
            background = ClassMap.of(np.zeros(self.segments.class_map.size_wh[::-1], np.uint8))
            result = replace(result, segments=replace(self.segments, class_map=background))
        if self.votes is not None:
            result = replace(result, votes={})
        return result

    def plot(self, photo: Photo | None = None, rgb: bool = False) -> Image:
        """A PIL image of the photo with the result drawn on it. Give the `photo` of a result that kept none."""
        from PIL.Image import fromarray

        from edgeplant.runtime.inputs import pixels_of, source_of
        from edgeplant.runtime.overlay import overlay

        if photo is not None:
            source = source_of(photo, rgb)
        elif self.original is not None and self.original.source is not None:
            source = self.original.source
        else:
            raise EdgeplantError("This result has not kept its photo. Give it: result.plot(photo).")
        return fromarray(overlay(pixels_of(source), self)[..., ::-1])

    def to_dict(self) -> dict[str, Any]:
        """The result as `predict --json` prints it."""
        document: dict[str, Any] = {
            "image": self.image,
            "label": self.label,
            "confidence": self.confidence,
            "labels": list(self.labels),
        }
        if self.frame is not None:
            document.update(frame=self.frame.number, seconds=self.frame.seconds)
        if self.flaw is not None:
            document["flaw"] = self.flaw
        if self.unsure is not None:
            document["unsure"] = self.unsure
        if self.produces <= LABELS and (self.frame is None or not self.unusable):  # no model saw such a frame
            document["probabilities"] = dict(zip(self.classes, self.probabilities.tolist(), strict=True))
        if self.votes is not None:
            document["votes"] = self.votes
        if self.segments is not None:
            document.update(self.segments.to_dict())
            if self.unusable:  # where a severity over the frame would be 0
                document.update(severity=None, grade=None)
        if self.boxes is not None:
            document["boxes"] = _box_documents(self.boxes, self.classes)
        if self.frame is not None:
            for row, number in self.frame.tracks.items():
                document["boxes"][row]["track"] = number
        if self.severity_rule is not None:
            leaves = self.leaves
            severity = pooled_severity(leaves)
            grade = None if severity is None else self.severity_rule.grade(severity)
            document.update(severity=severity, severity_over=self.severity_rule.over, grade=grade)
            for leaf in leaves:
                document["boxes"][leaf.box].update(severity=leaf.severity, grade=leaf.grade, lesions=list(leaf.lesions))
        return document


def _classes_found(boxes: Boxes, classes: tuple[str, ...]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each class's highest confidence, and the names of the classes that have a box, surest first."""
    probabilities = np.zeros(len(classes), np.float32)
    np.maximum.at(probabilities, boxes.class_id, boxes.confidence)
    labels = tuple(classes[index] for index in dict.fromkeys(boxes.class_id.tolist()))
    return probabilities, labels


def _box_documents(boxes: Boxes, classes: tuple[str, ...]) -> list[dict[str, Any]]:
    rows = zip(boxes.class_id.tolist(), boxes.confidence.tolist(), boxes.xyxy.tolist(), strict=True)
    documents = [
        {"label": classes[index], "confidence": confidence, "xyxy": [round(value, 2) for value in xyxy]}
        for index, confidence, xyxy in rows
    ]
    if boxes.masks is not None:
        for document, mask in zip(documents, boxes.masks, strict=True):
            document["area"] = mask.area
            document["polygons"] = [polygon.tolist() for polygon in mask.polygons()]
    return documents
