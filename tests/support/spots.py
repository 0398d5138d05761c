"""Drawn photos of round spots, whose outlines are known exactly."""

import cv2
import numpy as np

COLORS = {"rust": (20, 110, 235), "mildew": (225, 225, 225)}
# Settings under which a network learns the spots in seconds, and needs no download.
SMALL = {
    "model.pretrained": False,
    "model.stages": 2,
    "model.width": 0.25,
    "model.imgsz": "96x64",
    "train.batch_size": 8,
    "train.lr": 0.006,
    "train.epochs": 22,
    "train.augment": False,
    "export.max_drop": 10,
}


def draw_spots(rng, size_wh, count, radii):
    """A BGR photo, and for each spot its class index and polygon. Spots do not touch."""
    photo = rng.normal((50, 130, 60), 6, (*size_wh[::-1], 3)).clip(0, 255).astype(np.uint8)
    spots = []
    placed = []
    for _ in range(count):
        radius = rng.uniform(*radii)
        index = int(rng.integers(len(COLORS)))
        centre = rng.uniform(radius + 1, np.array(size_wh) - radius - 1)
        if all(np.hypot(*(centre - other)) > radius + reach + 3 for other, reach in placed):
            placed.append((centre, radius))
            angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
            polygon = centre + radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
            cv2.fillPoly(photo, [((polygon - 0.5) * 16).astype(np.int32)], list(COLORS.values())[index], shift=4)
            spots.append((index, polygon))
    return photo, spots


def write_spots(folder, sizes_wh, photos=(48, 12, 12), most=4, radii=(9, 16), names=tuple(COLORS)):
    """Write a dataset of YOLO polygons. Every sixth photo has no spot."""
    rng = np.random.default_rng(0)
    for split, total in zip(("train", "val", "test"), photos, strict=True):
        for part in ("images", "labels"):
            (folder / part / split).mkdir(parents=True)
        for number in range(total):
            size_wh = sizes_wh[number % len(sizes_wh)]
            photo, spots = draw_spots(rng, size_wh, 0 if number % 6 == 5 else most, radii)
            cv2.imwrite(str(folder / "images" / split / f"{number}.png"), photo)
            lines = (f"{index} {' '.join(map(str, (polygon / size_wh).ravel()))}\n" for index, polygon in spots)
            (folder / "labels" / split / f"{number}.txt").write_text("".join(lines))
    splits = "".join(f"{split}: images/{split}\n" for split in ("train", "val", "test"))
    (folder / "data.yaml").write_text(f"{splits}names: {list(names)}\n")
    return folder
