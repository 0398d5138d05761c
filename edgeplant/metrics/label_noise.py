"""Find likely wrong labels, by confident learning (Northcutt, Jiang and Chuang, 2021) on out-of-fold predictions."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgeplant.data.dataset import Dataset, Sample, Shape
from edgeplant.data.outlines import clipped_box
from edgeplant.data.splits import deal_folds
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.progress import track

FOLDS = 5
MIN_AGREEMENT = 0.8  # a model that agrees with fewer labels mostly doubts its own mistakes
_MIN_BOX_SIDE = 4
_INVERSE_PENALTY = 0.003  # strong, so that the model cannot learn the wrong labels
_NO_FOLD = -1  # of items that are judged and never learnt from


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
    """An item whose label the model doubts, and the labels that it suggests."""

    item: Item
    suggested: tuple[str, ...]
    label_probability: float  # what the model gives the label as it stands; of several, the least


@dataclass(frozen=True)
class LabelCheck:
    """The result of `check_labels`."""

    checked: tuple[Item, ...] = ()
    suspects: tuple[Suspect, ...] = ()  # the most doubtful first
    agreement: float | None = None  # the share of labels outside test that the out-of-fold prediction matches
    note: str | None = None  # what was not checked, and why

    @property
    def reliable(self) -> bool:
        return self.agreement is not None and self.agreement >= MIN_AGREEMENT


def items_of(dataset: Dataset) -> list[Item]:
    """List what can be checked: whole photos if they carry the labels, or else all shapes but crowds and specks."""
    if dataset.kind == "labels":
        return [Item(sample) for sample in dataset.samples]
    return [
        Item(sample, shape)
        for sample in dataset.samples
        for shape in sample.shapes
        if not shape.crowd and min(side.stop - side.start for side in _window(sample, shape)) >= _MIN_BOX_SIDE
    ]


def pictures_of(items: Sequence[Item]) -> Iterator[np.ndarray]:
    """Yield each item's BGR pixels. A photo is decoded once for all its shapes."""
    sample = None
    photo = np.empty(0)
    for item in track(items, "Checking labels", len(items)):
        if item.sample is not sample:
            sample = item.sample
            photo = read_photo(sample.path)
        yield photo[_window(item.sample, item.shape)] if item.shape else photo


def _window(sample: Sample, shape: Shape) -> tuple[slice, slice]:
    left, top, right, bottom = map(round, clipped_box(shape.xyxy, sample.size_wh))
    return slice(top, bottom), slice(left, right)


def check_labels(
    items: Sequence[Item], features: np.ndarray, parts: Sequence[Sequence[Sample]], multi_label: bool
) -> LabelCheck:
    """Judge each item by a linear model on `features` (items, values) that never saw the item's part.

    `parts` are photos that must share a fold. Test is judged but never learnt from, unless there is nothing else.
    """
    parts = _training_parts(items, parts)
    classes = _checkable_classes(items, parts, multi_label)
    min_classes = 1 if multi_label else 2
    if len(classes) < min_classes:
        return LabelCheck(note=f"Labels were not checked: that takes two classes of {FOLDS} separate photos or more.")
    left_out = sorted({label for item in items for label in item.labels} - set(classes))
    note = f"Too few separate photos to check these classes: {', '.join(left_out)}." if left_out else None

    given = np.array([[label in item.labels for label in classes] for item in items])
    rows = [row for row in range(len(items)) if multi_label or given[row].any()]
    items = [items[row] for row in rows]
    given = given[rows]
    fold_of = deal_folds(parts, FOLDS)
    folds = np.array([fold_of.get(item.sample.name, _NO_FOLD) for item in items])
    judge = _judge_each_class if multi_label else _judge_one_label
    verdict = judge(features[rows], given, folds)

    suspects = []
    for row in np.argsort(verdict.label_probability, kind="stable"):
        if (verdict.suggested[row] != given[row]).any():
            suggested = [classes[index] for index in np.flatnonzero(verdict.suggested[row])]
            suggested += [label for label in items[row].labels if label in left_out]
            suspects.append(Suspect(items[row], tuple(suggested), float(verdict.label_probability[row])))
    agrees = (verdict.predicted == given).all(axis=1)
    return LabelCheck(
        checked=tuple(items), suspects=tuple(suspects), agreement=float(agrees[folds != _NO_FOLD].mean()), note=note
    )


def _training_parts(items: Sequence[Item], parts: Sequence[Sequence[Sample]]) -> list[list[Sample]]:
    """Narrow the parts to the photos that the models learn from."""
    learnt = {item.sample for item in items if item.sample.split != "test"}
    if not learnt:
        learnt = {item.sample for item in items}
    narrowed = ([sample for sample in part if sample in learnt] for part in parts)
    return [part for part in narrowed if part]


def _checkable_classes(items: Sequence[Item], parts: Sequence[Sequence[Sample]], multi_label: bool) -> list[str]:
    """Return the classes that have a part for every fold. Among several labels, some part must also lack the class."""
    part_of = {sample: number for number, part in enumerate(parts) for sample in part}
    found = {(label, part_of[item.sample]) for item in items if item.sample in part_of for label in item.labels}
    parts_with = Counter(label for label, _ in found)
    return sorted(
        label for label, count in parts_with.items() if count >= FOLDS and (not multi_label or count < len(parts))
    )


@dataclass(frozen=True)
class _Verdict:
    predicted: np.ndarray  # (items, classes) bool
    suggested: np.ndarray  # (items, classes) bool: as given, except where that is doubted
    label_probability: np.ndarray  # (items,)


def _judge_one_label(features: np.ndarray, given: np.ndarray, folds: np.ndarray) -> _Verdict:
    classes = given.shape[1]
    probabilities, doubted = _cross_predict(features, given.argmax(axis=1), classes, folds)
    predicted = np.eye(classes, dtype=bool)[probabilities.argmax(axis=1)]
    return _Verdict(
        predicted=predicted,
        suggested=np.where(doubted[:, None], predicted, given),
        label_probability=probabilities[given],
    )


def _judge_each_class(features: np.ndarray, given: np.ndarray, folds: np.ndarray) -> _Verdict:
    """Judge multi-label items with a yes-or-no model for each class."""
    answers = [_cross_predict(features, column.astype(int), classes=2, folds=folds) for column in given.T]
    present = np.column_stack([probabilities[:, 1] for probabilities, _ in answers])
    doubted = np.column_stack([doubts for _, doubts in answers])
    return _Verdict(
        predicted=present > 0.5,
        suggested=given ^ doubted,
        label_probability=np.where(given, present, 1 - present).min(axis=1),
    )


def _cross_predict(
    features: np.ndarray, labels: np.ndarray, classes: int, folds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return out-of-fold probabilities (items, classes), and whether each label is doubted.

    An item in no fold gets the mean of the folds' models.
    """
    from cleanlab.filter import find_label_issues
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    probabilities = np.zeros((len(labels), classes))
    inside = folds != _NO_FOLD
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of small classes and slow convergence; the agreement tells the outcome
        for fold in range(FOLDS):
            fitted = inside & (folds != fold)
            judged = np.flatnonzero(~inside | (folds == fold))
            seen = np.unique(labels[fitted])
            if len(seen) > 1 and len(judged):
                model = make_pipeline(StandardScaler(), LogisticRegression(C=_INVERSE_PENALTY, max_iter=200))
                model.fit(features[fitted], labels[fitted])
                probabilities[np.ix_(judged, seen)] += model.predict_proba(features[judged])
            else:
                probabilities[np.ix_(judged, seen)] += 1
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        # cleanlab sets its thresholds from all the labels it is given, so test's are kept from those of the rest.
        doubted = find_label_issues(labels, probabilities, n_jobs=1)
        doubted[inside] = find_label_issues(labels[inside], probabilities[inside], n_jobs=1)
    return probabilities, doubted
