"""The peer for severity: each pixel gets the class that its colour most often has in the train masks."""

from collections.abc import Iterable

import cv2
import numpy as np

LEVELS = 32  # of each channel
SMOOTHING_PX = 5


def _colour_index(bgr: np.ndarray) -> np.ndarray:
    """(height, width), counting from 0 to LEVELS ** 3 - 1."""
    levels = cv2.medianBlur(bgr, SMOOTHING_PX) // (256 // LEVELS)
    return np.ravel_multi_index(tuple(np.moveaxis(levels, -1, 0)), (LEVELS,) * 3)


class ColourRule:
    def __init__(self, masked: Iterable[tuple[np.ndarray, np.ndarray]], classes: int) -> None:
        """Learn from pairs of a BGR photo and its class indices, (height, width)."""
        counts = np.zeros(LEVELS**3 * classes, int)
        for bgr, truth in masked:
            counts += np.bincount((_colour_index(bgr) * classes + truth).ravel(), minlength=len(counts))
        self._class_of_colour = counts.reshape(-1, classes).argmax(axis=1).astype(np.uint8)

    def segment(self, bgr: np.ndarray) -> np.ndarray:
        return self._class_of_colour[_colour_index(bgr)]
