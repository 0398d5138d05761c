"""Draws the app's icon: a spotted leaf."""

from __future__ import annotations

import cv2
import numpy as np

THEME_COLOUR = "#0b4a24"
_GROUND = (0x24, 0x4A, 0x0B)  # BGR, like the next two
_LEAF = (255, 255, 255)
_SPOT = (0, 140, 245)
_CANVAS = 1024
# Places are along and across the leaf, from its middle, in half its length.
_HALF_LENGTH = 0.33  # of the icon's side. Android cuts away all that is over 0.4 from the middle.
_HALF_WIDTH = 0.56
_SPOTS = ((-0.18, 0.28, 0.15), (0.16, 0.26, 0.08), (0.42, 0.17, 0.05), (-0.35, -0.27, 0.07))  # each with its radius


def icon_png(side: int) -> bytes:
    canvas = np.full((_CANVAS, _CANVAS, 3), _GROUND, np.uint8)
    along = np.linspace(-0.85, 1, 60)
    across = _HALF_WIDTH * np.sin(np.linspace(0, 1, len(along)) ** 0.8 * np.pi)
    outline = [*map(_point, along, across), *map(_point, along[::-1], -across[::-1])]
    cv2.fillPoly(canvas, [np.array(outline)], _LEAF, cv2.LINE_AA)
    cv2.line(canvas, _point(-1.1, 0), _point(-0.8, 0), _LEAF, 34, cv2.LINE_AA)
    cv2.line(canvas, _point(-0.62, 0), _point(0.55, 0), _GROUND, 18, cv2.LINE_AA)
    for spot_along, spot_across, radius in _SPOTS:
        radius_pixels = round(radius * _HALF_LENGTH * _CANVAS)
        cv2.circle(canvas, _point(spot_along, spot_across), radius_pixels, _SPOT, cv2.FILLED, cv2.LINE_AA)
    return cv2.imencode(".png", cv2.resize(canvas, (side, side), interpolation=cv2.INTER_AREA))[1].tobytes()


def _point(along: float, across: float) -> tuple[int, int]:
    """The leaf points to the upper right."""
    scale = _HALF_LENGTH * _CANVAS / 2**0.5
    return round(_CANVAS / 2 + scale * (along + across)), round(_CANVAS / 2 - scale * (along - across))
