"""Unlabelled photos for field-leaves: the leaves in PlantDoc's train photos that field-leaves does not have."""

from collections import defaultdict
from pathlib import Path

import cv2

LEAST_SIDE = 32
SAME_BOX_PX = 3


def write_pool(data: Path, out: Path) -> None:
    """Cut out the leaves. A photo that gave field-leaves a val or test leaf gives none."""
    taken = defaultdict(list)
    held_out = set()
    for leaf in data.glob("field-leaves/*/*/*.jpg"):
        stem, *box = leaf.stem.split("_")
        taken[stem].append([int(number) for number in box])
        if leaf.parts[-3] != "train":
            held_out.add(stem)

    out.mkdir(parents=True)
    for photo in sorted(data.glob("plantdoc/train/images/*")):
        if photo.stem in held_out:
            continue
        bgr = cv2.imread(str(photo))
        labels = data / "plantdoc/train/labels" / f"{photo.stem}.txt"
        for line in labels.read_text().splitlines():
            box = _pixel_box(line, bgr.shape[1], bgr.shape[0])
            x, y, width, height = box
            if min(width, height) >= LEAST_SIDE and not any(_is_same(box, other) for other in taken[photo.stem]):
                cv2.imwrite(str(out / f"{photo.stem}_{x}_{y}_{width}_{height}.jpg"), bgr[y : y + height, x : x + width])


def _pixel_box(yolo_line: str, photo_width: int, photo_height: int) -> list[int]:
    """Left, top, width and height."""
    _, centre_x, centre_y, width, height = map(float, yolo_line.split())
    left = max(0, round((centre_x - width / 2) * photo_width))
    top = max(0, round((centre_y - height / 2) * photo_height))
    return [left, top, round(width * photo_width), round(height * photo_height)]


def _is_same(box: list[int], other: list[int]) -> bool:
    return all(abs(mine - theirs) <= SAME_BOX_PX for mine, theirs in zip(box[:3], other[:3], strict=True))
