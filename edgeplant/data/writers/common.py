"""What the writers share: the photos in images/SPLIT/, and the regions to write for each."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2

from edgeplant.data.dataset import BACKGROUND, Dataset, Sample, Shape
from edgeplant.data.masks import instances
from edgeplant.data.outlines import clipped_box
from edgeplant.data.safe_names import photo_stems
from edgeplant.runtime.photos import open_image, read_photo
from edgeplant.runtime.progress import track

OUTSIDE = "shapes left out, since they have no area inside their photo"
_PLAIN_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG"}
_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".heic", ".heif")


def write_photos(dataset: Dataset, folder: Path, changes: Counter[str]) -> Iterator[tuple[Sample, Path]]:
    """Write each photo to images/SPLIT/, and yield it with its new path. Stems are unique in a split."""
    stems = photo_stems(dataset)
    for sample in track(dataset.samples, "Converting", len(dataset.samples)):
        plain, suffix = _is_plain(sample.path), sample.path.suffix.lower()
        if not plain:
            suffix = ".jpg" if suffix in _LOSSY_SUFFIXES else ".png"
        path = made_room_for(folder / "images" / str(sample.split) / (stems[sample.name] + suffix))
        if plain:
            shutil.copyfile(sample.path, path)
        else:
            changes["photos saved again as upright 8-bit JPEG or PNG, which all tools read alike"] += 1
            quality = [cv2.IMWRITE_JPEG_QUALITY, 95] if suffix == ".jpg" else []
            path.write_bytes(cv2.imencode(suffix, read_photo(sample.path), quality)[1].tobytes())
        if path.stem != sample.path.stem:
            changes["photos renamed, since their names clash or are not valid on every system"] += 1
        yield sample, path


def made_room_for(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def region_classes(dataset: Dataset) -> list[str]:
    """The classes that regions can have: a mask's background is none."""
    return [name for name in dataset.classes if dataset.kind != "masks" or name != BACKGROUND]


def regions(sample: Sample, changes: Counter[str]) -> Iterator[Shape]:
    """A photo's shapes, or its mask's connected regions, with their boxes cut to the photo."""
    for shape in instances(sample):
        left, top, right, bottom = box = clipped_box(shape.xyxy, sample.size_wh)
        if right <= left or bottom <= top:
            changes[OUTSIDE] += 1
            continue
        if any(abs(new - old) > 0.5 for new, old in zip(box, shape.xyxy, strict=True)):
            changes["shapes cut at the edge of their photo"] += 1
        yield replace(shape, xyxy=box)


def _is_plain(path: Path) -> bool:
    """Whether every tool sees the same pixels in this file: an 8-bit JPEG or PNG, named so, that needs no turning."""
    if (expected := _PLAIN_FORMATS.get(path.suffix.lower())) is None:
        return False
    with open_image(path) as image:
        return image.format == expected and image.mode in ("RGB", "L") and image.getexif().get(0x0112, 1) == 1
