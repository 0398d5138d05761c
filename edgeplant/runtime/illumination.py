"""Correct for field light. Each function takes and gives (height, width, 3) uint8 RGB, at the model's input size."""

from __future__ import annotations

import cv2
import numpy as np

CLIP_LIMIT = 2.0
MAX_GAIN = 4.0
_GRID = 24  # cells along the longer side, in which Retinex estimates the light
_SURROUNDS = (1.0, 3.0, 8.0)  # the sigmas of its Gaussians, in cells
_TARGET_GREY = 120.0  # the level that it brings each surround to


def grey_world(rgb: np.ndarray) -> np.ndarray:
    """Scale the channels to one mean."""
    means = np.maximum(cv2.mean(rgb)[:3], 1.0)
    return cv2.transform(rgb, np.diag(np.minimum(means.mean() / means, MAX_GAIN)))


def retinex(rgb: np.ndarray) -> np.ndarray:
    """Apply multi-scale Retinex to intensity alone, which keeps hue (Petro, Sbert and Morel, 2014).

    Unlike theirs, it has a fixed gain and stretches no histogram, so that an even leaf stays even.
    """
    size_wh = rgb.shape[1::-1]
    scale = _GRID / max(rgb.shape[:2])
    grid_wh = [max(1, round(side * scale)) for side in size_wh]
    small = cv2.resize(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), grid_wh, interpolation=cv2.INTER_AREA).astype(np.float32)
    first, second, third = (cv2.GaussianBlur(small + 1, (0, 0), sigma) for sigma in _SURROUNDS)
    gain = np.minimum(_TARGET_GREY / np.cbrt(first * second * third), MAX_GAIN)
    return cv2.multiply(rgb, cv2.cvtColor(cv2.resize(gain, size_wh), cv2.COLOR_GRAY2RGB), dtype=cv2.CV_8U)


def clahe(rgb: np.ndarray, grid: int) -> np.ndarray:
    """Apply contrast-limited histogram equalisation to luma, in grid x grid tiles."""
    planes = cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)
    planes[..., 0] = cv2.createCLAHE(CLIP_LIMIT, (grid, grid)).apply(planes[..., 0])
    return cv2.cvtColor(planes, cv2.COLOR_YCrCb2RGB)
