"""COCO JSON: boxes, polygons and run lengths."""

from __future__ import annotations

from collections import defaultdict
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
        images, categories = _by_id(document["images"], "image"), _by_id(document["categories"], "category")
        names = {key: class_name(category["name"]) for key, category in categories.items()}
        annotations = list(document["annotations"])
    shapes, used = defaultdict(list), set()
    rle_sizes: dict[str, tuple[int, int]] = {}
    for index, annotation in enumerate(annotations, 1):
        with blaming(f"{file}, annotation {index}"):
            image, category = str(annotation["image_id"]), str(annotation["category_id"])
            if image not in images or category not in names:
                raise ValueError(f"the file lists no {f'category {category}' if image in images else f'image {image}'}")
            shape, rle_wh = _shape(names[category], annotation)
            if rle_wh and rle_sizes.setdefault(image, rle_wh) != rle_wh:
                raise ValueError("its mask differs in size from the photo's other masks")
            attributes = annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}
            # CVAT, known by its `occluded`, calls everything that it stores as run lengths a crowd.
            crowd = attributes.get("is_crowd") if rle_wh and "occluded" in attributes else annotation.get("iscrowd")
            shapes[image].append(replace(turned_box(shape, attributes.get("rotation")), crowd=bool(number(crowd or 0))))
            used.add(category)
    # Roboflow lists the parent of all classes as one more category.
    parents = {str(c.get("supercategory")) for c in categories.values() if c.get("supercategory") != c["name"]}
    parents |= {c["name"] for c in categories.values() if str(c["id"]) == "0" and c.get("supercategory") == "none"}
    order = sorted(names, key=lambda key: (len(key), key))
    reading.classes += [names[key] for key in order if key in used or names[key] not in parents]
    for key, fields in images.items():
        with blaming(where := f"{file}, image {key}"):
            name, stated_wh = fields["file_name"], stated_size(fields.get("width"), fields.get("height"))
            if stated_wh and rle_sizes.get(key, stated_wh) != stated_wh:
                raise ValueError(f"its width and height are {stated_wh}, but those of its masks are {rle_sizes[key]}")
            photo = folder.photo_named(name, file, where)
        if photo is None:
            reading.lacks_photo(name, file)
            continue
        split, drawn_wh = folder.split_of(photo, file), stated_wh or rle_sizes.get(key)
        reading.entries.append(Entry(photo, file, split=split, shapes=tuple(shapes[key]), stated_wh=drawn_wh))


def _by_id(items: list[dict[str, Any]], noun: str) -> dict[str, dict[str, Any]]:
    by_id: dict[str, dict[str, Any]] = {}
    for item in items:
        if by_id.setdefault(str(item["id"]), item) is not item:
            raise ValueError(f"the {noun} id {item['id']} is used twice")
    return by_id


def _shape(label: str, annotation: dict[str, Any]) -> tuple[Shape, tuple[int, int] | None]:
    """The shape, and if it has run lengths, the size that they cover."""
    segmentation, drawn, rle_wh = annotation.get("segmentation") or [], None, None
    if isinstance(segmentation, dict):
        drawn, rle_wh = _run_lengths(label, segmentation)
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
    return replace(drawn or stated, xyxy=stated.xyxy), rle_wh


def _run_lengths(label: str, segmentation: dict[str, Any]) -> tuple[Shape, tuple[int, int]]:
    # The mask library trusts its input, so the runs are checked here and it gets only what we compress again.
    height, width = (round(number(side)) for side in segmentation["size"])
    counts = segmentation["counts"]
    runs = np.array(_expanded(counts) if isinstance(counts, str) else counts, dtype=np.int64)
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


def _expanded(counts: str) -> list[int]:
    """COCO's compressed runs: five bits a character, and from the fourth run on, a difference from two before."""
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - 48 for character in counts):
        if not 0 <= code < 64 or shift > 35:
            raise ValueError("its compressed run lengths are damaged")
        value, shift = value | (code & 31) << shift, shift + 5
        if not code & 32:
            runs.append(value - ((1 << shift) if code & 16 else 0) + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
