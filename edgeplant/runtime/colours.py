"""Tells whether a photo's colours are like those of the leaves that a model knows. A softmax is sure of a cat too."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np

HUES = 12
SATURATIONS = 3
GREEN_BINS = slice(2 * SATURATIONS, 6 * SATURATIONS)  # the hues from yellow to cyan


def palette_of(rgb: np.ndarray) -> np.ndarray:
    """A model input's palette, (36,) and of length 1: the roots of its pixels' shares by hue and saturation."""
    hsv = cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV)
    counts = cv2.calcHist([hsv], channels=[0, 1], mask=None, histSize=[HUES, SATURATIONS], ranges=[0, 180, 0, 256])
    return np.sqrt(counts.ravel() / (rgb.size // 3))


def green_of(palette: np.ndarray) -> float:
    """The share of pixels with a hue from yellow to cyan."""
    green = palette[GREEN_BINS]
    return float(green @ green)


@dataclass(frozen=True)
class Colours:
    """The typical palettes of a model's photos, and how far another may stray from them."""

    palettes: tuple[tuple[float, ...], ...]
    least_likeness: float  # a photo's palette times the nearest of them: 1 for the same colours, 0 with none in common
    least_green: float

    def is_strange(self, palette: np.ndarray) -> bool:
        return green_of(palette) < self.least_green or bool((self._rows @ palette).max() < self.least_likeness)

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.array(self.palettes, np.float32)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Colours:
        return cls(tuple(map(tuple, stored["palettes"])), stored["least_likeness"], stored["least_green"])
