"""Drawn photos and in-memory datasets for the tests of splits, duplicates and the audit."""

import re
from pathlib import Path

import cv2
import numpy as np

from edgeplant.data.dataset import Dataset, Sample


def texture(seed, tint=(0, 0, 0), side=96):
    """A picture with structure at every scale, unlike that of any other seed."""
    random = np.random.default_rng(seed)
    layers = (random.normal(0, 22, (cells, cells)) for cells in (4, 9, 24))
    grey = 120 + sum(cv2.resize(layer, (side, side), interpolation=cv2.INTER_CUBIC) for layer in layers)
    return (grey[..., None] + tint).clip(0, 255).astype(np.uint8)


def save(path, pixels, quality=90):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels, (cv2.IMWRITE_JPEG_QUALITY, quality) if path.suffix == ".jpg" else ())
    return path


def sample(name, root=Path("/nowhere"), **fields):
    """A sample labelled by its folder."""
    fields = {"labels": (Path(name).parent.name,), "size_wh": (96, 96), "digest": name} | fields
    return Sample(path=root / name, name=name, **fields)


def dataset_of(samples, kind="labels"):
    classes = tuple(sorted({label for each in samples for label in each.labels}))
    return Dataset(Path("/nowhere"), "folders", kind, classes, tuple(samples))


def scanned(text):
    """Read the QR code in what a terminal was sent."""
    halves = {" ": (255, 255), "\u2580": (0, 255), "\u2584": (255, 0), "\u2588": (0, 0)}
    lines = [[halves[each] for each in line] for line in re.findall("231m(.*?)\x1b", text)]
    modules = np.uint8(lines).transpose(0, 2, 1).reshape(2 * len(lines), -1)
    return cv2.QRCodeDetector().detectAndDecode(modules.repeat(6, 0).repeat(6, 1))[0]
