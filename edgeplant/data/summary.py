"""Count what a dataset holds."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from edgeplant.data.dataset import BACKGROUND, Dataset, Skipped
from edgeplant.data.load import log_skipped
from edgeplant.runtime.errors import EdgeplantError, PhotoError
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.progress import track

_CHECK_SIDE = 8  # lets a JPEG be decoded at its smallest scale, which still reads all of the file


@dataclass(frozen=True)
class Summary:
    """The result of `inspect_data`. Its fields are the keys of `--json`."""

    format: str
    kind: str
    images: int
    counted: Literal["images", "shapes"]  # what the counts by class are of
    classes: dict[str, int]
    splits: dict[str, int]  # name -> images
    classes_by_split: dict[str, dict[str, int]]
    multi_label: bool
    own_split: bool
    background: int  # photos annotated as showing no class
    unlabelled: tuple[str, ...]
    dropped: dict[str, int]
    skipped: tuple[Skipped, ...]
    unread: tuple[Skipped, ...] = ()  # files that look like labels and were not used


def summarize(dataset: Dataset) -> Summary:
    by_shape = dataset.kind == "shapes"
    splits = dataset.split_sizes()
    counts: Counter[tuple[str | None, str]] = Counter()
    for sample in dataset.samples:
        labels = [shape.label for shape in sample.shapes] if by_shape else sample.labels
        if dataset.kind == "masks":  # every photo has a background, which is never among its labels
            labels = (BACKGROUND, *labels)
        counts.update((sample.split, label) for label in labels)
    return Summary(
        format=dataset.format,
        kind=dataset.kind,
        images=len(dataset.samples),
        counted="shapes" if by_shape else "images",
        classes={name: sum(counts[split, name] for split in (*splits, None)) for name in dataset.classes},
        splits=splits,
        classes_by_split={split: {name: counts[split, name] for name in dataset.classes} for split in splits},
        multi_label=dataset.multi_label,
        own_split=dataset.own_split,
        background=sum(not sample.labels for sample in dataset.samples),
        unlabelled=dataset.unlabelled,
        dropped=dict(dataset.dropped),
        skipped=dataset.skipped,
        unread=dataset.unread,
    )


def decodable(dataset: Dataset) -> Dataset:
    """Return the dataset with photos whose pixels are damaged moved to `skipped`. Readers see only headers."""
    damaged = []
    for sample in track(dataset.samples, "Checking photos", len(dataset.samples)):
        try:
            read_photo(sample.path, min_side=_CHECK_SIDE)
        except PhotoError as error:
            damaged.append(Skipped(sample.name, error.reason))
    if damaged and len(damaged) == len(dataset.samples):
        raise EdgeplantError(f"No photo in {dataset.root} can be read, such as {damaged[0].name}: {damaged[0].reason}.")
    log_skipped(damaged)
    return dataset.without(damaged)
