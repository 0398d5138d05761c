"""The one preprocessing: training, calibration, scoring, profiling and prediction all resize here."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np


@dataclass(frozen=True)
class Preprocess:
    """How a frame becomes a model's input. Normalisation is part of the model's graph, not of this."""

    size_wh: tuple[int, int]
    resize: str = "stretch"
    color: str = "rgb"

    def __post_init__(self) -> None:
        if (self.resize, self.color) != ("stretch", "rgb"):
            raise ValueError(f"this release has no {self.resize!r} resize with {self.color!r} colour")

    def __call__(self, bgr: np.ndarray) -> np.ndarray:
        """(height, width, 3) uint8 BGR of any size -> (height, width, 3) uint8 RGB of `size_wh`."""
        width, height = self.size_wh
        # Bilinear alone skips pixels when it shrinks a side more than twofold, and an area filter is slow. Halving is
        # fast and exact. Past fourfold, sampling at twice the size reads 16 pixels for each one made, at a fixed cost.
        across, down = bgr.shape[1] / width, bgr.shape[0] / height
        if across > 4 or down > 4:
            bgr = cv2.resize(bgr, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
        elif across > 2 or down > 2:
            fx, fy = 0.5 if across > 2 else 1.0, 0.5 if down > 2 else 1.0
            bgr = cv2.resize(bgr, None, fx=fx, fy=fy, interpolation=cv2.INTER_LINEAR)
        return cv2.cvtColor(cv2.resize(bgr, self.size_wh, interpolation=cv2.INTER_LINEAR), cv2.COLOR_BGR2RGB)
