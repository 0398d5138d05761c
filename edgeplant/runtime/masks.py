"""A `Mask` is one object's pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

_FEWEST_CORNERS = 4  # an outline that straightening would leave with fewer stays as it is


@dataclass(frozen=True, slots=True, eq=False)
class Mask:
    """One object's pixels, as run lengths within a rectangle, so that each lesion does not cost a whole photo."""

    corner_xy: tuple[int, int]  # of the rectangle, in the upright photo
    size_wh: tuple[int, int]
    runs: np.ndarray  # row by row: outside, inside, outside, and so on

    @classmethod
    def of(cls, patch: np.ndarray, corner_xy: tuple[int, int]) -> Mask:
        """Encode a (height, width) bool patch whose top left pixel lies at `corner_xy`."""
        flat = np.concatenate(([False], patch.ravel()))
        edges = np.concatenate(([0], np.flatnonzero(flat[1:] != flat[:-1]), [patch.size]))
        return cls(corner_xy, (patch.shape[1], patch.shape[0]), (edges[1:] - edges[:-1]).astype(np.int32))

    @classmethod
    def union(cls, masks: Sequence[Mask]) -> Mask:
        left, top = np.min([mask.corner_xy for mask in masks], axis=0).tolist()
        right, bottom = np.max([np.add(mask.corner_xy, mask.size_wh) for mask in masks], axis=0)
        patch = np.zeros((bottom - top, right - left), bool)
        for mask in masks:
            x, y = mask.corner_xy
            width, height = mask.size_wh
            patch[y - top : y - top + height, x - left : x - left + width] |= mask.patch()
        return cls.of(patch, (left, top))

    @property
    def area(self) -> int:
        return int(self.runs[1::2].sum())

    def patch(self) -> np.ndarray:
        """Decode the rectangle alone, to (height, width) bool."""
        return np.repeat(np.arange(len(self.runs)) % 2 == 1, self.runs).reshape(self.size_wh[::-1])

    def in_photo(self, photo_wh: tuple[int, int]) -> np.ndarray:
        """Decode to (height, width) bool at the whole photo's size."""
        x, y = self.corner_xy
        width, height = self.size_wh
        whole = np.zeros(photo_wh[::-1], bool)
        whole[y : y + height, x : x + width] = self.patch()
        return whole

    def polygons(self, tolerance: float = 0.0) -> list[np.ndarray]:
        """The outer outline of each part, (points, 2), largest first, straightened by up to `tolerance` pixels."""
        polygons = []
        for exact in outlines(self.patch(), self.corner_xy):
            polygon = exact.astype(np.int32)
            if tolerance:
                straightened = cv2.approxPolyDP(polygon, tolerance, closed=True)[:, 0]
                if len(straightened) >= _FEWEST_CORNERS:
                    polygon = straightened.astype(np.int32)
            polygons.append(polygon)
        return sorted(polygons, key=cv2.contourArea, reverse=True)


def outlines(patch: np.ndarray, corner_xy: tuple[int, int]) -> list[np.ndarray]:
    """The outer polygons of a bool patch, each (points, 2), along the edges of its pixels."""
    # Contours run through pixel centres. On a doubled patch, those round to the corners of the true pixels.
    doubled = patch.astype(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    polygons = []
    for contour in contours:
        corners = np.ceil(contour[:, 0] / 2) + corner_xy
        polygons.append(corners[(corners != np.roll(corners, 1, axis=0)).any(axis=1)])
    return polygons
