"""A segmenter's answer: a class for every pixel of a photo, and the severity that follows from those."""

from __future__ import annotations

import bisect
import colorsys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgeplant.runtime.masks import Mask
from edgeplant.runtime.regions import connected_regions

MAX_CLASSES = 255  # a byte for each pixel, with one value kept for "ignore"
GRADES = (0.001, 0.05, 0.10, 0.15)  # BRACOL's: healthy, very low, low, high, very high
NO_LEAF = 0.001  # of the frame: a few stray pixels on soil are not a leaf that is all lesion
_HUE_STEP = 0.618  # the golden ratio, which keeps any number of hues apart


@dataclass(frozen=True, slots=True, eq=False)
class ClassMap:
    """Each pixel's class, kept as runs row by row, so that a split's worth of large photos fits in memory."""

    size_wh: tuple[int, int]
    ends: np.ndarray  # (runs,): the pixel at which each run stops, counted over the whole photo
    class_id: np.ndarray  # (runs,) uint8

    @classmethod
    def of(cls, pixels: np.ndarray) -> ClassMap:
        """Encode (height, width) class indices."""
        flat = pixels.ravel()
        lasts = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1).astype(np.int32)
        return cls((pixels.shape[1], pixels.shape[0]), lasts + 1, flat[lasts].astype(np.uint8))

    def pixels(self) -> np.ndarray:
        """Decode to (height, width) uint8 class indices."""
        return np.repeat(self.class_id, self.lengths()).reshape(self.size_wh[::-1])

    def lengths(self) -> np.ndarray:
        """The number of pixels in each run."""
        lengths = self.ends.astype(np.intp)
        lengths[1:] -= self.ends[:-1]
        return lengths

    def areas(self, classes: int) -> np.ndarray:
        """The number of pixels of each class, (classes,)."""
        return np.bincount(self.class_id, self.lengths(), classes).astype(np.int64)

    def spans(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixels at which the stretches of the classes that `wanted`, (classes,) bool, picks start and stop."""
        inside = np.concatenate(([False], wanted[self.class_id], [False]))
        edges = np.concatenate(([0], self.ends))[inside[1:] != inside[:-1]]
        return edges[::2], edges[1::2]

    def resized(self, size_wh: tuple[int, int]) -> ClassMap:
        if size_wh == self.size_wh:
            return self
        return self.of(cv2.resize(self.pixels(), size_wh, interpolation=cv2.INTER_NEAREST_EXACT))

    def against(self, other: ClassMap, classes: int) -> np.ndarray:
        """The confusion matrix, (our classes, the other's classes), in pixels at our size."""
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
        """What severity is a share of: `leaf` or `frame`."""
        return "leaf" if self.leaf else "frame"

    def of(self, areas: np.ndarray) -> float | None:
        """The lesions' share of the leaf, lesions included, or of the frame. None if there is next to no leaf."""
        lesion_area = int(areas[list(self.lesions)].sum())
        leaf_area = lesion_area + int(areas[list(self.leaf)].sum())
        whole = leaf_area if self.leaf else int(areas.sum())
        if whole <= NO_LEAF * areas.sum():
            return None
        return lesion_area / whole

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

    def __repr__(self) -> str:
        width, height = self.class_map.size_wh
        return f"<Segments: {width}x{height} pixels in {len(self.classes)} classes>"

    @property
    def areas(self) -> np.ndarray:
        return self.class_map.areas(len(self.classes))

    @property
    def severity(self) -> float | None:
        return self.rule.of(self.areas)

    @property
    def grade(self) -> int | None:
        severity = self.severity
        return None if severity is None else self.rule.grade(severity)

    def regions(self, class_ids: Sequence[int], most: int | None = None) -> list[Mask]:
        """The connected regions that these classes make together, largest first."""
        wanted = np.zeros(len(self.classes), bool)
        wanted[list(class_ids)] = True
        return connected_regions(*self.class_map.spans(wanted), self.class_map.size_wh[0], most)

    def to_dict(self) -> dict[str, Any]:
        areas = dict(zip(self.classes, self.areas.tolist(), strict=True))
        return {"severity": self.severity, "severity_over": self.rule.over, "grade": self.grade, "areas": areas}


def save_class_png(pixels: np.ndarray, classes: int, path: Path) -> None:
    """Write a PNG whose values are the class indices, with a palette that lets people see them."""
    from PIL import Image

    hues = (colorsys.hsv_to_rgb(_HUE_STEP * index % 1, 1, 255) for index in range(classes - 1))
    picture = Image.fromarray(pixels.astype(np.uint8))
    picture.putpalette(bytes(3) + bytes(round(value) for colour in hues for value in colour))
    picture.save(path, bits=8)
