"""A detector's answer set against the labels: what it got right, what it made up, and what it missed."""

from __future__ import annotations

from collections.abc import Iterable

import cv2
import numpy as np

from edgeplant.data.dataset import Sample
from edgeplant.metrics.matching import FALSE, outcome_of
from edgeplant.runtime.overlay import Tags, scaled_to
from edgeplant.runtime.results import Result

# Each kind of box, with its BGR colour. They differ in lightness too, for those who cannot tell red from green.
LEGEND = {
    "labelled and found": (255, 255, 255),
    "missed": (60, 230, 255),
    "right box": (255, 200, 90),
    "false box": (140, 90, 255),
}
_FOUND, _MISSED, _RIGHT, _FALSE = LEGEND.values()


def draw_against_labels(bgr: np.ndarray, answer: Result, sample: Sample, longest: int) -> np.ndarray:
    """A BGR picture of the photo, its longer side scaled to `longest`. Only the mistakes are named."""
    boxes = answer.boxes
    assert boxes is not None
    picture, scale = scaled_to(bgr, longest)
    outcome = outcome_of(answer, sample)

    def outline(xyxy: object, colour: tuple[int, ...], thickness: int) -> list[int]:
        corners = (np.asarray(xyxy) * scale).round().astype(int).tolist()
        cv2.rectangle(picture, corners[:2], corners[2:], colour, thickness)
        return corners

    for index in outcome.matches[outcome.matches >= 0]:
        outline(sample.shapes[index].xyxy, _FOUND, thickness=1)
    for xyxy in boxes.xyxy[outcome.matches >= 0]:
        outline(xyxy, _RIGHT, thickness=2)
    missed = [(shape.label, outline(shape.xyxy, _MISSED, 2)) for shape in (sample.shapes[i] for i in outcome.missed)]
    false = []
    for index in np.flatnonzero(outcome.matches == FALSE):
        text = f"{answer.classes[boxes.class_id[index]]} {boxes.confidence[index]:.0%}"
        false.append((text, outline(boxes.xyxy[index], _FALSE, 2)))
    tags = Tags(picture)
    for named, colour in ((false, _FALSE), (missed, _MISSED)):
        for text, corners in named:
            tags.write(text, corners, colour)
    return picture


def object_cells(answer: Result, sample: Sample) -> dict[str, int | str]:
    """One photo's counts and boxes for a table, by their headings. Corners are whole pixels of the upright photo."""
    boxes = answer.boxes
    assert boxes is not None
    outcome = outcome_of(answer, sample)
    found = (
        f"{answer.classes[class_id]} {confidence:.2f} {_corners(xyxy)}"
        for class_id, confidence, xyxy in zip(boxes.class_id, boxes.confidence, boxes.xyxy, strict=True)
    )
    return {
        "true_count": sum(not shape.crowd for shape in sample.shapes),
        "predicted_count": len(boxes),
        "right": int(np.count_nonzero(outcome.matches >= 0)),
        "false": int(np.count_nonzero(outcome.matches == FALSE)),
        "missed": len(outcome.missed),
        "true_boxes": "; ".join(f"{shape.label} {_corners(shape.xyxy)}" for shape in sample.shapes),
        "predicted_boxes": "; ".join(found),
    }


def _corners(xyxy: Iterable[float]) -> str:
    return "({:.0f} {:.0f} {:.0f} {:.0f})".format(*xyxy)
