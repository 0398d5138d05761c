"""Write palette PNGs whose pixel values are class numbers: images/SPLIT/, masks/SPLIT/ and classes.txt."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import numpy as np

from edgeplant.data.class_maps import paint_regions
from edgeplant.data.dataset import BACKGROUND, Dataset, Sample
from edgeplant.data.masks import class_mask, shape_mask, warn_of_rectangles
from edgeplant.data.writers.common import OUTSIDE, regions, with_parents, write_photos
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.masks import Mask
from edgeplant.runtime.segments import MAX_CLASSES, save_class_png


def write(dataset: Dataset, folder: Path) -> Counter[str]:
    boxes = [(sample, shape) for sample in dataset.samples for shape in sample.shapes if not shape.has_outline]
    if boxes:
        sample, shape = boxes[0]
        raise EdgeplantError(
            f"{dataset.root} has shapes that are only boxes ({len(boxes):,}, such as {shape.label!r} in "
            f"{sample.name}). As masks they would mark healthy tissue as lesion. Draw their outlines, "
            "drop their classes with --label-map, or convert --to yolo or coco."
        )
    classes = list(dict.fromkeys((BACKGROUND, *dataset.classes)))
    if len(classes) > MAX_CLASSES:
        raise EdgeplantError(f"{dataset.root} has more classes than a mask's {MAX_CLASSES}. Convert --to coco.")
    changes: Counter[str] = Counter()
    warn_of_rectangles(dataset.samples)
    for sample, photo in write_photos(dataset, folder, changes):
        indices = class_mask(sample, classes) if sample.mask else _paint_outlines(sample, classes, changes)
        save_class_png(indices, len(classes), with_parents(folder / "masks" / photo.parent.name / f"{photo.stem}.png"))
    (folder / "classes.txt").write_text("".join(f"{name}\n" for name in classes), encoding="utf-8")
    return changes


def _paint_outlines(sample: Sample, classes: list[str], changes: Counter[str]) -> np.ndarray:
    shapes = list(regions(sample, changes))
    masks = [Mask.of(shape_mask(shape, sample.size_wh), (0, 0)) for shape in shapes]
    class_ids = [classes.index(shape.label) for shape in shapes]
    indices, overlapping = paint_regions(zip(masks, class_ids, strict=True), sample.size_wh)
    changes += Counter(
        {
            OUTSIDE: sum(not mask.area for mask in masks),
            "shapes painted over larger ones, since a mask has one class a pixel and no instances": overlapping,
            "crowd regions painted as ordinary ones": sum(shape.crowd for shape in shapes),
        }
    )
    return indices
