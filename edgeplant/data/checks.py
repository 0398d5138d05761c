"""These checks find what is wrong with a dataset without a model."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

from edgeplant.data.dataset import SPLITS, Dataset, Sample, Shape, Skipped
from edgeplant.data.names import normalize_name
from edgeplant.data.splits import original_first

MIN_PHOTOS = 10  # of a class in train, or in the whole dataset if it has no train
# A box may reach this far outside its photo, since tools round coordinates and some count from 1.
_SLACK_PIXELS = 1.0
_SLACK_SHARE = 0.002
_MIN_TYPO_LENGTH = 5  # shorter words are alike only as singular and plural


@dataclass(frozen=True)
class Together:
    """Photos that belong together: a set of duplicates, or a group."""

    samples: tuple[Sample, ...]

    @property
    def across_splits(self) -> bool:
        return len({sample.split for sample in self.samples}) > 1

    @property
    def labels_differ(self) -> bool:
        return len({frozenset(sample.labels) for sample in self.samples}) > 1


@dataclass(frozen=True)
class BadBox:
    """A shape whose box has no area, or reaches outside its photo."""

    sample: Sample
    shape: Shape
    problem: str


@dataclass(frozen=True)
class ThinClass:
    """A class that is too rare to learn, or that a split lacks."""

    name: str
    photos: dict[str, int]  # by split, for each split that the dataset has
    problem: str


def groups_across_splits(dataset: Dataset) -> tuple[Together, ...]:
    members = defaultdict(list)
    for sample in dataset.samples:
        if sample.group:
            members[sample.group].append(sample)
    groups = (Together(tuple(samples)) for samples in members.values())
    return tuple(group for group in groups if group.across_splits)


def bad_boxes(dataset: Dataset) -> tuple[BadBox, ...]:
    found = []
    for sample in dataset.samples:
        for shape in sample.shapes:
            if problem := _box_problem(shape, *sample.size_wh):
                found.append(BadBox(sample, shape, problem))
    return tuple(found)


def _box_problem(shape: Shape, width: int, height: int) -> str | None:
    left, top, right, bottom = shape.xyxy
    if right <= left or bottom <= top:
        return "has no area"
    if left >= width or top >= height or right <= 0 or bottom <= 0:
        return "lies wholly outside the photo"
    beyond = max(-left, -top, right - width, bottom - height)
    if beyond > max(_SLACK_PIXELS, _SLACK_SHARE * max(width, height)):
        return f"reaches {beyond:.0f} px outside the photo"
    return None


def thin_classes(dataset: Dataset) -> tuple[ThinClass, ...]:
    counts = Counter((label, sample.split) for sample in dataset.samples for label in sample.labels)
    splits = list(dataset.split_sizes())
    # The first class of a mask is the background, which no photo lists.
    classes = dataset.classes[1:] if dataset.kind == "masks" else dataset.classes
    found = []
    for name in classes:
        photos = {split: counts[name, split] for split in splits}
        problems = []
        if 0 < photos.get("train", sum(photos.values())) < MIN_PHOTOS:
            where = " in train" if "train" in photos else ""
            problems.append(f"fewer than {MIN_PHOTOS} photos{where}")
        if absent := [split for split in splits if not photos[split]]:
            problems.append(f"missing from {' and '.join(absent)}" if any(photos.values()) else "never used")
        if problems:
            found.append(ThinClass(name, photos, "; ".join(problems)))
    return tuple(found)


def similar_names(classes: Sequence[str]) -> tuple[tuple[str, str], ...]:
    """Find the pairs of class names that differ only in case, punctuation, word order, a plural or one typo."""
    words = {name: re.findall(r"[^\W_]+|\+", normalize_name(name)) for name in classes}
    return tuple((one, other) for one, other in combinations(classes, 2) if _alike(words[one], words[other]))


def _alike(ours: list[str], theirs: list[str]) -> bool:
    if not ours:
        return False
    if len(ours) != len(theirs):
        return "".join(ours) == "".join(theirs)
    only_ours = Counter(ours) - Counter(theirs)
    only_theirs = Counter(theirs) - Counter(ours)
    if not only_ours:
        return ours == theirs or not any(word.isdigit() for word in ours)
    if only_ours.total() > 1:
        return False
    (our_word,) = only_ours
    (their_word,) = only_theirs
    return _one_typo_apart(our_word, their_word)


def _one_typo_apart(one: str, other: str) -> bool:
    # Short words, numbers and first letters carry meaning: pea and pear, stage1 and stage2, (a)symptomatic.
    short, long = sorted((one, other), key=len)
    if not (one + other).isalpha() or one[0] != other[0]:
        return False
    if len(long) < _MIN_TYPO_LENGTH:
        return long == short + "s"
    at = next((index for index, letter in enumerate(short) if letter != long[index]), len(short))
    if len(short) < len(long):
        return short[at:] == long[at + 1 :]
    swapped = long[at : at + 2][::-1] + long[at + 2 :]
    return short[at + 1 :] == long[at + 1 :] or short[at:] == swapped


def surplus_copies(duplicates: Iterable[Together]) -> Iterator[Skipped]:
    """Yield the duplicates to leave out. Test is never touched, so scores on it stay comparable."""
    for copies in duplicates:
        ranked = sorted(
            copies.samples, key=lambda sample: (-SPLITS.index(sample.split or "train"), original_first(sample.name))
        )
        kept = ranked[0]
        conflict = copies.labels_differ
        unlike_kept = next((sample for sample in ranked if set(sample.labels) != set(kept.labels)), kept)
        first_with: dict[str, Sample] = {}
        for sample in ranked:
            first = first_with.setdefault(sample.digest, sample)
            if sample.split == "test":
                continue
            if sample.split != kept.split:
                yield Skipped(sample.name, f"duplicate of {kept.name}, which is in {kept.split}")
            elif conflict:
                other = unlike_kept if set(sample.labels) == set(kept.labels) else kept
                yield Skipped(sample.name, f"duplicate of {other.name}, which is labelled differently")
            elif first is not sample:
                yield Skipped(sample.name, f"the same file as {first.name}")
