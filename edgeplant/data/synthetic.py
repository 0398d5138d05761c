"""Draw synthetic leaves, for the demo, the manual and the tests."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np


@dataclass(frozen=True)
class _Marks:
    """How one class's lesions look."""

    count: tuple[int, int]  # from, and below
    radius: tuple[float, float]  # as a share of the photo's side
    bgr: tuple[int, int, int]
    halo_bgr: tuple[int, int, int] | None = None


_MARKS = {
    "blight": _Marks(count=(1, 4), radius=(0.05, 0.11), bgr=(30, 50, 80), halo_bgr=(60, 160, 170)),
    "healthy": _Marks(count=(0, 1), radius=(0.0, 0.0), bgr=(0, 0, 0)),
    "mildew": _Marks(count=(4, 10), radius=(0.025, 0.06), bgr=(195, 210, 200)),
    "rust": _Marks(count=(8, 24), radius=(0.012, 0.026), bgr=(25, 120, 220)),
}
CLASSES = tuple(_MARKS)


def draw_leaf(label: str, rng: np.random.Generator, side: int = 128) -> np.ndarray:
    """Draw one leaf on soil, at a random angle and in random light, as (side, side, 3) uint8 BGR."""
    return draw_leaf_and_mask(label, rng, side)[0]


def draw_leaf_and_mask(label: str, rng: np.random.Generator, side: int = 128) -> tuple[np.ndarray, np.ndarray]:
    """Return the photo of `draw_leaf`, and a (side, side) uint8 mask: 0 for soil, 1 for leaf and 2 for lesion."""
    soil = rng.uniform((40, 55, 65), (80, 100, 125)) + rng.normal(0, 12, (8, 8, 1))
    leaf = np.full((side, side, 3), rng.uniform((30, 105, 35), (70, 165, 90)), np.float32)
    middle = side // 2
    half_length = side * rng.uniform(0.38, 0.47)
    half_width = side * rng.uniform(0.2, 0.3)
    vein = (leaf[0, 0] * 1.25).tolist()
    cv2.line(leaf, (0, middle), (side, middle), vein)
    for x in range(side // 8, side, side // 8):
        cv2.polylines(leaf, [np.array([(x + side // 4, 0), (x, middle), (x + side // 4, side)])], False, vein)

    marks = _MARKS[label]
    mask = np.ones((side, side), np.uint8)
    for _ in range(rng.integers(*marks.count)):
        centre = (middle + rng.uniform(-0.6, 0.6, 2) * (half_length, half_width)).astype(int).tolist()
        axes = np.maximum(1, side * rng.uniform(*marks.radius, size=2))
        angle = rng.uniform(0, 180)
        for scale, paint in ((1.4, marks.halo_bgr), (1.0, marks.bgr)):
            if paint:
                shade = (np.array(paint) * rng.uniform(0.85, 1.1)).tolist()
                radii = (axes * scale).round().astype(int).tolist()
                cv2.ellipse(leaf, centre, radii, angle, 0, 360, shade, -1)
                cv2.ellipse(mask, centre, radii, angle, 0, 360, [2], -1)

    y, x = np.mgrid[:side, :side] - middle
    inside = (np.abs(y) < half_width * (1 - (x / half_length) ** 2)).astype(np.float32)
    pose = cv2.getRotationMatrix2D((middle, middle), rng.uniform(0, 360), 1.0)
    pose[:, 2] = pose[:, 2] + rng.uniform(-0.06, 0.06, 2) * side
    alpha = cv2.warpAffine(inside, pose, (side, side))[..., None]
    photo = alpha * cv2.warpAffine(leaf, pose, (side, side)) + (1 - alpha) * cv2.resize(soil, (side, side))
    photo = cv2.GaussianBlur(photo, (3, 3), 0) * rng.uniform(0.75, 1.2) + rng.normal(0, 4, photo.shape)
    posed_mask = cv2.warpAffine(mask * inside.astype(np.uint8), pose, (side, side), flags=cv2.INTER_NEAREST)
    return photo.clip(0, 255).astype(np.uint8), posed_mask


def draw_dataset(folder: Path, per_class: Mapping[str, int] | None = None, seed: int = 0) -> None:
    """Write `SPLIT/CLASS/*.jpg`. `per_class` gives each split's photos of each class."""
    rng = np.random.default_rng(seed)
    if not per_class:
        per_class = {"train": 80, "val": 40, "test": 40}
    for split, count in per_class.items():
        for label in CLASSES:
            (folder / split / label).mkdir(parents=True)
            for number in range(count):
                jpeg = cv2.imencode(".jpg", draw_leaf(label, rng))[1]
                (folder / split / label / f"synthetic-{number:03}.jpg").write_bytes(jpeg.tobytes())


def draw_masked_dataset(folder: Path, per_class: Mapping[str, int], side: int = 128, seed: int = 0) -> None:
    """Write `images/SPLIT/*.jpg`, `masks/SPLIT/*.png` and `classes.txt`: background, leaf and each disease."""
    rng = np.random.default_rng(seed)
    names = ["background", "leaf", *(label for label in CLASSES if label != "healthy")]
    for split, count in per_class.items():
        for part in ("images", "masks"):
            (folder / part / split).mkdir(parents=True)
        for number, label in enumerate(CLASSES * count):
            photo, mask = draw_leaf_and_mask(label, rng, side)
            if label in names:
                mask[mask == 2] = names.index(label)
            stem = f"synthetic-{number:03}"
            (folder / "images" / split / f"{stem}.jpg").write_bytes(cv2.imencode(".jpg", photo)[1].tobytes())
            (folder / "masks" / split / f"{stem}.png").write_bytes(cv2.imencode(".png", mask)[1].tobytes())
    (folder / "classes.txt").write_text("\n".join(names), encoding="utf-8")
