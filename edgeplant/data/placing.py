"""From an annotation to a Sample: open the photo's header, and lay what was drawn on the upright photo."""

from __future__ import annotations

import math
from dataclasses import replace

import cv2
import numpy as np

from edgeplant.data.dataset import Sample, Shape
from edgeplant.data.masks import decode_rle, encode_rle
from edgeplant.data.readers.reading import Entry
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.photos import PhotoHeader, read_header, turn_upright


def place(entry: Entry, name: str) -> Sample:
    """Raises PhotoError if the photo cannot be read, or is not the picture that was annotated."""
    header = read_header(entry.photo)
    drawn_wh = (1, 1) if entry.fractions else entry.stated_wh or header.size_wh
    shapes, mask = entry.shapes, entry.mask
    if entry.fractions or (drawn_wh != header.size_wh and (shapes or mask)):
        orientation = 1 if entry.fractions else _orientation(entry, drawn_wh, header)
        shapes = tuple(_moved(shape, drawn_wh, orientation, header.size_wh) for shape in shapes)
        mask = mask and replace(mask, orientation=orientation)
    labels = (*entry.labels, *(shape.label for shape in shapes))
    digest = sha256_of(entry.photo)[:16]
    return Sample(entry.photo, name, header.size_wh, digest, entry.split, labels, shapes, mask)


def _orientation(entry: Entry, drawn_wh: tuple[int, int], header: PhotoHeader) -> int:
    """The turn from the annotated picture to the upright photo, of which it may also be a resized copy."""
    (width, height), (drawn_width, drawn_height) = header.size_wh, drawn_wh
    slack = 0.01 + 1 / min(width, height, *drawn_wh)  # resizing rounds to whole pixels
    if header.orientation >= 5 and drawn_wh == (height, width):
        return header.orientation
    if math.isclose(drawn_width / drawn_height, width / height, rel_tol=slack):
        return 1
    if header.orientation >= 5 and math.isclose(drawn_height / drawn_width, width / height, rel_tol=slack):
        return header.orientation
    raise PhotoError(
        entry.photo, f"it is {width}x{height}, but {entry.file.name} was drawn on {drawn_width}x{drawn_height}"
    )


def _moved(shape: Shape, drawn_wh: tuple[int, int], orientation: int, size_wh: tuple[int, int]) -> Shape:
    def move(points: np.ndarray) -> np.ndarray:
        frame = np.array(drawn_wh)
        if orientation >= 5:  # the same steps as `turn_upright`
            points, frame = points[:, ::-1], frame[::-1]
        flipped = (orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8))
        return np.where(flipped, frame - points, points) * (size_wh / frame)

    (x0, y0), (x1, y1) = np.sort(move(np.reshape(shape.xyxy, (2, 2))), axis=0).tolist()
    rle = shape.rle
    if rle is not None:
        pixels = turn_upright(np.ascontiguousarray(decode_rle(rle, drawn_wh), np.uint8), orientation)
        rle = encode_rle(cv2.resize(pixels, size_wh, interpolation=cv2.INTER_NEAREST_EXACT))
    return replace(shape, xyxy=(x0, y0, x1, y1), polygons=tuple(map(move, shape.polygons)), rle=rle)
