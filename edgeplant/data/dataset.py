"""Every dataset format is read into these types."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from edgeplant.data.names import dataset_name
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.vote import BACKGROUND as BACKGROUND

SPLITS = ("train", "val", "test")
DIGEST_LENGTH = 16  # the hex digits that are kept of a SHA-256
Kind = Literal["labels", "shapes", "masks"]


@dataclass(frozen=True, eq=False)
class Shape:
    """One annotated region, in the upright photo's pixels. With neither polygons nor rle it is only a box."""

    label: str
    xyxy: tuple[float, float, float, float]  # as annotated, so it may reach outside the photo
    polygons: tuple[np.ndarray, ...] = ()  # each (points, 2) float, x then y
    rle: str | None = None  # COCO's compressed run lengths, over the upright photo
    crowd: bool = False

    @property
    def has_outline(self) -> bool:
        return bool(self.polygons) or self.rle is not None


@dataclass(frozen=True, eq=False)
class MaskFile:
    """A mask image, decoded on demand by `data.masks.class_mask`.

    A dataset of masks always has BACKGROUND as its class 0, whatever the files call it. BACKGROUND is in the
    legend, and never among a sample's labels.
    """

    path: Path
    legend: Mapping[int | tuple[int, int, int], str]  # pixel value or RGB colour -> class name
    orientation: int = 1  # the EXIF turn that it needs, if it was drawn on the unrotated photo


@dataclass(frozen=True, eq=False)
class Sample:
    """One photo of a dataset, with its annotations."""

    path: Path
    name: str  # unique in the dataset: the path from its root, with forward slashes
    size_wh: tuple[int, int]  # upright
    digest: str  # the first 16 hex digits of the file's SHA-256
    split: str | None = None  # one of SPLITS; None only until our own split is made
    labels: tuple[str, ...] = ()  # the classes in the photo, each once; for shapes and masks, those that appear
    shapes: tuple[Shape, ...] = ()
    mask: MaskFile | None = None
    group: str | None = None  # photos that share a group are kept in one split or fold


@dataclass(frozen=True)
class Skipped:
    """A photo or file that was left out, and why."""

    name: str
    reason: str


@dataclass(frozen=True, eq=False)
class Dataset:
    """A dataset's photos and classes, and a record of what was left out in reading it."""

    root: Path  # the folder that names start from
    format: str
    kind: Kind  # what the annotations are
    classes: tuple[str, ...]
    samples: tuple[Sample, ...]
    multi_label: bool = False  # photos have any number of labels, rather than exactly one
    own_split: bool = False  # edgeplant made some or all of the split
    skipped: tuple[Skipped, ...] = ()
    unlabelled: tuple[str, ...] = ()  # names of photos that had no annotation at all
    dropped: Mapping[str, int] = field(default_factory=dict)  # class -> annotations that a label map dropped
    folders: tuple[Path, ...] = ()  # every folder or file read, if that is not just the root
    unread: tuple[Skipped, ...] = ()  # files that look like labels and were not used, each with what it is
    has_first_rules: bool = False  # it is read as the first release read it, for a run or study of that time

    @property
    def name(self) -> str:
        """What to call it in a title."""
        return dataset_name(self.root)

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The folders that no output may overlap."""
        if self.folders:
            return self.folders
        return (self.root,)

    def split(self, name: str) -> tuple[Sample, ...]:
        """Return the samples of one split, or with `all`, of the whole dataset."""
        return tuple(sample for sample in self.samples if name in ("all", sample.split))

    def split_sizes(self) -> dict[str, int]:
        """Count the photos of each split that has any."""
        counts = Counter(sample.split for sample in self.samples)
        return {split: counts[split] for split in SPLITS if counts[split]}

    def split_lists(self) -> dict[str, dict[str, str]]:
        """Return split -> photo name -> digest, which is how a run records its split."""
        return {split: {sample.name: sample.digest for sample in self.split(split)} for split in SPLITS}

    def with_splits(self, recorded: Mapping[str, Mapping[str, str]]) -> Dataset:
        """Return this dataset with every photo that a run's `split_lists` name back in the split that it had there."""
        split_of = {photo: split for split in SPLITS for photo in recorded.get(split, {}).items()}
        samples = tuple(
            replace(sample, split=split_of.get((sample.name, sample.digest), sample.split)) for sample in self.samples
        )
        return replace(self, samples=samples)

    def without(self, skipped: Iterable[Skipped]) -> Dataset:
        """Return this dataset with some photos moved to `skipped`."""
        gone = {entry.name: entry for entry in skipped}
        samples = tuple(sample for sample in self.samples if sample.name not in gone)
        return replace(self, samples=samples, skipped=(*self.skipped, *gone.values()))

    def fingerprint(self) -> str:
        """Return a digest that changes with a photo's content, split, labels, shapes or mask, and not with the path.

        The part for outlines stands in brackets, so that it can be compared with a stored one that has none.
        """
        photos = []
        masks = []
        outlines = []
        for sample in self.samples:
            boxes = sorted((shape.label, *map(float, shape.xyxy)) for shape in sample.shapes)
            photos.append((sample.digest, sample.split or "", sorted(sample.labels), boxes))
            if sample.mask and self.kind == "masks":
                masks.append((sample.digest, sha256_of(sample.mask.path)))
            for shape in sample.shapes:
                if shape.has_outline:
                    polygons = [points.round(2).tolist() for points in shape.polygons]
                    outlines.append(_digest((sample.digest, shape.label, shape.rle, polygons)))
        fingerprint = _digest((self.classes, sorted(photos) + sorted(masks)))
        if outlines:
            fingerprint += f"[{_digest(sorted(outlines))}]"
        return fingerprint


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:DIGEST_LENGTH]
