"""Turn an annotation into a Sample: open the photo's header, and lay what was drawn on the upright photo."""

from __future__ import annotations

import math
from dataclasses import replace

import cv2
import numpy as np

from edgeplant.data.dataset import DIGEST_LENGTH, Sample, Shape
from edgeplant.data.masks import decode_rle, encode_rle
from edgeplant.data.readers.reading import Entry
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.photos import PhotoHeader, read_header, swaps_sides, turn_upright

_ASPECT_TOLERANCE = 0.01  # relative, between a photo and the resized copy that was annotated


def place(entry: Entry, name: str) -> Sample:
    """Make an entry's sample. Raises PhotoError if the photo cannot be read, or is not the one that was annotated."""
    header = read_header(entry.photo)
    if entry.fractions:
        drawn_wh = (1, 1)
    elif entry.stated_wh is not None:
        drawn_wh = entry.stated_wh
    else:
        drawn_wh = header.size_wh
    shapes = entry.shapes
    mask = entry.mask
    if entry.fractions or (drawn_wh != header.size_wh and (shapes or mask)):
        orientation = 1 if entry.fractions else _orientation(entry, drawn_wh, header)
        shapes = tuple(_transformed(shape, drawn_wh, orientation, header.size_wh) for shape in shapes)
        if mask is not None:
            mask = replace(mask, orientation=orientation)
    return Sample(
        path=entry.photo,
        name=name,
        size_wh=header.size_wh,
        digest=sha256_of(entry.photo)[:DIGEST_LENGTH],
        split=entry.split,
        labels=(*entry.labels, *(shape.label for shape in shapes)),
        shapes=shapes,
        mask=mask,
    )


def _orientation(entry: Entry, drawn_wh: tuple[int, int], header: PhotoHeader) -> int:
    """Return the EXIF turn from the annotated picture to the upright photo, of which it may be a resized copy."""
    width, height = header.size_wh
    drawn_width, drawn_height = drawn_wh
    slack = _ASPECT_TOLERANCE + 1 / min(width, height, *drawn_wh)  # resizing rounds to whole pixels
    if swaps_sides(header.orientation) and drawn_wh == (height, width):
        return header.orientation
    if math.isclose(drawn_width / drawn_height, width / height, rel_tol=slack):
        return 1
    if swaps_sides(header.orientation) and math.isclose(drawn_height / drawn_width, width / height, rel_tol=slack):
        return header.orientation
    raise PhotoError(
        entry.photo, f"it is {width}x{height}, but {entry.file.name} was drawn on {drawn_width}x{drawn_height}"
    )


def _transformed(shape: Shape, drawn_wh: tuple[int, int], orientation: int, size_wh: tuple[int, int]) -> Shape:
    def move(points: np.ndarray) -> np.ndarray:
        frame = np.array(drawn_wh)
        if swaps_sides(orientation):  # the same steps as `turn_upright`
            points = points[:, ::-1]
            frame = frame[::-1]
        flipped = (orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8))
        return np.where(flipped, frame - points, points) * (size_wh / frame)

    (x0, y0), (x1, y1) = np.sort(move(np.reshape(shape.xyxy, (2, 2))), axis=0).tolist()
    rle = shape.rle
    if rle is not None:
        pixels = turn_upright(np.ascontiguousarray(decode_rle(rle, drawn_wh), np.uint8), orientation)
        rle = encode_rle(cv2.resize(pixels, size_wh, interpolation=cv2.INTER_NEAREST_EXACT))
    return replace(shape, xyxy=(x0, y0, x1, y1), polygons=tuple(map(move, shape.polygons)), rle=rle)
