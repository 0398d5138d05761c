"""A class for every pixel of a photo, and the severity that follows from it."""

from __future__ import annotations

import bisect
import colorsys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgeplant.runtime.masks import Mask

MAX_CLASSES = 255  # a byte for each pixel, with one value kept for "ignore"
GRADES = (0.001, 0.05, 0.10, 0.15)  # BRACOL's: healthy, very low, low, high, very high
_NO_LEAF = 0.001  # of the frame: a few stray pixels on soil are not a leaf that is all lesion


@dataclass(frozen=True, slots=True, eq=False)
class ClassMap:
    """Kept as runs of one class, row by row, so that a split's worth of large photos fits in memory."""

    size_wh: tuple[int, int]
    ends: np.ndarray  # (runs,): the pixel at which each run stops, counted over the whole photo
    class_id: np.ndarray  # (runs,) uint8

    @classmethod
    def of(cls, pixels: np.ndarray) -> ClassMap:
        """From (height, width) class indices."""
        flat = pixels.ravel()
        lasts = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1).astype(np.int32)
        return cls((pixels.shape[1], pixels.shape[0]), lasts + 1, flat[lasts].astype(np.uint8))

    def pixels(self) -> np.ndarray:
        """(height, width) uint8 class indices."""
        return np.repeat(self.class_id, self.lengths()).reshape(self.size_wh[::-1])

    def lengths(self) -> np.ndarray:
        lengths = self.ends.astype(np.intp)
        lengths[1:] -= self.ends[:-1]
        return lengths

    def areas(self, classes: int) -> np.ndarray:
        """(classes,): the pixels of each."""
        return np.bincount(self.class_id, self.lengths(), classes).astype(np.int64)

    def patches(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, tuple[int, int]]]:
        """Where the classes are that `wanted`, (classes,) bool, picks: as 0 and 1, each patch with its corner.

        Rows without any of them part the patches, and are never painted.
        """
        if not len(runs := np.flatnonzero(wanted[self.class_id])):
            return
        width, stops = self.size_wh[0], self.ends[runs]
        starts = np.where(runs, self.ends[runs - 1], 0)
        (tops, lefts), (bottoms, rights) = np.divmod(starts, width), np.divmod(stops - 1, width)
        wraps = bottoms > tops
        cuts = [0, *(np.flatnonzero(tops[1:] > bottoms[:-1] + 1) + 1).tolist(), len(runs)]
        for own in (slice(*span) for span in pairwise(cuts)):
            left, right = (0, width - 1) if wraps[own].any() else (int(lefts[own].min()), int(rights[own].max()))
            top, across = int(tops[own.start]), right - left + 1
            edges = np.zeros(2 * (own.stop - own.start) + 2, int)
            edges[1:-1:2] = (tops[own] - top) * across + lefts[own] - left
            edges[2:-1:2] = edges[1:-1:2] + stops[own] - starts[own]
            edges[-1] = (bottoms[own.stop - 1] - top + 1) * across
            inside = np.repeat(np.arange(len(edges) - 1).astype(np.uint8) & 1, edges[1:] - edges[:-1])
            yield inside.reshape(-1, across), (left, top)

    def resized(self, size_wh: tuple[int, int]) -> ClassMap:
        if size_wh == self.size_wh:
            return self
        return self.of(cv2.resize(self.pixels(), size_wh, interpolation=cv2.INTER_NEAREST_EXACT))

    def against(self, other: ClassMap, classes: int) -> np.ndarray:
        """(classes, classes): how many of our pixels of each class have each class in the other, at our size."""
        other = other.resized(self.size_wh)
        ends = np.union1d(self.ends, other.ends)
        ours, theirs = (each.class_id[np.searchsorted(each.ends, ends)].astype(np.intp) for each in (self, other))
        counts = np.bincount(ours * classes + theirs, np.diff(ends, prepend=0), classes**2)
        return counts.astype(np.int64).reshape(classes, classes)


@dataclass(frozen=True)
class Severity:
    """How a class map becomes a severity. Classes are indices."""

    lesions: tuple[int, ...]
    leaf: tuple[int, ...] = ()  # with none, severity is over the frame
    grades: tuple[float, ...] = GRADES  # the severity from which each grade after grade 0 starts

    @property
    def over(self) -> str:
        return "leaf" if self.leaf else "frame"

    def of(self, areas: np.ndarray) -> float | None:
        """Lesion area over leaf area, lesions included. None where there is next to nothing of either."""
        sick = int(areas[list(self.lesions)].sum())
        whole = sick + int(areas[list(self.leaf)].sum()) if self.leaf else int(areas.sum())
        return sick / whole if whole > _NO_LEAF * areas.sum() else None

    def grade(self, severity: float) -> int:
        return bisect.bisect_right(self.grades, severity)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Severity:
        return cls(**{key: tuple(values) for key, values in stored.items()})


@dataclass(frozen=True, slots=True, eq=False)
class Segments:
    """A segmenter's answer for one photo."""

    classes: tuple[str, ...]
    class_map: ClassMap  # at the upright photo's size
    rule: Severity

    @property
    def areas(self) -> np.ndarray:
        return self.class_map.areas(len(self.classes))

    @property
    def severity(self) -> float | None:
        return self.rule.of(self.areas)

    @property
    def grade(self) -> int | None:
        return None if (severity := self.severity) is None else self.rule.grade(severity)

    def regions(self, class_ids: Sequence[int], most: int | None = None) -> list[Mask]:
        """The connected regions that these classes make together, largest first."""
        wanted = np.zeros(len(self.classes), bool)
        wanted[list(class_ids)] = True
        found = []  # each one's area, where it starts, its patch's owners, its number among them, and its box there
        for inside, corner_xy in self.class_map.patches(wanted):
            _, owners, stats, _ = cv2.connectedComponentsWithStats(inside)
            found += [
                (row[4], corner_xy, owners, number, row[:4]) for number, row in enumerate(stats.tolist()) if number
            ]
        found.sort(key=lambda each: -each[0])
        return [
            Mask.of(owners[y : y + height, x : x + width] == number, (left + x, top + y))
            for _, (left, top), owners, number, (x, y, width, height) in found[:most]
        ]

    def to_dict(self) -> dict[str, Any]:
        areas = dict(zip(self.classes, self.areas.tolist(), strict=True))
        return {"severity": self.severity, "severity_over": self.rule.over, "grade": self.grade, "areas": areas}


def save_class_png(pixels: np.ndarray, classes: int, path: Path) -> None:
    """A PNG whose values are the class indices, with a palette that lets people see them."""
    from PIL import Image

    hues = (colorsys.hsv_to_rgb(0.618 * index % 1, 1, 255) for index in range(classes - 1))
    picture = Image.fromarray(pixels.astype(np.uint8))
    picture.putpalette(bytes(3) + bytes(round(value) for colour in hues for value in colour))
    picture.save(path, bits=8)
