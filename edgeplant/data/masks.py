"""Turn mask files, polygons and run lengths into pixels, and pixels back into outlines."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgeplant.data.dataset import BACKGROUND, Sample, Shape
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.runtime.masks import outlines
from edgeplant.runtime.photos import open_image, turn_upright

log = logging.getLogger("edgeplant")
_MAX_REACH = 4  # how many times the photo's longer side an outline's point may lie from the origin
_MIN_RECTANGLE_SIDE = 5  # pixels; smaller outlines are rectangles by chance
_CORNER_TOLERANCE = 0.51  # pixels, since tools round a box and its outline differently


def class_mask(sample: Sample, classes: Sequence[str], own_size: bool = False) -> np.ndarray:
    """Decode a sample's mask to (height, width) indices into `classes`, upright, at the photo's size or its own."""
    if sample.mask is None:
        raise EdgeplantError(f"{sample.name} has no mask file.")
    legend = sample.mask.legend
    if missing := set(legend.values()) - set(classes):
        raise EdgeplantError(f"{sample.mask.path} has the class {min(missing)!r}, which is not among {list(classes)}.")
    values = _pixel_values(sample.mask.path, as_colours=any(isinstance(key, tuple) for key in legend))
    packed = {
        int.from_bytes(bytes(key), "big") if isinstance(key, tuple) else key: name for key, name in legend.items()
    }
    keys, targets = np.array([(key, classes.index(packed[key])) for key in sorted(packed)], np.int32).T
    positions = np.searchsorted(keys, values).clip(max=len(keys) - 1)
    if (keys[positions] != values).any():
        raise EdgeplantError(f"{sample.mask.path} has pixels of no class. If it has just changed, run again.")
    indices = turn_upright(targets[positions], sample.mask.orientation)
    if indices.shape[::-1] != sample.size_wh and not own_size:
        indices = cv2.resize(indices, sample.size_wh, interpolation=cv2.INTER_NEAREST_EXACT)
    return indices


def _pixel_values(path: Path, as_colours: bool) -> np.ndarray:
    """Return (height, width) stored values or palette indices, or colours packed as 0xRRGGBB."""
    with open_image(path) as image:
        if as_colours:
            rgb = np.asarray(image.convert("RGB")).astype(np.int32)
            return rgb[..., 0] << 16 | rgb[..., 1] << 8 | rgb[..., 2]
        return np.asarray(image if image.mode == "P" or image.mode.startswith("I") else image.convert("L"))


def shape_mask(shape: Shape, size_wh: tuple[int, int]) -> np.ndarray:
    """Return the pixels inside a shape's outline as (height, width) bool, filled as COCO's tools fill it."""
    if not shape.has_outline:
        raise EdgeplantError(
            f"A {shape.label!r} is annotated only by a rectangle, which would mark healthy tissue as lesion. "
            "Draw its outline, or use the data as boxes."
        )
    return decode_rle(shape_rle(shape, size_wh), size_wh)


def shape_rle(shape: Shape, size_wh: tuple[int, int]) -> str:
    """Return the compressed run lengths of a shape that has an outline."""
    if shape.rle is not None:
        return shape.rle
    # Filling costs memory by the outline's length, so a stray far point is pulled in.
    reach = _MAX_REACH * max(size_wh)
    flat = [polygon.clip(-reach, reach).ravel().tolist() for polygon in shape.polygons if len(polygon) >= 3]
    if not flat:
        return compress_runs([size_wh[0] * size_wh[1]], size_wh)
    return _text(_coco().merge(_coco().frPyObjects(flat, size_wh[1], size_wh[0]))["counts"])


def instances(sample: Sample, only: Sequence[str] | None = None) -> tuple[Shape, ...]:
    """Return a sample's shapes; for a mask, each connected region of each class, or of `only` some.

    A region has both `rle`, which is exact, and its outer outline as a polygon, which covers any holes.
    """
    if sample.mask is None:
        return sample.shapes
    classes = list(dict.fromkeys((BACKGROUND, *sample.mask.legend.values())))
    indices = class_mask(sample, classes)
    shapes = []
    for index, label in enumerate(classes[1:], 1):
        if only is not None and label not in only:
            continue
        _, regions, stats, _ = cv2.connectedComponentsWithStats((indices == index).astype(np.uint8), connectivity=8)
        for region, (x, y, width, height, _) in enumerate(stats[1:].tolist(), 1):
            patch = regions[y : y + height, x : x + width] == region
            shapes.append(patch_shape(label, patch, (x, y), sample.size_wh))
    return tuple(shapes)


def patch_shape(label: str, patch: np.ndarray, corner_xy: tuple[int, int], size_wh: tuple[int, int]) -> Shape:
    """Make the shape of a bool patch whose top left corner lies at `corner_xy`, wholly inside a photo."""
    x, y = corner_xy
    height, width = patch.shape
    xyxy = float(x), float(y), float(x + width), float(y + height)
    return Shape(label, xyxy, tuple(outlines(patch, corner_xy)), patch_rle(patch, corner_xy, size_wh))


def patch_rle(patch: np.ndarray, corner_xy: tuple[int, int], size_wh: tuple[int, int]) -> str:
    """Compute a photo's run lengths from a patch alone, so that small regions do not each cost a whole photo."""
    columns, rows = np.nonzero(np.diff(np.pad(patch.T, ((0, 0), (1, 1))), axis=1))
    edges, times = np.unique((columns + corner_xy[0]) * size_wh[1] + rows + corner_xy[1], return_counts=True)
    counts = np.diff(edges[times == 1], prepend=0, append=size_wh[0] * size_wh[1]).tolist()
    return compress_runs(counts if counts[-1] else counts[:-1], size_wh)


def compress_runs(counts: list[int], size_wh: tuple[int, int]) -> str:
    """Compress column-wise run lengths, the first of which is background, as COCO does."""
    width, height = size_wh
    return _text(_coco().frPyObjects([{"size": [height, width], "counts": counts}], height, width)[0]["counts"])


def encode_rle(mask: np.ndarray) -> str:
    return _text(_coco().encode(np.asfortranarray(mask, dtype=np.uint8))["counts"])


def decode_rle(rle: str, size_wh: tuple[int, int]) -> np.ndarray:
    return _coco().decode({"size": [size_wh[1], size_wh[0]], "counts": rle.encode()}).astype(bool)


def decode_rle_columns(rle: str, size_wh: tuple[int, int], left: int, right: int) -> np.ndarray:
    """Decode some columns to (height, right - left) bool, in time that does not grow with the rest of the photo."""
    height = size_wh[1]
    (expanded,) = _coco()._mask.toUncompressedRLE([{"size": [height, size_wh[0]], "counts": rle.encode()}])
    runs = np.diff(np.cumsum([0, *expanded["counts"]]).clip(left * height, right * height))
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(right - left, height).T


def is_rectangle(shape: Shape) -> bool:
    """Tell whether an outline is only the four corners of its box, as some tools write a box. Specks do not count."""
    corners = np.reshape(shape.xyxy, (2, 2))
    if shape.rle is not None or len(shape.polygons) != 1 or (corners[1] - corners[0]).min() < _MIN_RECTANGLE_SIDE:
        return False
    at_ends = np.abs(shape.polygons[0][:, None] - corners) < _CORNER_TOLERANCE
    return bool(at_ends.any(axis=1).all()) and len(np.unique(at_ends, axis=0)) == 4


def warn_of_rectangles(samples: Sequence[Sample]) -> None:
    if names := [sample.name for sample in samples for shape in sample.shapes if is_rectangle(shape)]:
        log.warning(
            "%d outlines are upright rectangles, such as one in %s. If they were drawn as boxes, their masks take in "
            "healthy tissue: outline them, or use the data as boxes.",
            len(names),
            names[0],
        )


def _text(counts: str | bytes) -> str:
    return counts.decode() if isinstance(counts, bytes) else counts


def _coco() -> Any:
    return require("faster_coco_eval.core.mask")
