"""The dataset writers share how photos go into images/SPLIT/, and which regions each photo has."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from edgeplant.data.dataset import BACKGROUND, Dataset, Sample, Shape
from edgeplant.data.masks import instances
from edgeplant.data.outlines import clipped_box
from edgeplant.data.safe_names import photo_stems
from edgeplant.runtime.photos import copy_plainly, is_plain
from edgeplant.runtime.progress import track

OUTSIDE = "shapes left out, since they have no area inside their photo"
_ROUNDING_PIXELS = 0.5  # a box that clipping moves by no more than this does not count as cut


def write_photos(dataset: Dataset, folder: Path, changes: Counter[str]) -> Iterator[tuple[Sample, Path]]:
    """Write each photo to images/SPLIT/, and yield it with its new path. Stems are unique in a split."""
    stems = photo_stems(dataset)
    for sample in track(dataset.samples, "Converting", len(dataset.samples)):
        path = copy_plainly(sample.path, with_parents(folder / "images" / str(sample.split) / stems[sample.name]))
        if not is_plain(sample.path):
            changes["photos saved again as upright 8-bit JPEG or PNG, which all tools read alike"] += 1
        if path.stem != sample.path.stem:
            changes["photos renamed, since their names clash or are not valid on every system"] += 1
        yield sample, path


def with_parents(path: Path) -> Path:
    """Create the folders above a path, and return the path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def region_classes(dataset: Dataset) -> list[str]:
    """Return the classes that regions can have, which leaves out a mask's background."""
    return [name for name in dataset.classes if dataset.kind != "masks" or name != BACKGROUND]


def regions(sample: Sample, changes: Counter[str]) -> Iterator[Shape]:
    """Yield a photo's shapes, or its mask's connected regions, with their boxes cut to the photo."""
    for shape in instances(sample):
        box = clipped_box(shape.xyxy, sample.size_wh)
        left, top, right, bottom = box
        if right <= left or bottom <= top:
            changes[OUTSIDE] += 1
            continue
        if any(abs(new - old) > _ROUNDING_PIXELS for new, old in zip(box, shape.xyxy, strict=True)):
            changes["shapes cut at the edge of their photo"] += 1
        yield replace(shape, xyxy=box)
