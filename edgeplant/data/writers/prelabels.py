"""Write predictions as a dataset to correct in a labelling tool. This module needs only the base install."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.outputs import unused_path
from edgeplant.runtime.photos import copy_plainly
from edgeplant.runtime.products import LABELS, Product, Products
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.segments import Segments, save_class_png

_TOLERANCE = 1.0  # pixels by which an outline is straightened, so that a person can move its corners


@dataclass(frozen=True)
class LabelFormat:
    """A row of FORMATS."""

    write: Callable[[Path, Path, Path, tuple[int, int], Result], None]  # folder, photo, stem, size_wh, result
    needs: Product  # BOXES or CLASS_MAP; a class map's regions can serve as boxes


def check_format(format: str, produces: Products, bundle: str | Path) -> None:
    """Refuse a format that is unknown, or that cannot be written from what a bundle's model `produces`."""
    if format not in FORMATS:
        raise EdgeplantError(f"Labels cannot be saved as {format}. {suggest('', FORMATS)}")
    if produces <= LABELS:
        raise EdgeplantError(f"--save-labels writes boxes and outlines, and {bundle} finds none. Use --json.")
    if FORMATS[format].needs is Product.CLASS_MAP and Product.CLASS_MAP not in produces:
        others = " or ".join(name for name, row in FORMATS.items() if row.needs is not Product.CLASS_MAP)
        raise EdgeplantError(f"--save-labels {format} needs a segmenter, and {bundle} has none. Use {others}.")


def save_labels(format: str, folder: Path, photo: Path, place: Path, size_wh: tuple[int, int], result: Result) -> None:
    """Copy a photo to its `place` in the folder, and write its labels in a format that `check_format` took."""
    row = FORMATS[format]
    if row.needs is Product.BOXES and Product.BOXES not in result.produces:
        assert result.segments is not None
        result = replace(result, boxes=_regions(result.segments, result.probabilities))
    row.write(folder, photo, place.with_suffix(""), size_wh, result)


def _regions(segments: Segments, confidences: np.ndarray) -> Boxes:
    """Return each connected region of each class but the background. A leaf's takes in its lesions."""
    masks = []
    class_ids = []
    for index in range(1, len(segments.classes)):
        is_the_leaf = segments.rule.leaf == (index,)
        covered = (index, *segments.rule.lesions) if is_the_leaf else (index,)
        for mask in segments.regions(covered):
            masks.append(mask)
            class_ids.append(index)
    class_id = np.array(class_ids, int)
    return Boxes.of_masks(masks, confidences[class_id], class_id)


def _start_dataset(folder: Path, labels_folder: str, names_file: Path, classes: Sequence[str]) -> None:
    """Make the folders and the list of classes, unless an earlier photo has."""
    if names_file.exists():
        return
    (folder / "images").mkdir(parents=True)
    (folder / labels_folder).mkdir()
    write_atomic(names_file, "".join(f"{name}\n" for name in classes))


def _write_masks(folder: Path, photo: Path, stem: Path, size_wh: tuple[int, int], result: Result) -> None:
    segments = result.segments
    assert segments is not None
    _start_dataset(folder, "masks", folder / "classes.txt", segments.classes)
    mask = unused_path(folder / "masks" / "_".join(stem.parts), ".png")
    copy_plainly(photo, folder / "images" / mask.stem)
    save_class_png(segments.class_map.pixels(), len(segments.classes), mask)


def _write_yolo(folder: Path, photo: Path, stem: Path, size_wh: tuple[int, int], result: Result) -> None:
    boxes = result.boxes
    assert boxes is not None
    # Flat, since LabelImg looks for classes.txt beside the labels, and no label file may take that name.
    _start_dataset(folder, "labels", folder / "labels" / "classes.txt", result.classes)
    labels = unused_path(folder / "labels" / "_".join(stem.parts), ".txt")
    copy_plainly(photo, folder / "images" / labels.stem)
    if boxes.masks is None:
        rows = [np.array([(xyxy[:2] + xyxy[2:]) / 2, xyxy[2:] - xyxy[:2]]) for xyxy in boxes.xyxy]
    else:  # YOLO has one polygon to an object
        rows = [mask.polygons(_TOLERANCE)[0] for mask in boxes.masks]
    numbers = (" ".join(f"{value:.7f}" for value in (row / size_wh).ravel()) for row in rows)
    write_atomic(labels, "".join(f"{index} {text}\n" for index, text in zip(boxes.class_id, numbers, strict=True)))


def _write_labelme(folder: Path, photo: Path, stem: Path, size_wh: tuple[int, int], result: Result) -> None:
    boxes = result.boxes
    assert boxes is not None
    (folder / stem).parent.mkdir(parents=True, exist_ok=True)
    labels = unused_path(folder / stem, ".json")
    copy = copy_plainly(photo, labels.with_suffix(""))
    shapes = []
    for index, class_id in enumerate(boxes.class_id):
        if boxes.masks:
            shape_type = "polygon"
            parts = boxes.masks[index].polygons(_TOLERANCE)
        else:
            shape_type = "rectangle"
            parts = [boxes.xyxy[index].reshape(2, 2).round(2)]
        common = {
            "label": result.classes[class_id],
            "shape_type": shape_type,
            "group_id": index if len(parts) > 1 else None,
            "description": f"model-labelled, confidence {boxes.confidence[index]:.2f}",
            "flags": {},
        }
        shapes += [{**common, "points": points.tolist()} for points in parts]
    document: dict[str, object] = {
        "version": "5.0.0",
        "flags": {},
        "shapes": shapes,
        "imagePath": copy.name,
        "imageData": None,
        "imageWidth": size_wh[0],
        "imageHeight": size_wh[1],
    }
    write_atomic(labels, json.dumps(document, indent=2, ensure_ascii=False))


FORMATS = {
    "yolo": LabelFormat(_write_yolo, needs=Product.BOXES),
    "labelme": LabelFormat(_write_labelme, needs=Product.BOXES),
    "masks": LabelFormat(_write_masks, needs=Product.CLASS_MAP),
}
