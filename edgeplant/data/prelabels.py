"""Predictions as a dataset to correct in a labelling tool. It needs only the base install."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.outputs import unused_path
from edgeplant.runtime.photos import copy_plainly
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.segments import Segments, save_class_png

_TOLERANCE = 1.0  # pixels by which an outline is straightened, so that a person can move its corners


def save_labels(format: str, folder: Path, photo: Path, place: Path, size_wh: tuple[int, int], result: Result) -> None:
    """Copy a photo to its `place` in the folder, and write its labels."""
    if result.boxes is None and result.segments is not None and format != "masks":
        result = replace(result, boxes=_regions(result.segments, result.probabilities))
    FORMATS[format](folder, photo, place.with_suffix(""), size_wh, result)


def _regions(segments: Segments, confidences: np.ndarray) -> Boxes:
    """Each connected region of each class but the background. A leaf's takes in its lesions."""
    rule, ids = segments.rule, range(1, len(segments.classes))
    found = [(i, mask) for i in ids for mask in segments.regions((i, *rule.lesions) if rule.leaf == (i,) else (i,))]
    class_id = np.array([index for index, _ in found], int)
    return Boxes.of_masks([mask for _, mask in found], confidences[class_id], class_id)


def _masks(folder: Path, photo: Path, stem: Path, _: tuple[int, int], result: Result) -> None:
    assert result.segments is not None
    if not (names := folder / "classes.txt").exists():
        for part in ("images", "masks"):
            (folder / part).mkdir(parents=True)
        write_atomic(names, "".join(f"{name}\n" for name in result.segments.classes))
    mask = unused_path(folder / "masks" / "_".join(stem.parts), ".png")
    copy_plainly(photo, folder / "images" / mask.stem)
    save_class_png(result.segments.class_map.pixels(), len(result.segments.classes), mask)


def _yolo(folder: Path, photo: Path, stem: Path, size_wh: tuple[int, int], result: Result) -> None:
    boxes = result.boxes
    assert boxes is not None
    # Flat, since LabelImg looks for classes.txt beside the labels, and no label file may take that name.
    if not (names := folder / "labels" / "classes.txt").exists():
        for part in ("images", "labels"):
            (folder / part).mkdir(parents=True)
        write_atomic(names, "".join(f"{name}\n" for name in result.classes))
    labels = unused_path(folder / "labels" / "_".join(stem.parts), ".txt")
    copy_plainly(photo, folder / "images" / labels.stem)
    if boxes.masks is None:
        rows = [np.array([(xyxy[:2] + xyxy[2:]) / 2, xyxy[2:] - xyxy[:2]]) for xyxy in boxes.xyxy]
    else:  # YOLO has one polygon to an object
        rows = [mask.polygons(_TOLERANCE)[0] for mask in boxes.masks]
    numbers = (" ".join(f"{value:.7f}" for value in (row / size_wh).ravel()) for row in rows)
    write_atomic(labels, "".join(f"{index} {text}\n" for index, text in zip(boxes.class_id, numbers, strict=True)))


def _labelme(folder: Path, photo: Path, stem: Path, size_wh: tuple[int, int], result: Result) -> None:
    boxes = result.boxes
    assert boxes is not None
    (folder / stem).parent.mkdir(parents=True, exist_ok=True)
    labels = unused_path(folder / stem, ".json")
    copy = copy_plainly(photo, labels.with_suffix(""))
    shapes = []
    for index, class_id in enumerate(boxes.class_id):
        parts = boxes.masks[index].polygons(_TOLERANCE) if boxes.masks else [boxes.xyxy[index].reshape(2, 2).round(2)]
        common = {
            "label": result.classes[class_id],
            "shape_type": "polygon" if boxes.masks else "rectangle",
            "group_id": index if len(parts) > 1 else None,
            "description": f"model-labelled, confidence {boxes.confidence[index]:.2f}",
            "flags": {},
        }
        shapes += [{**common, "points": points.tolist()} for points in parts]
    image = {"imagePath": copy.name, "imageData": None, "imageWidth": size_wh[0], "imageHeight": size_wh[1]}
    document: dict[str, object] = {"version": "5.0.0", "flags": {}, "shapes": shapes, **image}
    write_atomic(labels, json.dumps(document, indent=2, ensure_ascii=False))


FORMATS: dict[str, Callable[[Path, Path, Path, tuple[int, int], Result], None]] = {
    "yolo": _yolo,
    "labelme": _labelme,
    "masks": _masks,
}
