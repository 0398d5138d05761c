"""An audit's findings, and their form in JSON."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from enum import Enum
from typing import Any

from edgeplant.data.checks import BadBox, ThinClass, Together
from edgeplant.data.dataset import Dataset, Sample, Shape, Skipped
from edgeplant.metrics.label_noise import LabelCheck

FORMAT_VERSION = 1
PAGE = "audit.html"
FINDINGS = "audit.json"
EXCLUSIONS = "exclude.txt"


class Status(Enum):
    DROPPED = "dropped"  # in the exclusion list
    SUGGESTED = "suggested"  # not in it, unless the user says so
    KEPT = "kept"  # by the user, after an earlier audit


@dataclass(frozen=True)
class Choice:
    """A photo to keep or to drop."""

    name: str
    reason: str
    status: Status
    sample: Sample | None = None  # None if it cannot be decoded, or data.exclude has left it out already
    shapes: tuple[Shape, ...] = ()  # those whose labels are doubted
    twin: Sample | None = None  # the photo of which it is a duplicate
    is_finding: bool = True  # False for one that the user listed unasked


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
    choices: tuple[Choice, ...]
    reviewed: frozenset[str] = frozenset()  # digests of the names that the user has been asked about

    @property
    def exclusions(self) -> tuple[Skipped, ...]:
        return self._entries(Status.DROPPED)

    @property
    def suggestions(self) -> tuple[Skipped, ...]:
        """The train photos with doubtful labels, which stay unless the user drops them."""
        return self._entries(Status.SUGGESTED)

    @property
    def kept(self) -> tuple[Skipped, ...]:
        """The photos that would be dropped or suggested, had the user not kept them before."""
        return self._entries(Status.KEPT)

    def _entries(self, status: Status) -> tuple[Skipped, ...]:
        return tuple(Skipped(each.name, each.reason) for each in self.choices if each.status is status)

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
            "Doubtful labels": len(self.labels.suspects) if self.labels.checked else None,
            "Unreadable or skipped photos": len(self.dataset.skipped),
            "Photos in the exclusion list": len(self.exclusions),
            "Photos that you kept before": len(self.kept),
        }

    def to_dict(self) -> dict[str, Any]:
        """Return what audit.json holds."""
        labels = self.labels
        return {
            "root": str(self.dataset.root.resolve()),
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
            "skipped": _with_reasons(self.dataset.skipped),
            "exclusions": _with_reasons(self.exclusions),
            "suggestions": _with_reasons(self.suggestions),
            "kept": _with_reasons(self.kept),
        }


def _with_reasons(entries: Sequence[Skipped]) -> list[dict[str, str]]:
    return [{"image": entry.name, "reason": entry.reason} for entry in entries]


def _photo(sample: Sample, shape: Shape | None = None) -> dict[str, Any]:
    entry = {"image": sample.name, "split": sample.split}
    if shape is None:
        return {**entry, "labels": list(sample.labels)}
    return {**entry, "labels": [shape.label], "xyxy": [round(float(value), 1) for value in shape.xyxy]}
