"""Make boxes and polygons what other formats need them to be: inside the photo, and in one piece."""

from __future__ import annotations

import math
from collections.abc import Iterable

import cv2
import numpy as np

from edgeplant.runtime.masks import outlines


def pixel_box(xyxy: tuple[float, ...], size_wh: tuple[int, int]) -> tuple[int, int, int, int]:
    """Return the whole pixels that a box touches, within the photo. Right and bottom are exclusive."""
    # Coordinates that were stored as fractions come back a hair off the pixel's edge.
    left, top, right, bottom = (round(value, 2) for value in clipped_box(xyxy, size_wh))
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


def clipped_box(xyxy: tuple[float, ...], size_wh: tuple[int, int]) -> tuple[float, float, float, float]:
    width, height = size_wh
    limits = (width, height, width, height)
    left, top, right, bottom = (float(min(max(value, 0), limit)) for value, limit in zip(xyxy, limits, strict=True))
    return left, top, right, bottom


def trace(mask: np.ndarray) -> tuple[list[np.ndarray], bool]:
    """Trace a (height, width) bool mask. Returns its outer polygons, each (points, 2), and whether they cover a hole.

    They run along the pixels' edges, so each has the area of its pixels, and a lone pixel is a square.
    """
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    if not width:
        return [], False
    polygons = outlines(mask[top : top + height, left : left + width], (left, top))
    return polygons, bool(polygon_area(polygons) > np.count_nonzero(mask))


def polygon_area(polygons: Iterable[np.ndarray]) -> float:
    return sum(cv2.contourArea(polygon.astype(np.float32)) for polygon in polygons)


def joined(polygons: list[np.ndarray]) -> np.ndarray:
    """Join polygons into one, by lines of no width between their nearest corners."""
    from scipy.spatial import KDTree

    whole = polygons[0]
    for part in polygons[1:]:
        distances, nearest = KDTree(whole).query(part)
        start = int(distances.argmin())
        at = nearest[start]
        whole = np.concatenate([whole[: at + 1], part[start:], part[: start + 1], whole[at:]])
    return whole


def clipped_polygon(polygon: np.ndarray, size_wh: tuple[int, int]) -> np.ndarray:
    """Return the part of a polygon inside the photo (Sutherland-Hodgman). Clamping its corners would bend its sides."""
    for axis, edge, sign in ((0, 0, 1), (1, 0, 1), (0, size_wh[0], -1), (1, size_wh[1], -1)):
        depth = sign * (polygon[:, axis] - edge)
        if (depth >= 0).all():
            continue
        points = []
        for index, point in enumerate(polygon):
            if (depth[index - 1] < 0) != (depth[index] < 0):
                points.append(point + (polygon[index - 1] - point) * depth[index] / (depth[index] - depth[index - 1]))
            if depth[index] >= 0:
                points.append(point)
        polygon = np.array(points).reshape(-1, 2)
    return polygon.clip(0, size_wh)
