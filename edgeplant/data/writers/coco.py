"""Write COCO JSON, laid out as CVAT exports it: images/SPLIT/ and annotations/instances_SPLIT.json."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Dataset, Shape
from edgeplant.data.masks import shape_mask
from edgeplant.data.outlines import clipped_polygon, polygon_area
from edgeplant.data.writers.common import region_classes, regions, with_parents, write_photos


def write(dataset: Dataset, folder: Path) -> Counter[str]:
    changes: Counter[str] = Counter()
    id_of = {name: number for number, name in enumerate(region_classes(dataset), 1)}
    categories = [{"id": number, "name": name, "supercategory": ""} for name, number in id_of.items()]
    documents: dict[str | None, dict[str, Any]] = {
        split: {"info": {}, "licenses": [], "categories": categories, "images": [], "annotations": []}
        for split in dataset.split_sizes()
    }
    for image_id, (sample, photo) in enumerate(write_photos(dataset, folder, changes), 1):
        images = documents[sample.split]["images"]
        annotations = documents[sample.split]["annotations"]
        width, height = sample.size_wh
        images.append({"id": image_id, "file_name": photo.name, "width": width, "height": height})
        for shape in regions(sample, changes):
            # Ids start at 1, since COCO's evaluation takes 0 for "no match".
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": id_of[shape.label]}
            annotations.append(ids | _geometry(shape, sample.size_wh))
    for split, document in documents.items():
        with_parents(folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(document))
    return changes


def _geometry(shape: Shape, size_wh: tuple[int, int]) -> dict[str, Any]:
    left, top, right, bottom = shape.xyxy
    parts = (clipped_polygon(polygon, size_wh) for polygon in shape.polygons)
    polygons = [part.round(3).ravel().tolist() for part in parts if len(part) >= 3]
    area = shape_mask(shape, size_wh).sum() if shape.has_outline else (right - left) * (bottom - top)
    # More tools read polygons than run lengths, so a mask's region is a polygon unless it has holes.
    exact = shape.rle is None or (len(polygons) > 0 and polygon_area(shape.polygons) == area)
    return {
        "bbox": [round(value, 3) for value in (left, top, right - left, bottom - top)],
        "area": round(float(area), 3),
        "segmentation": polygons if exact else {"size": size_wh[::-1], "counts": shape.rle},
        "iscrowd": int(shape.crowd),
    }
