"""How the view has moved since the last frame."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import cv2
import numpy as np

MOTION_WH = (64, 64)
_LEAST_PEAK = 0.2  # of the phase correlation, for a shift to be believed
_SAME_VIEW_CORRELATION = 0.8
_CUT_CORRELATION = 0.4


@dataclass(frozen=True, slots=True)
class Motion:
    """How the view has changed since the frame before."""

    shift_xy: tuple[float, float] | None = None  # of the scene, in frame widths and heights; None if it is unclear
    cut: bool = False  # nothing of the view before is left


class MotionEstimator:
    """Follows the whole scene's shift from frame to frame, by phase correlation."""

    def __init__(self) -> None:
        self.before: np.ndarray | None = None  # the last frame, small and less its mean

    def __call__(self, grey: np.ndarray) -> Motion:
        doubled = cv2.resize(grey, (2 * MOTION_WH[0], 2 * MOTION_WH[1]))
        now = cv2.resize(doubled, MOTION_WH, interpolation=cv2.INTER_AREA).astype(np.float32)
        now -= now.mean()
        before = self.before
        self.before = now
        if before is None:
            return Motion()
        (x, y), peak = cv2.phaseCorrelate(before * _window(), now * _window())
        shifted = _correlation(before, now, round(x), round(y))
        if peak >= _LEAST_PEAK and shifted >= _SAME_VIEW_CORRELATION:
            return Motion(shift_xy=(x / MOTION_WH[0], y / MOTION_WH[1]))
        return Motion(cut=max(_correlation(before, now, 0, 0), shifted) < _CUT_CORRELATION)


def _correlation(before: np.ndarray, now: np.ndarray, x: int, y: int) -> float:
    """Return the correlation of the part that two pictures share after a shift."""
    width, height = MOTION_WH
    if abs(x) >= width or abs(y) >= height:  # phase correlation can say so of views that have nothing in common
        return 0.0
    first = before[max(0, -y) : height - max(0, y), max(0, -x) : width - max(0, x)]
    second = now[max(0, y) : height - max(0, -y), max(0, x) : width - max(0, -x)]
    first = (first - first.mean()).ravel()
    second = (second - second.mean()).ravel()
    return float(first @ second + 1) / float(np.sqrt((first @ first) * (second @ second)) + 1)


@functools.cache
def _window() -> np.ndarray:
    return cv2.createHanningWindow(MOTION_WH, cv2.CV_32F)
