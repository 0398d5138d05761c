"""Likely wrong labels, by confident learning (Northcutt, Jiang and Chuang, 2021) on out-of-fold predictions."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgeplant.data.dataset import Dataset, Sample, Shape
from edgeplant.data.splits import deal_folds
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.progress import track

FOLDS = 5
MIN_AGREEMENT = 0.8  # a model that agrees with fewer labels mostly doubts its own mistakes
_MIN_BOX_SIDE = 4
_INVERSE_PENALTY = 0.003  # strong, so that the model cannot learn the wrong labels


@dataclass(frozen=True)
class Item:
    """What carries a label: a photo, or one shape in it."""

    sample: Sample
    shape: Shape | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.shape.label,) if self.shape else self.sample.labels


@dataclass(frozen=True)
class Suspect:
    item: Item
    suggested: tuple[str, ...]
    label_probability: float  # what the model gives the label as it stands; of several, the least


@dataclass(frozen=True)
class LabelCheck:
    checked: tuple[Item, ...] = ()
    suspects: tuple[Suspect, ...] = ()  # the most doubtful first
    agreement: float | None = None  # the share of labels outside test that the out-of-fold prediction matches
    note: str | None = None  # what was not checked, and why

    @property
    def reliable(self) -> bool:
        return (self.agreement or 0) >= MIN_AGREEMENT


def items_of(dataset: Dataset) -> list[Item]:
    if dataset.kind == "labels":
        return [Item(sample) for sample in dataset.samples]
    return [
        Item(sample, shape)
        for sample in dataset.samples
        for shape in sample.shapes
        if not shape.crowd and min(side.stop - side.start for side in _window(sample, shape)) >= _MIN_BOX_SIDE
    ]


def pictures_of(items: Sequence[Item]) -> Iterator[np.ndarray]:
    """Each item's BGR pixels. A photo is decoded once for all its shapes."""
    sample, photo = None, np.empty(0)
    for item in track(items, "Checking labels", len(items)):
        if item.sample is not sample:
            sample, photo = item.sample, read_photo(item.sample.path)
        yield photo[_window(item.sample, item.shape)] if item.shape else photo


def _window(sample: Sample, shape: Shape) -> tuple[slice, slice]:
    left, top, right, bottom = np.clip(np.round(shape.xyxy), 0, sample.size_wh * 2).astype(int)
    return slice(top, bottom), slice(left, right)


def check_labels(
    items: Sequence[Item], features: np.ndarray, parts: Sequence[Sequence[Sample]], multi_label: bool
) -> LabelCheck:
    """Judge each item by a linear model on `features` (items, values) that never saw the item's part.

    `parts` are photos that must share a fold. Test is judged but never learnt from, unless there is nothing else.
    """
    learnt = {item.sample for item in items if item.sample.split != "test"} or {item.sample for item in items}
    parts = [kept for part in parts if (kept := [sample for sample in part if sample in learnt])]
    part_of = {sample: number for number, part in enumerate(parts) for sample in part}
    found = {(label, part_of[item.sample]) for item in items if item.sample in learnt for label in item.labels}
    parts_with = Counter(label for label, _ in found)
    classes = sorted(
        label for label, count in parts_with.items() if count >= FOLDS and (not multi_label or count < len(parts))
    )
    if len(classes) < (1 if multi_label else 2):
        return LabelCheck(note=f"Labels were not checked: that takes two classes of {FOLDS} separate photos or more.")
    left_out = sorted({label for item in items for label in item.labels} - set(classes))
    note = f"Too few separate photos to check these classes: {', '.join(left_out)}." if left_out else None

    given = np.array([[label in item.labels for label in classes] for item in items])
    rows = np.flatnonzero(given.any(axis=1) | multi_label).tolist()
    items, features, given = [items[row] for row in rows], features[rows], given[rows]
    fold_of = deal_folds(parts, FOLDS)
    folds = np.array([fold_of.get(item.sample.name, -1) for item in items])
    if multi_label:
        answers = [_judge(features, column.astype(int), 2, folds) for column in given.T]
        doubted = np.column_stack([doubts for _, doubts in answers])
        chances = np.column_stack([probabilities[:, 1] for probabilities, _ in answers])
        predicted, suggested = chances > 0.5, given ^ doubted
        label_probability = np.where(given, chances, 1 - chances).min(axis=1)
    else:
        chances, doubted = _judge(features, given.argmax(axis=1), len(classes), folds)
        predicted = np.eye(len(classes), dtype=bool)[chances.argmax(axis=1)]
        suggested, label_probability = np.where(doubted[:, None], predicted, given), chances[given]
    suspects = [
        Suspect(
            items[row],
            (
                *(classes[index] for index in np.flatnonzero(suggested[row])),
                *(label for label in items[row].labels if label in left_out),
            ),
            float(label_probability[row]),
        )
        for row in np.argsort(label_probability, kind="stable")
        if (suggested[row] != given[row]).any()
    ]
    return LabelCheck(tuple(items), tuple(suspects), float((predicted == given).all(axis=1)[folds >= 0].mean()), note)


def _judge(features: np.ndarray, labels: np.ndarray, classes: int, folds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities (items, classes), and whether each label is doubted. Fold -1 gets the mean of the folds' models."""
    from cleanlab.filter import find_label_issues
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    chances, inside = np.zeros((len(labels), classes)), folds >= 0
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of small classes and slow convergence; the agreement tells the outcome
        for fold in range(FOLDS):
            fitted, judged = inside & (folds != fold), np.flatnonzero(~inside | (folds == fold))
            seen = np.unique(labels[fitted])
            if len(seen) > 1 and len(judged):
                model = make_pipeline(StandardScaler(), LogisticRegression(C=_INVERSE_PENALTY, max_iter=200))
                model.fit(features[fitted], labels[fitted])
                chances[np.ix_(judged, seen)] += model.predict_proba(features[judged])
            else:
                chances[np.ix_(judged, seen)] += 1
        chances /= chances.sum(axis=1, keepdims=True)
        # cleanlab sets its thresholds from all the labels it is given, so test's are kept from those of the rest.
        doubted = find_label_issues(labels, chances, n_jobs=1)
        doubted[inside] = find_label_issues(labels[inside], chances[inside], n_jobs=1)
    return chances, doubted
