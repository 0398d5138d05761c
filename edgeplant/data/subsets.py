"""Choosing some of a split's photos, fairly to every class."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from edgeplant.data.dataset import Sample


def balanced_subset(samples: Sequence[Sample], count: int) -> list[Sample]:
    """Up to `count` photos, one from each class in turn. A smaller count gives a prefix of a larger one."""
    by_class: dict[str, list[Sample]] = defaultdict(list)
    for sample in sorted(samples, key=lambda sample: sample.digest):  # a fixed order that ignores time and place
        for label in sample.labels or ("",):
            by_class[label].append(sample)
    turns = zip_longest(*(by_class[label] for label in sorted(by_class)))
    return list(dict.fromkeys(sample for turn in turns for sample in turn if sample is not None))[:count]
