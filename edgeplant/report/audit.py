"""An audit's findings, as JSON and as a page with thumbnails."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgeplant.data.checks import BadBox, ThinClass, Together
from edgeplant.data.dataset import Dataset, Sample, Shape, Skipped
from edgeplant.metrics.label_noise import LabelCheck
from edgeplant.report.pages import data_uri, write_page
from edgeplant.runtime.photos import read_photo

# These bound the page; audit.json holds everything.
MOST_SHOWN = 60  # photos or sets of them, under one heading
MOST_IN_A_SET = 4
MOST_ROWS = 200
_THUMBNAIL_PIXELS = 144
_BOX_MARGIN_PIXELS = 12
_BOX_COLOUR_BGR = (200, 0, 255)
_JPEG_QUALITY = 75


@dataclass(frozen=True)
class Audit:
    """What `data audit` found in a dataset, and the photos that it would leave out."""

    dataset: Dataset
    duplicates: tuple[Together, ...]
    groups_across_splits: tuple[Together, ...]
    bad_boxes: tuple[BadBox, ...]
    thin_classes: tuple[ThinClass, ...]
    similar_names: tuple[tuple[str, str], ...]
    labels: LabelCheck
    exclusions: tuple[Skipped, ...]

    def __repr__(self) -> str:
        return f"<Audit of {self.dataset.root}: {len(self.exclusions)} photos to leave out>"

    def counts(self) -> dict[str, int | None]:
        """Return each finding's name and count. None stands for a check that was not made."""
        return {
            "Sets of duplicates": len(self.duplicates),
            "Sets of duplicates across splits": sum(each.across_splits for each in self.duplicates),
            "Sets of duplicates under different labels": sum(each.labels_differ for each in self.duplicates),
            "Groups across splits": len(self.groups_across_splits),
            "Boxes outside the photo, or empty": len(self.bad_boxes),
            "Classes too rare, or missing from a split": len(self.thin_classes),
            "Near-identical class names": len(self.similar_names),
            "Likely wrong labels": len(self.labels.suspects) if self.labels.checked else None,
            "Unreadable or skipped photos": len(self.dataset.skipped),
            "Photos in the exclusion list": len(self.exclusions),
        }

    def to_dict(self) -> dict[str, Any]:
        """Return what audit.json holds."""
        labels = self.labels
        return {
            "images": len(self.dataset.samples),
            "splits": self.dataset.split_sizes(),
            "own_split": self.dataset.own_split,
            "duplicates": [
                {
                    "across_splits": each.across_splits,
                    "labels_differ": each.labels_differ,
                    "photos": [_photo(sample) for sample in each.samples],
                }
                for each in self.duplicates
            ],
            "groups_across_splits": [
                {"group": each.samples[0].group, "photos": [_photo(sample) for sample in each.samples]}
                for each in self.groups_across_splits
            ],
            "bad_boxes": [_photo(box.sample, box.shape) | {"problem": box.problem} for box in self.bad_boxes],
            "thin_classes": [asdict(thin) for thin in self.thin_classes],
            "similar_names": [list(pair) for pair in self.similar_names],
            "label_check": {
                "checked": len(labels.checked),
                "agreement": labels.agreement,
                "reliable": labels.reliable,
                "note": labels.note,
            },
            "suspect_labels": [
                _photo(each.item.sample, each.item.shape)
                | {"suggested": list(each.suggested), "label_probability": round(each.label_probability, 4)}
                for each in labels.suspects
            ],
            "skipped": [{"image": entry.name, "reason": entry.reason} for entry in self.dataset.skipped],
            "exclusions": [{"image": entry.name, "reason": entry.reason} for entry in self.exclusions],
        }


def _photo(sample: Sample, shape: Shape | None = None) -> dict[str, Any]:
    entry = {"image": sample.name, "split": sample.split}
    if shape is None:
        return {**entry, "labels": list(sample.labels)}
    return {**entry, "labels": [shape.label], "xyxy": [round(float(value), 1) for value in shape.xyxy]}


def write_audit_page(path: Path, audit: Audit) -> None:
    """Write the findings as one HTML file, with the thumbnails inside it."""
    write_page(
        path,
        "audit.html",
        audit=audit,
        excluded={entry.name for entry in audit.exclusions},
        thumbnail=_thumbnail,
        examples_of=_examples_of,
        most_shown=MOST_SHOWN,
        most_rows=MOST_ROWS,
    )


def _examples_of(samples: Sequence[Sample]) -> list[Sample]:
    """Choose the few photos of a set to show: first one of each split and labelling, so that the fault is in view."""
    kinds = {(sample.split, frozenset(sample.labels)): sample for sample in reversed(samples)}
    return list(dict.fromkeys([*reversed(kinds.values()), *samples]))[:MOST_IN_A_SET]


def _thumbnail(sample: Sample, shape: Shape | None = None) -> str:
    """Return the photo as a data URI. With a shape, its box is drawn, over a margin that shows what sticks out."""
    margin = _BOX_MARGIN_PIXELS if shape else 0
    scale = (_THUMBNAIL_PIXELS - 2 * margin) / max(sample.size_wh)
    size_wh = [max(1, round(side * scale)) for side in sample.size_wh]
    pixels = cv2.resize(read_photo(sample.path, min_side=_THUMBNAIL_PIXELS), size_wh, interpolation=cv2.INTER_AREA)
    if shape:
        pixels = np.pad(pixels, ((margin, margin), (margin, margin), (0, 0)), constant_values=255)
        height, width = pixels.shape[:2]
        # A box far outside the photo is drawn along the thumbnail's edge.
        farthest = np.array([width, height, width, height]) - 2
        corners = np.clip(np.array(shape.xyxy) * scale + margin, 1, farthest).astype(int).tolist()
        cv2.rectangle(pixels, corners[:2], corners[2:], _BOX_COLOUR_BGR, thickness=2)
    _, jpeg = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))
    return data_uri(jpeg.tobytes(), "image/jpeg")
