"""Drawn leaves on soil, with spots whose outlines are known exactly."""

import cv2
import numpy as np

from tests.support.spots import COLORS, draw_spots

NAMES = ("leaf", *COLORS)


def draw_leaf(rng, spots, size_wh=(112, 80)):
    """A BGR photo, and each shape's index into NAMES with its polygon."""
    photo = rng.normal((60, 70, 110), 6, (*size_wh[::-1], 3)).clip(0, 255).astype(np.uint8)
    x, y = rng.integers(2, 14, 2)
    width, height = np.subtract(size_wh, 16)
    photo[y : y + height, x : x + width], found = draw_spots(rng, (width, height), spots, (6, 10))
    outline = np.array([(0, 0), (width / 2, 0), (width, 0), (width, height), (0, height), (0, 1), (1, 1)])
    shapes = [(0, outline), *((index + 1, polygon) for index, polygon in found)]
    return photo, [(index, polygon + np.array([x, y])) for index, polygon in shapes]


def write_leaves(folder):
    """Write a dataset of YOLO polygons. Every fourth leaf is clean."""
    rng = np.random.default_rng(0)
    for split, total in (("train", 40), ("val", 12), ("test", 12)):
        for part in ("images", "labels"):
            (folder / part / split).mkdir(parents=True)
        for number in range(total):
            photo, shapes = draw_leaf(rng, 0 if number % 4 == 3 else 4)
            cv2.imwrite(str(folder / "images" / split / f"{number}.png"), photo)
            lines = (f"{i} {' '.join(map(str, (polygon / photo.shape[1::-1]).ravel()))}\n" for i, polygon in shapes)
            (folder / "labels" / split / f"{number}.txt").write_text("".join(lines))
    (folder / "classes.txt").write_text("\n".join(NAMES))
    return folder
