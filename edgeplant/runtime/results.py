"""What a prediction returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeplant.runtime.masks import Mask


@dataclass(frozen=True, slots=True, eq=False)
class Boxes:
    """The objects in one photo, most confident first."""

    xyxy: np.ndarray  # (n, 4), in the upright photo's pixels
    confidence: np.ndarray  # (n,)
    class_id: np.ndarray  # (n,), indices into the result's classes
    masks: tuple[Mask, ...] | None = None  # from a model of instances

    def __post_init__(self) -> None:
        counts = {len(self.xyxy), len(self.confidence), len(self.class_id)}
        if len(counts | ({len(self.masks)} if self.masks is not None else set())) > 1 or self.xyxy.shape[1:] != (4,):
            raise ValueError(f"expected (n, 4) boxes and n of all else, got {self.xyxy.shape} and lengths {counts}")

    def __len__(self) -> int:
        return len(self.confidence)

    def take(self, which: np.ndarray) -> Boxes:
        """Some of the boxes, by their indices or by a bool for each."""
        masks = self.masks and tuple(self.masks[index] for index in np.arange(len(self))[which])
        return Boxes(self.xyxy[which], self.confidence[which], self.class_id[which], masks)

    @classmethod
    def joined(cls, parts: Sequence[Boxes]) -> Boxes:
        arrays = (np.concatenate([getattr(part, key) for part in parts]) for key in ("xyxy", "confidence", "class_id"))
        xyxy, confidence, class_id = arrays
        masks = None if parts[0].masks is None else tuple(mask for part in parts for mask in part.masks or ())
        return cls(xyxy, confidence, class_id, masks)


@dataclass(frozen=True, slots=True, eq=False)
class Result:
    classes: tuple[str, ...]
    probabilities: np.ndarray  # (classes,); with boxes, the confidence of each class's best, or 0
    labels: tuple[str, ...]  # likeliest first: exactly one, or all that a multi-label model or a detector finds
    image: str | None = None  # the photo's path, where one was given
    boxes: Boxes | None = None  # None from a classifier

    @classmethod
    def of_boxes(cls, boxes: Boxes, classes: tuple[str, ...], image: str | None = None) -> Result:
        probabilities = np.zeros(len(classes), np.float32)
        np.maximum.at(probabilities, boxes.class_id, boxes.confidence)
        labels = tuple(classes[index] for index in dict.fromkeys(boxes.class_id.tolist()))
        return cls(classes, probabilities, labels, image, boxes)

    @property
    def label(self) -> str | None:
        """The likeliest label. None where a multi-label model or a detector finds no class."""
        return self.labels[0] if self.labels else None

    @property
    def confidence(self) -> float | None:
        return float(self.probabilities[self.classes.index(self.labels[0])]) if self.labels else None

    def above(self, confidence: float | None) -> Result:
        """The result without the boxes that are less confident than this."""
        if self.boxes is None or confidence is None:
            return self
        return self.of_boxes(self.boxes.take(self.boxes.confidence >= confidence), self.classes, self.image)

    def to_dict(self) -> dict[str, Any]:
        document = {"image": self.image, "label": self.label, "confidence": self.confidence, "labels": [*self.labels]}
        if self.boxes is None:
            return {**document, "probabilities": dict(zip(self.classes, self.probabilities.tolist(), strict=True))}
        rows = zip(self.boxes.class_id.tolist(), self.boxes.confidence.tolist(), self.boxes.xyxy.tolist(), strict=True)
        boxes = [
            {"label": self.classes[index], "confidence": confidence, "xyxy": [round(value, 2) for value in xyxy]}
            for index, confidence, xyxy in rows
        ]
        for box, mask in zip(boxes, self.boxes.masks or (), strict=False):
            box.update(area=mask.area, polygons=[polygon.tolist() for polygon in mask.polygons()])
        return {**document, "boxes": boxes}
