"""Read COCO JSON: boxes, polygons and run lengths."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.data.dataset import Shape
from edgeplant.data.masks import compress_runs
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.reading import (
    Entry,
    Reading,
    blaming,
    box,
    class_name,
    mentions,
    number,
    outline,
    points_of,
    stated_size,
    turned_box,
)
from edgeplant.runtime.photos import MAX_PIXELS
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.text import read_json

# Compressed run lengths are characters counted from "0". Each has five bits of a number, and one that says it goes on.
_VALUE_BITS = 5
_VALUE_MASK = 0b011111
_SIGN_BIT = 0b010000
_MORE_BIT = 0b100000
_MAX_CODE = _VALUE_MASK | _MORE_BIT
_MAX_SHIFT = 35  # no photo has a run that needs more bits


def read(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("shapes")
    for file in folder.annotations(".json"):
        if mentions(file, '"images"', '"annotations"', '"categories"'):
            document = read_json(file)
            if isinstance(document, dict) and len(document.keys() & {"images", "annotations", "categories"}) > 1:
                _read_file(folder, file, document, reading)
    return reading


def _read_file(folder: Folder, file: Path, document: dict[str, Any], reading: Reading) -> None:
    with blaming(file):
        images = _by_id(document["images"], "image")
        categories = _by_id(document["categories"], "category")
        names = {key: class_name(category["name"]) for key, category in categories.items()}
        annotations = list(document["annotations"])
    shapes = defaultdict(list)
    used = set()
    rle_sizes: dict[str, tuple[int, int]] = {}
    for index, annotation in enumerate(annotations, 1):
        with blaming(f"{file}, annotation {index}"):
            image = str(annotation["image_id"])
            category = str(annotation["category_id"])
            if image not in images:
                raise ValueError(f"the file lists no image {image}")
            if category not in names:
                raise ValueError(f"the file lists no category {category}")
            shape, rle_wh = _shape(names[category], annotation)
            if rle_wh and rle_sizes.setdefault(image, rle_wh) != rle_wh:
                raise ValueError("its mask differs in size from the photo's other masks")
            shapes[image].append(_with_attributes(shape, annotation))
            used.add(category)
    parents = _parent_names(categories.values())
    order = sorted(names, key=lambda key: (len(key), key))
    reading.classes += [names[key] for key in order if key in used or names[key] not in parents]
    for key, fields in images.items():
        where = f"{file}, image {key}"
        with blaming(where):
            name = fields["file_name"]
            stated_wh = stated_size(fields.get("width"), fields.get("height"))
            if stated_wh and rle_sizes.get(key, stated_wh) != stated_wh:
                raise ValueError(f"its width and height are {stated_wh}, but those of its masks are {rle_sizes[key]}")
            photo = folder.photo_named(name, file, where)
        if photo is None:
            reading.lacks_photo(name, file)
            continue
        if stated_wh is None:
            stated_wh = rle_sizes.get(key)
        split = folder.split_of(photo, file)
        reading.entries.append(Entry(photo, file, split=split, shapes=tuple(shapes[key]), stated_wh=stated_wh))


def _with_attributes(shape: Shape, annotation: dict[str, Any]) -> Shape:
    """Apply an annotation's crowd flag, and the rotation among CVAT's attributes."""
    attributes = annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}
    # CVAT, known by its `occluded`, calls everything that it stores as run lengths a crowd.
    if shape.rle is not None and "occluded" in attributes:
        crowd = attributes.get("is_crowd")
    else:
        crowd = annotation.get("iscrowd")
    return replace(turned_box(shape, attributes.get("rotation")), crowd=bool(number(crowd or 0)))


def _parent_names(categories: Iterable[dict[str, Any]]) -> set[str]:
    """Return the names of supercategories, since Roboflow lists the parent of all classes as one more category."""
    parents = set()
    for category in categories:
        parent = category.get("supercategory")
        if parent != category["name"]:
            parents.add(str(parent))
        if str(category["id"]) == "0" and parent == "none":
            parents.add(category["name"])
    return parents


def _by_id(items: list[dict[str, Any]], noun: str) -> dict[str, dict[str, Any]]:
    by_id: dict[str, dict[str, Any]] = {}
    for item in items:
        if by_id.setdefault(str(item["id"]), item) is not item:
            raise ValueError(f"the {noun} id {item['id']} is used twice")
    return by_id


def _shape(label: str, annotation: dict[str, Any]) -> tuple[Shape, tuple[int, int] | None]:
    """Return an annotation's shape, and if it has run lengths, the size that they cover."""
    segmentation = annotation.get("segmentation") or []
    drawn = None
    rle_wh = None
    if isinstance(segmentation, dict):
        drawn, rle_wh = _rle_shape(label, segmentation)
    else:
        parts = segmentation if all(isinstance(part, list) for part in segmentation) else [segmentation]
        if polygons := [points for points in map(points_of, parts) if len(points) >= 3]:
            drawn = outline(label, polygons)
    if drawn is not None and not any(annotation.get("bbox") or ()):
        return drawn, rle_wh
    if len(annotation["bbox"]) != 4:
        raise ValueError("bbox should be x, y, width and height")
    x, y, width, height = map(number, annotation["bbox"])
    stated = box(label, x, y, x + width, y + height)
    if drawn is None:
        return stated, None
    return replace(drawn, xyxy=stated.xyxy), rle_wh


def _rle_shape(label: str, segmentation: dict[str, Any]) -> tuple[Shape, tuple[int, int]]:
    # The mask library trusts its input, so the runs are checked here and it gets only what we compress again.
    height, width = (round(number(side)) for side in segmentation["size"])
    counts = segmentation["counts"]
    runs = np.array(_decompress_runs(counts) if isinstance(counts, str) else counts, dtype=np.int64)
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise ValueError(f"a mask cannot be {width}x{height}")
    if runs.ndim != 1 or (runs < 0).any() or sum(runs.tolist()) != width * height:
        raise ValueError(f"its run lengths do not add up to {width}x{height} pixels")
    filled = runs[1::2] > 0
    last = runs.cumsum()[1::2][filled] - 1
    first = last + 1 - runs[1::2][filled]
    xyxy = (0.0, 0.0, 0.0, 0.0)
    if filled.any():
        wraps = (first // height != last // height).any()
        top, bottom = (0, height - 1) if wraps else ((first % height).min(), (last % height).max())
        xyxy = (float(first[0] // height), float(top), float(last[-1] // height + 1), float(bottom + 1))
    return Shape(label, xyxy, rle=compress_runs(runs.tolist(), (width, height))), (width, height)


def _decompress_runs(counts: str) -> list[int]:
    """Decode COCO's compressed runs. From the fourth on, each is stored as its difference from the one two before."""
    runs: list[int] = []
    value = 0
    shift = 0
    for character in counts:
        code = ord(character) - ord("0")
        if not 0 <= code <= _MAX_CODE or shift > _MAX_SHIFT:
            raise ValueError("its compressed run lengths are damaged")
        value |= (code & _VALUE_MASK) << shift
        shift += _VALUE_BITS
        if code & _MORE_BIT:
            continue
        if code & _SIGN_BIT:
            value -= 1 << shift
        if len(runs) > 2:
            value += runs[-2]
        runs.append(value)
        value = 0
        shift = 0
    return runs
