"""A quick check of whether a photo or a frame can be judged at all."""

from __future__ import annotations

import cv2
import numpy as np

DARK = "dark"
GLARE = "glare"
BLURRED = "blurred"
_THUMBNAIL_SIDE = 192
_LEAST_THUMBNAIL_SIDE = 12
# Grey levels.
_DARKEST = 40
_WASHED = 115
_PALE = 150
_CLIPPED = 245
# A sharp frame's strongest edge has this contrast at least, and this share of what it has at a coarser scale.
_LEAST_EDGE = 14
_LEAST_SHARPNESS = 0.14
_COARSE_STEP = 4
# A photo is blank if a grid of its pixels is nearly all dark, or spans no more than this many grey levels.
_GRID_WH = (16, 16)
_FLAT = 20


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
    # A pale leaf in close-up has no dark tones either, but none of it is clipped.
    all_pale = share_up_to[_PALE] < 0.02 and share_up_to[_CLIPPED] < 0.98
    all_clipped = share_up_to[_CLIPPED] < 0.05
    # White paper behind a leaf is clipped too, but then the leaf itself still has dark tones.
    washed_out = share_up_to[_CLIPPED] < 0.5 and share_up_to[_WASHED] < 0.02
    if all_pale or all_clipped or washed_out:
        return GLARE
    for lines in (grey, cv2.transpose(grey)):  # each way, since motion blurs only one
        if _strongest_edge(lines, 1) < max(_LEAST_EDGE, _LEAST_SHARPNESS * _strongest_edge(lines, _COARSE_STEP)):
            return BLURRED
    return None


def is_blank(bgr: np.ndarray) -> bool:
    """Whether a photo seems to show nothing at all, being black or of one tone. It takes a few microseconds."""
    height, width = bgr.shape[:2]
    greens = sorted(bgr[height // 8 :: height // 4 + 1, width // 8 :: width // 4 + 1, 1].tobytes())
    if greens[len(greens) * 3 // 4] > _DARKEST + _FLAT and greens[-1] - greens[0] > 2 * _FLAT:
        return False  # as these few pixels show for most photos
    grid = cv2.resize(bgr, _GRID_WH, interpolation=cv2.INTER_NEAREST_EXACT)
    levels = np.sort(cv2.cvtColor(grid, cv2.COLOR_BGR2GRAY), axis=None)
    return bool(levels[len(levels) * 95 // 100] <= _DARKEST or levels[-1] - levels[0] <= _FLAT)


def _strongest_edge(lines: np.ndarray, step: int) -> float:
    """Return the largest second difference between lines that are `step` apart."""
    around = cv2.addWeighted(lines[2 * step :], 0.5, lines[: -2 * step], 0.5, 0)
    return 2 * cv2.norm(lines[step:-step], around, cv2.NORM_INF)
