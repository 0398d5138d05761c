"""Quick checks of a frame: whether it can be judged at all, and how the view has moved since the last."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import cv2
import numpy as np

DARK = "dark"
GLARE = "glare"
BLURRED = "blurred"
_THUMBNAIL_SIDE = 192
_LEAST_THUMBNAIL_SIDE = 12
_MOTION_WH = (64, 64)
# Grey levels.
_DARKEST = 40
_WASHED = 115
_PALE = 150
_CLIPPED = 245
# A sharp frame's strongest edge has this contrast at least, and this share of what it has at a coarser scale.
_LEAST_EDGE = 14
_LEAST_SHARPNESS = 0.14
_COARSE_STEP = 4
_LEAST_PEAK = 0.2  # of the phase correlation, for a shift to be believed
_SAME_VIEW_CORRELATION = 0.8
_CUT_CORRELATION = 0.4


def thumbnail(bgr: np.ndarray) -> np.ndarray:
    """Return a small grey copy. Most pixels are passed over, which keeps edges sharp and takes next to no time."""
    height, width = bgr.shape[:2]
    scale = min(1.0, _THUMBNAIL_SIDE / max(height, width))
    size_wh = [max(_LEAST_THUMBNAIL_SIDE, round(side * scale)) for side in (width, height)]
    return cv2.cvtColor(cv2.resize(bgr, size_wh), cv2.COLOR_BGR2GRAY)


def flaw(grey: np.ndarray) -> str | None:
    """Say why a frame is unusable, from its thumbnail, or return None."""
    margin = len(grey) // 10  # at the top and bottom, where cameras print text
    grey = grey[margin : len(grey) - margin]
    share_up_to = cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel().cumsum() / grey.size  # each grey level
    if share_up_to[_DARKEST] > 0.99:
        return DARK
    all_pale = share_up_to[_PALE] < 0.02
    all_clipped = share_up_to[_CLIPPED] < 0.05
    # White paper behind a leaf is clipped too, but then the leaf itself still has dark tones.
    washed_out = share_up_to[_CLIPPED] < 0.5 and share_up_to[_WASHED] < 0.02
    if all_pale or all_clipped or washed_out:
        return GLARE
    for lines in (grey, cv2.transpose(grey)):  # each way, since motion blurs only one
        if _strongest_edge(lines, 1) < max(_LEAST_EDGE, _LEAST_SHARPNESS * _strongest_edge(lines, _COARSE_STEP)):
            return BLURRED
    return None


def _strongest_edge(lines: np.ndarray, step: int) -> float:
    """Return the largest second difference between lines that are `step` apart."""
    around = cv2.addWeighted(lines[2 * step :], 0.5, lines[: -2 * step], 0.5, 0)
    return 2 * cv2.norm(lines[step:-step], around, cv2.NORM_INF)


@dataclass(frozen=True, slots=True)
class Motion:
    """How the view has changed since the frame before."""

    shift_xy: tuple[float, float] | None = None  # of the scene, in frame widths and heights; None if it is unclear
    cut: bool = False  # nothing of the view before is left


class MotionEstimator:
    """Follows the whole scene's shift from frame to frame, by phase correlation."""

    def __init__(self) -> None:
        self._before: np.ndarray | None = None

    def __call__(self, grey: np.ndarray) -> Motion:
        doubled = cv2.resize(grey, (2 * _MOTION_WH[0], 2 * _MOTION_WH[1]))
        now = cv2.resize(doubled, _MOTION_WH, interpolation=cv2.INTER_AREA).astype(np.float32)
        now -= now.mean()
        before = self._before
        self._before = now
        if before is None:
            return Motion()
        (x, y), peak = cv2.phaseCorrelate(before * _window(), now * _window())
        shifted = _correlation(before, now, round(x), round(y))
        if peak >= _LEAST_PEAK and shifted >= _SAME_VIEW_CORRELATION:
            return Motion(shift_xy=(x / _MOTION_WH[0], y / _MOTION_WH[1]))
        return Motion(cut=max(_correlation(before, now, 0, 0), shifted) < _CUT_CORRELATION)


def _correlation(before: np.ndarray, now: np.ndarray, x: int, y: int) -> float:
    """Return the correlation of the part that two pictures share after a shift."""
    width, height = _MOTION_WH
    if abs(x) >= width or abs(y) >= height:  # phase correlation can say so of views that have nothing in common
        return 0.0
    first = before[max(0, -y) : height - max(0, y), max(0, -x) : width - max(0, x)]
    second = now[max(0, y) : height - max(0, -y), max(0, x) : width - max(0, -x)]
    first = (first - first.mean()).ravel()
    second = (second - second.mean()).ravel()
    return float(first @ second + 1) / float(np.sqrt((first @ first) * (second @ second)) + 1)


@functools.cache
def _window() -> np.ndarray:
    return cv2.createHanningWindow(_MOTION_WH, cv2.CV_32F)
