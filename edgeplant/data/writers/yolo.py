"""Write Ultralytics' YOLO format: data.yaml, images/SPLIT/ and labels/SPLIT/."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import numpy as np
import yaml

from edgeplant.data.dataset import Dataset, Shape
from edgeplant.data.masks import shape_mask
from edgeplant.data.outlines import clipped_polygon, joined, trace
from edgeplant.data.writers.common import OUTSIDE, region_classes, regions, with_parents, write_photos


def write(dataset: Dataset, folder: Path) -> Counter[str]:
    changes: Counter[str] = Counter()
    index_of = {name: index for index, name in enumerate(region_classes(dataset))}
    # Ultralytics takes boxes or polygons, not both, and a box written as a polygon would pass for an outline.
    outlined = all(shape.has_outline or shape.crowd for sample in dataset.samples for shape in sample.shapes)
    for sample, photo in write_photos(dataset, folder, changes):
        lines = []
        for shape in regions(sample, changes):
            if shape.crowd:
                changes["crowd regions left out, since YOLO has none"] += 1
                continue
            points = _polygon(shape, sample.size_wh, changes) if outlined else _box(shape, changes)
            if len(points):
                numbers = (f"{value:.7f}" for value in (points / sample.size_wh).ravel())
                lines.append(f"{index_of[shape.label]} {' '.join(numbers)}\n")
        with_parents(folder / "labels" / photo.parent.name / f"{photo.stem}.txt").write_text("".join(lines))
    splits = {split: f"images/{split}" for split in dataset.split_sizes()}
    text = yaml.safe_dump({**splits, "names": dict(enumerate(index_of))}, sort_keys=False, allow_unicode=True)
    (folder / "data.yaml").write_text(text, encoding="utf-8")
    return changes


def _box(shape: Shape, changes: Counter[str]) -> np.ndarray:
    """Return a shape's box as (2, 2): the centre, then the size."""
    if shape.has_outline:
        changes["outlines written as boxes, since other shapes are only boxes and YOLO cannot mix the two"] += 1
    corners = np.reshape(shape.xyxy, (2, 2))
    return np.array([corners.mean(axis=0), corners[1] - corners[0]])


def _polygon(shape: Shape, size_wh: tuple[int, int], changes: Counter[str]) -> np.ndarray:
    """Return a shape's outline as one polygon, (points, 2). It has no points if it lies outside the photo."""
    if len(shape.polygons) == 1 and shape.rle is None:
        parts = [clipped_polygon(shape.polygons[0], size_wh)]
        holes = False
    else:  # traced, since parts that overlap would cancel once joined
        parts, holes = trace(shape_mask(shape, size_wh))
    if not parts or len(parts[0]) < 3:
        changes[OUTSIDE] += 1
        return np.empty((0, 2))
    if holes:
        changes["shapes with their holes filled, since YOLO polygons have none"] += 1
    if len(parts) > 1:
        changes["shapes with their parts joined by hairlines, since YOLO has one polygon a shape"] += 1
    return joined(parts)
