"""The test photos that are copies of train photos, which a study's headline scores leave out."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from edgeplant.data.dataset import Dataset
from edgeplant.data.duplicates import find_duplicates
from edgeplant.tuning.notes import Notes

_BUDGET_SHARE = 0.03  # that the search for near-duplicates may take
# What `find_duplicates` takes on a slow core: to compare a photo, and to decode a million pixels at a reduced scale.
_PHOTO_S = 0.006
_MEGAPIXEL_S = 0.004


@dataclass(frozen=True)
class Copies:
    """The test photos that show the same picture as a train photo."""

    names: frozenset[str]
    near_duplicates: bool  # whether those were looked for, or only identical files

    def to_dict(self) -> dict[str, Any]:
        return {"images": len(self.names), "near_duplicates": self.near_duplicates, "names": sorted(self.names)}


def copy_search_s(dataset: Dataset, budget_s: float) -> float:
    """About how long the search for near-duplicates takes, or 0 if it is not made, as too dear or needless."""
    test = dataset.split("test")
    if not test:
        return 0.0
    photos = dataset.split("train") + test
    seconds = sum(_PHOTO_S + _MEGAPIXEL_S * math.prod(sample.size_wh) / 1e6 for sample in photos)
    return seconds if seconds <= _BUDGET_SHARE * budget_s else 0.0


def find_copies(dataset: Dataset, budget_s: float, notes: Notes) -> Copies:
    """Find identical files, and near-duplicates too where the budget affords it."""
    train = dataset.split("train")
    test = dataset.split("test")
    digests = {sample.digest for sample in train}
    identical = frozenset(sample.name for sample in test if sample.digest in digests)
    if not copy_search_s(dataset, budget_s):
        return Copies(identical, near_duplicates=False)
    try:
        duplicates = find_duplicates(train + test)
    except KeyboardInterrupt:  # nothing this late may cost the whole search
        notes.add("Near-duplicates of train photos were not looked for in test.", interrupted=True)
        return Copies(identical, near_duplicates=False)
    names = set(identical)
    for same_picture in duplicates.sets:
        if any(sample.split == "train" for sample in same_picture):
            names.update(sample.name for sample in same_picture if sample.split == "test")
    return Copies(frozenset(names), near_duplicates=True)
