"""Labels beside the points of a scatter plot, which cover neither each other nor a point."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

# Lengths are in points, of which an inch has 72.
_FONT_SIZE = 8.5
_DIGIT_WIDTH = 0.64 * _FONT_SIZE
_PADDING = 1.0
_STEP = 9.0  # from one ring of places around a point to the next
_DIRECTIONS = np.array([(0, 1), (1, 0), (-1, 0), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)])  # the best first


@dataclass(frozen=True)
class PointLabel:
    text: str
    xy: tuple[float, float]  # in the data's units
    radius: float  # of its marker
    color: str
    rings: int  # of places that it may take, or else be left out. Beyond the first, a line leads to its point.


def label_points(axes: Axes, labels: Sequence[PointLabel]) -> None:
    """Give each label in turn the nearest free place, if it has one. The figure's layout must be final."""
    to_points = 72 / axes.figure.dpi
    centres = axes.transData.transform([label.xy for label in labels]) * to_points
    radii = np.array([[label.radius] for label in labels])
    frame = np.multiply(axes.bbox.extents, to_points)
    taken = np.hstack([centres - radii, centres + radii])  # (boxes, xyxy)
    for label, centre in zip(labels, centres, strict=True):
        half = np.array([len(label.text) * _DIGIT_WIDTH, _FONT_SIZE]) / 2 + _PADDING
        rings = range(label.rings)
        offsets = np.concatenate([(half + label.radius + 0.1 + ring * _STEP) * _DIRECTIONS for ring in rings])
        boxes = np.hstack([centre + offsets - half, centre + offsets + half])
        is_inside = (boxes[:, :2] >= frame[:2]).all(axis=1) & (boxes[:, 2:] <= frame[2:]).all(axis=1)
        overlaps = ((boxes[:, None, :2] < taken[:, 2:]) & (boxes[:, None, 2:] > taken[:, :2])).all(axis=2)
        free = np.flatnonzero(is_inside & ~np.any(overlaps, axis=1))
        if not len(free):
            continue
        place = free[0]
        taken = np.vstack([taken, boxes[place]])
        line = {"arrowstyle": "-", "color": label.color, "linewidth": 0.5, "shrinkA": 0, "shrinkB": label.radius}
        axes.annotate(
            label.text,
            label.xy,
            tuple(offsets[place]),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=_FONT_SIZE,
            color=label.color,
            bbox={"pad": 0, "facecolor": "none", "edgecolor": "none"},  # at which the line ends
            arrowprops=line if place >= len(_DIRECTIONS) else None,
            zorder=4,
        )
