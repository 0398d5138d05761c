"""COCO annotations for the `coco` fixture, and a look at what a command wrote."""

import numpy as np
from faster_coco_eval.core import mask as coco_mask


def box(label, x, y, width, height):
    return label, {"bbox": [x, y, width, height]}


def outlined(label, *rectangles):
    """One shape, with a four-cornered polygon for each (left, top, right, bottom)."""
    low, high = np.min(rectangles, axis=0)[:2], np.max(rectangles, axis=0)[2:]
    polygons = [[x0, y0, x1, y0, x1, y1, x0, y1] for x0, y0, x1, y1 in rectangles]
    return label, {"bbox": [*low.tolist(), *(high - low).tolist()], "segmentation": polygons}


def ring(label, crowd=0):
    """A 30x30 square at (10, 10) with a 10x10 hole, as run lengths."""
    mask = np.zeros((80, 100), np.uint8, order="F")
    mask[10:40, 10:40] = 1
    mask[20:30, 20:30] = 0
    rle = {"size": [80, 100], "counts": coco_mask.encode(mask)["counts"].decode()}
    return label, {"bbox": [10, 10, 30, 30], "segmentation": rle, "iscrowd": crowd}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
