"""Read LabelMe, which writes a JSON file per photo."""

from __future__ import annotations

import base64
import io
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.data.dataset import Shape
from edgeplant.data.masks import patch_shape
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.reading import (
    Entry,
    Reading,
    blaming,
    box,
    class_name,
    ellipse,
    mentions,
    outline,
    points_of,
    regions_or_tags,
    stated_size,
)
from edgeplant.runtime.photos import MAX_PIXELS
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.text import read_json

_NO_AREA = ("point", "points", "line", "linestrip")


def read(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("shapes")
    flagged = []
    for file in folder.annotations(".json"):
        emptied = not file.stat().st_size and folder.photo_for(file) is not None
        if not emptied and not mentions(file, '"shapes"', '"imagepath"', '"imagedata"'):
            continue
        document = read_json(file)
        if not isinstance(document, dict) or not document.keys() & {"shapes", "imagePath"}:
            continue
        with blaming(file):
            name = document.get("imagePath")
            drawn = list(document["shapes"])
            stated_wh = stated_size(document.get("imageWidth"), document.get("imageHeight"))
            photo = folder.photo_for_sidecar(file, name)
        if photo is None:
            reading.lacks_photo(name if name else file, file)
            continue
        shapes, no_area = _shapes(file, drawn, stated_wh)
        entry = Entry(photo, file, split=folder.split_of(photo), shapes=shapes, stated_wh=stated_wh)
        reading.add_drawn(entry, len(shapes) + no_area)
        with blaming(f"{file}, flags"):
            flags = document.get("flags") or {}
            flagged.append(replace(entry, labels=tuple(class_name(name) for name, on in flags.items() if on)))
    return regions_or_tags(reading, flagged)


def _shapes(file: Path, drawn: list[Any], size_wh: tuple[int, int] | None) -> tuple[tuple[Shape, ...], int]:
    """Return a photo's shapes, with each group's polygons as one, and the count of those that have no area."""
    shapes: dict[object, Shape] = {}
    no_area = 0
    for index, values in enumerate(drawn, 1):
        with blaming(f"{file}, shape {index}"):
            shape = _shape(values, size_wh)
            if shape is None:
                no_area += 1
            elif values.get("group_id") is None or shape.rle or not shape.polygons:
                shapes[index] = shape
            else:  # the parts of one object
                key = (shape.label, values["group_id"])
                parts = shapes[key].polygons if key in shapes else ()
                shapes[key] = outline(shape.label, [*parts, *shape.polygons])
    return tuple(shapes.values()), no_area


def _shape(values: dict[str, Any], size_wh: tuple[int, int] | None) -> Shape | None:
    kind = (values.get("shape_type") or "polygon").strip().lower()
    label = class_name(values["label"])
    points = points_of(values["points"])
    if kind in _NO_AREA:
        return None
    if kind in ("polygon", "rotation", "oriented_rectangle"):
        return outline(label, [points]) if len(points) >= 3 else None
    if kind not in ("rectangle", "circle", "mask"):
        raise ValueError(f"the shape_type {kind!r} is not one of LabelMe's")
    if len(points) < 2:
        raise ValueError(f"a {kind} needs two points")
    if kind == "circle":
        radius = math.dist(points[0], points[1])
        return ellipse(label, points[0, 0], points[0, 1], radius, radius)
    corners = box(label, *points.min(axis=0).tolist(), *points.max(axis=0).tolist())
    return corners if kind == "rectangle" else _mask_shape(corners, values["mask"], size_wh)


def _mask_shape(corners: Shape, encoded: str, size_wh: tuple[int, int] | None) -> Shape | None:
    """Decode a mask shape, which is a base64 PNG of the pixels inside its box."""
    from PIL import Image

    if size_wh is None or math.prod(size_wh) > MAX_PIXELS:
        raise ValueError("a mask shape needs the photo's true imageWidth and imageHeight")
    try:
        with Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError("its mask is larger than any photo")
            patch = np.asarray(image.convert("L")) > 0
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError("its mask is not a PNG that can be read") from error
    x, y = int(corners.xyxy[0]), int(corners.xyxy[1])
    patch = patch[max(-y, 0) : max(size_wh[1] - y, 0), max(-x, 0) : max(size_wh[0] - x, 0)]
    return patch_shape(corners.label, patch, (max(x, 0), max(y, 0)), size_wh) if patch.any() else None
