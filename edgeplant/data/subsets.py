"""Choose some of a split's photos, fairly to every class."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice, zip_longest

import numpy as np

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.data.masks import class_mask
from edgeplant.runtime.preprocess import Preprocess


def balanced_subset(samples: Sequence[Sample], count: int) -> list[Sample]:
    """Pick up to `count` photos, one from each class in turn. A smaller count gives a prefix of a larger one."""
    by_class: dict[str, list[Sample]] = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: sample.digest):  # a fixed order that ignores time and place
        if not sample.labels:  # background photos take their turn like a class
            by_class[""].append(sample)
        for label in sample.labels:
            by_class[label].append(sample)
    turns = zip_longest(*(by_class[label] for label in sorted(by_class)))
    return list(dict.fromkeys(sample for turn in turns for sample in turn if sample is not None))[:count]


def limit_train(dataset: Dataset, count: int | None) -> Dataset:
    """Return the dataset with a balanced subset of at most `count` train photos, or whole if `count` is None."""
    if count is None:
        return dataset
    kept = set(balanced_subset(dataset.split("train"), count))
    samples = tuple(sample for sample in dataset.samples if sample.split != "train" or sample in kept)
    return replace(dataset, samples=samples)


def balanced_inputs(samples: Sequence[Sample], preprocess: Preprocess, count: int) -> list[tuple[Sample, int]]:
    """Pick up to `count` (photo, window index) pairs: from each photo in turn, the fullest windows first."""

    def windows(sample: Sample) -> list[tuple[Sample, int]]:
        return [(sample, int(i)) for i in np.argsort(-objects_in_windows(sample, preprocess), kind="stable")]

    turns = zip_longest(*map(windows, balanced_subset(samples, count)))
    return list(islice((window for turn in turns for window in turn if window), count))


def objects_in_windows(sample: Sample, preprocess: Preprocess) -> np.ndarray:
    """Count, as (windows,), the shapes with their centre in each window; for a mask, its outline's pixels."""
    areas = [window.xyxy for window in preprocess.layout(sample.size_wh).windows]
    if sample.mask and len(areas) > 1:
        edges = np.diff(class_mask(sample, list(sample.mask.legend.values()))) != 0
        return np.array([np.count_nonzero(edges[top:bottom, left:right]) for left, top, right, bottom in areas])
    centres = np.array([shape.xyxy for shape in sample.shapes]).reshape(-1, 2, 2).mean(axis=1)
    return np.array([((centres >= xyxy[:2]) & (centres < xyxy[2:])).all(axis=1).sum() for xyxy in areas])
