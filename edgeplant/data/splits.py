"""Make splits and folds for datasets that bring none. docs/datasets.md says what they promise."""

from __future__ import annotations

import hashlib
import logging
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgeplant.data.dataset import BACKGROUND, SPLITS, Dataset, Sample
from edgeplant.data.duplicates import Duplicates, find_duplicates
from edgeplant.data.groups import assign_groups, linked
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.data_settings import DataSettings, SplitRatios

log = logging.getLogger("edgeplant")
_LAST_NUMBER = re.compile(r"(.*)([0-9])([^0-9/]*)", re.DOTALL)
_MIN_UNITS = 3  # of a class, before val or test may take one to fill a gap
_MAX_LISTED = 10  # class names in one warning
Spans = dict[str, tuple[float, float]]  # split -> the positions, from and below, that fall in it


@dataclass(eq=False)
class _Unit:
    """Photos that go to one split together."""

    members: list[Sample]
    labels: set[str]
    position: float
    spans: Spans  # the splits that it may go to
    split: str


def assign_splits(dataset: Dataset, settings: DataSettings, duplicates: Duplicates | None = None) -> Dataset:
    """Give a split to each photo that has none, and carve val from train if the dataset brings train but no val.

    Pass `duplicates` if the whole dataset has been searched already, and the photos that would not decode are gone.
    """
    dataset = assign_groups(dataset, settings.group_by)
    given = {sample.split for sample in dataset.samples}
    carve = "train" in given and "val" not in given and settings.split.val > 0
    if None not in given and not carve:
        if settings.group_by:
            log.warning("The dataset brings its own split, so data.group_by affects only folds and the audit.")
        if settings.split != DataSettings().split:
            log.warning("The dataset brings its own split, so data.split has no effect.")
        return dataset

    if duplicates is None:
        duplicates = find_duplicates(dataset.samples)
        dataset = dataset.without(duplicates.skipped)
    units = [_unit(members, settings.split, carve) for members in linked(dataset.samples, duplicates.sets)]
    _fill_gaps(units, dataset.classes)
    chosen = {sample.name: unit.split for unit in units for sample in unit.members}
    samples = []
    for sample in dataset.samples:
        carved = carve and sample.split == "train" and chosen[sample.name] == "val"
        if sample.split is None or carved:
            sample = replace(sample, split=chosen[sample.name])
        samples.append(sample)
    dataset = replace(dataset, samples=tuple(samples), own_split=True)
    _log_split(dataset, units, settings.split)
    return dataset


def assign_folds(dataset: Dataset, k: int, settings: DataSettings) -> dict[str, int]:
    """Return sample name -> fold, 0 to k-1, for the readable photos of train and val. Test stays out."""
    if settings.group_by and not any(sample.group for sample in dataset.samples):
        dataset = assign_groups(dataset, settings.group_by)
    duplicates = find_duplicates([sample for sample in dataset.samples if sample.split != "test"])
    samples = [sample for sample in dataset.without(duplicates.skipped).samples if sample.split != "test"]
    return deal_folds(linked(samples, duplicates.sets), k)


def deal_folds(parts: Sequence[Sequence[Sample]], k: int) -> dict[str, int]:
    """Deal whole parts into k folds, stratified by each photo's rarest class."""
    if not 2 <= k <= len(parts):
        raise EdgeplantError(f"Cannot make {k} folds from {len(parts)} groups of photos. Use from 2 to one per group.")
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    # Ordered by hash, so that neighbours in a folder are shuffled, with no seed to depend on.
    parts = sorted(parts, key=lambda part: _hash(_anchor(part)))
    samples = [sample for part in parts for sample in part]
    groups = [number for number, part in enumerate(parts) for _ in part]
    counts = Counter(label for sample in samples for label in sample.labels)
    strata = [min(sample.labels, key=lambda label: (counts[label], label), default="") for sample in samples]
    splitter = StratifiedGroupKFold(k) if max(Counter(strata).values()) >= k else GroupKFold(k)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        folds = [held_out for _, held_out in splitter.split(strata, strata, groups)]
    if not all(len(fold) for fold in folds):  # stratifying a few uneven groups can leave a fold empty
        folds = [held_out for _, held_out in GroupKFold(k).split(strata, strata, groups)]
    return {samples[index].name: number for number, fold in enumerate(folds) for index in fold}


def position(key: str) -> float:
    """Return a number in [0, 1) that depends on the key alone.

    Keys that differ only in their last digit, such as leaf_40 to leaf_49, are shuffled over the ten tenths, one
    each. So numbered photos split almost exactly, and no other naming splits less evenly than by lot.
    """
    match = _LAST_NUMBER.fullmatch(key)
    if match is None:
        return _hash(key)
    before, last_digit, after = match.groups()
    order = sorted("0123456789", key=lambda digit: _hash(f"{before}{digit}{after}/tenth"))
    return (order.index(last_digit) + _hash(key)) / 10


def original_first(name: str) -> tuple[int, str, str]:
    """Return a sort key that puts originals first: copies tend to have longer names and higher numbers."""
    last = name.rpartition("/")[2]
    return len(last), last, name


def _hash(text: str) -> float:
    return int.from_bytes(hashlib.sha256(text.encode(errors="surrogateescape")).digest()[:6], "big") / 2**48


def _anchor(members: Sequence[Sample]) -> str:
    """Return the key that places linked photos: the earliest of their groups, or of their names without a suffix."""
    keys = (sample.group if sample.group else sample.name.rpartition(".")[0] for sample in members)
    return min(keys, key=original_first)


def _unit(members: list[Sample], ratios: SplitRatios, carve: bool) -> _Unit:
    given = {sample.split for sample in members}
    fixed = [split for split in SPLITS if split in given and not (carve and split == "train")]
    spans: Spans
    if fixed:
        spans = {fixed[0]: (0, 1)}
    elif "train" in given:
        cut = ratios.train / (ratios.train + ratios.val)
        spans = {"train": (0, cut), "val": (cut, 1)}
    else:
        # Test is at the far end, so that trading train for val leaves it as it is.
        spans = {"train": (0, ratios.train), "val": (ratios.train, 1 - ratios.test), "test": (1 - ratios.test, 1)}
        spans = {split: span for split, span in spans.items() if getattr(ratios, split)}
    place = position(_anchor(members))
    split = min(spans, key=lambda split: _distance(place, spans[split]))
    return _Unit(members, {label for sample in members for label in sample.labels}, place, spans, split)


def _distance(place: float, span: tuple[float, float]) -> float:
    return max(span[0] - place, place - span[1], 0)


def _fill_gaps(units: Sequence[_Unit], classes: Sequence[str]) -> None:
    """Where a split lacks a class, move the nearest unit that its own split can spare."""
    units_of = defaultdict(list)
    for unit in units:
        for label in unit.labels:
            units_of[label].append(unit)
    counts = Counter((label, unit.split) for unit in units for label in unit.labels)
    for split in SPLITS:
        for label in sorted(classes):
            if counts[label, split] or (split != "train" and len(units_of[label]) < _MIN_UNITS):
                continue
            spare = [
                unit
                for unit in units_of[label]
                if split in unit.spans
                and (split == "train" or all(counts[other, unit.split] > 1 for other in unit.labels))
            ]
            if spare:
                unit = min(spare, key=lambda unit: _distance(unit.position, unit.spans[split]))
                counts.subtract((other, unit.split) for other in unit.labels)
                counts.update((other, split) for other in unit.labels)
                unit.split = split


def _log_split(dataset: Dataset, units: Sequence[_Unit], ratios: SplitRatios) -> None:
    sizes = ", ".join(f"{size} {split}" for split, size in dataset.split_sizes().items())
    tied = sum(len(unit.members) for unit in units if len(unit.members) > 1)
    together = f" {tied} photos stay together with their group or their duplicates." if tied else ""
    log.info("Split the photos: %s.%s", sizes, together)
    wanted = {split for unit in units for split in unit.spans if getattr(ratios, split)}
    for split in SPLITS:
        if split not in wanted:
            continue
        present = {label for sample in dataset.split(split) for label in sample.labels}
        if dataset.kind == "masks" and dataset.split(split):  # every mask has a background, which is not a label
            present.add(BACKGROUND)
        if absent := [label for label in dataset.classes if label not in present]:
            names = ", ".join(absent[:_MAX_LISTED])
            if len(absent) > _MAX_LISTED:
                names += " and others"
            log.warning("The %s split has no photo of %s: too few separate photos or groups. Add some.", split, names)
