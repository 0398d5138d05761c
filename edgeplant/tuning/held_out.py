"""A finished study's look at the test split: each model's score without the copies, and the gap between two."""

from __future__ import annotations

import math
import statistics
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from edgeplant.data.dataset import Dataset, Sample, Skipped
from edgeplant.devices.link import Link
from edgeplant.metrics.intervals import paired_difference
from edgeplant.pipeline.eval_model import open_bundle, open_staged
from edgeplant.pipeline.evaluation import Evaluation
from edgeplant.pipeline.evaluator import score_split
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.results import Result
from edgeplant.store.score import Interval, Score
from edgeplant.tasks import get_task

_MOST_GROUPS = 10
_FEWEST_GROUPS = 3


@dataclass(frozen=True)
class Gap:
    """One model's score less another's on the same photos, in points."""

    points: float
    interval: Interval | None  # paired; None with too few photos


@dataclass(frozen=True)
class Tested:
    """A bundle's answers on the test split."""

    evaluation: Evaluation
    results: Mapping[str, Result]  # by photo name, before any threshold, as a task scores them
    postprocess: Postprocess
    copies: Collection[str]  # the names of the photos that are copies of train photos

    @property
    def score(self) -> Score:
        """The score on every test photo."""
        return self.evaluation.score

    @cached_property
    def headline_samples(self) -> list[Sample]:
        """The scored photos without the copies, or all of them if nothing else is left."""
        samples = [sample for sample, _ in self.evaluation.rows]
        originals = [sample for sample in samples if sample.name not in self.copies]
        return originals if originals else samples

    @cached_property
    def without_copies(self) -> Score | None:
        """The score of the `headline_samples`, or None if those are all the photos."""
        if len(self.headline_samples) == len(self.evaluation.rows):
            return None
        return self.score_of(self.headline_samples)

    @property
    def headline(self) -> Score:
        return self.score if self.without_copies is None else self.without_copies

    def score_of(self, samples: Sequence[Sample]) -> Score:
        results = [self.results[sample.name] for sample in samples]
        return get_task(self.score.task).score(results, samples, self.postprocess)


def score_on_test(bundle: StagedBundle, dataset: Dataset, link: Link | None, copies: Collection[str]) -> Tested:
    """Run a bundle once on each test photo, on this machine or on the device at the end of `link`."""
    results: dict[str, Result] = {}
    with ExitStack() as stack:
        if link is None:
            model = open_staged(bundle)
        else:
            model = open_bundle(stack.enter_context(bundle.scratch_copy(bundle.folder.name)), link)

        def recorded(samples: Sequence[Sample]) -> Iterator[tuple[Sample, Result | Skipped]]:
            for sample, answer in model.answers(samples):
                if isinstance(answer, Result):
                    results[sample.name] = answer
                yield sample, answer

        evaluation = score_split(replace(model, answers=recorded), dataset, "test")
    return Tested(evaluation, results, model.postprocess, copies)


def gap(first: Tested | None, second: Tested | None, metric: str) -> Gap | None:
    """The headline score of `first` less that of `second`, or None unless both were tested."""
    if first is None or second is None:
        return None
    if first is second:
        return Gap(0.0, None)
    difference = first.headline.metrics[metric] - second.headline.metrics[metric]
    samples = [sample for sample in first.headline_samples if sample.name in second.results]
    if metric == "accuracy":
        interval: Interval | None = paired_difference(_right(first, samples), _right(second, samples))[1]
    else:
        interval = _interval_by_groups(first, second, samples, metric, difference)
    if interval is None:
        return Gap(100 * difference, None)
    return Gap(100 * difference, (100 * interval[0], 100 * interval[1]))


def _right(tested: Tested, samples: Sequence[Sample]) -> np.ndarray:
    """Whether each photo got exactly its true labels, (photos,) bool."""
    answers = {sample.name: answer for sample, answer in tested.evaluation.rows}
    return np.array([set(answers[sample.name].labels) == set(sample.labels) for sample in samples])


def _interval_by_groups(
    first: Tested, second: Tested, samples: Sequence[Sample], metric: str, difference: float
) -> Interval | None:
    """A paired interval for a pooled metric, from the spread of the difference over disjoint groups of photos.

    This is the method of random groups, with Student's t. It scores each photo once more, where a bootstrap would
    match its boxes or count its pixels a thousand times. Photos are dealt out by class, so that the groups are alike.
    """
    count = min(_MOST_GROUPS, sum(1 for sample in samples if sample.labels))  # each needs something to find
    if count < _FEWEST_GROUPS:
        return None
    ordered = sorted(samples, key=lambda sample: (sorted(sample.labels), sample.digest))
    groups = [ordered[start::count] for start in range(count)]
    differences = [first.score_of(group).metrics[metric] - second.score_of(group).metrics[metric] for group in groups]
    if not all(map(math.isfinite, differences)):
        return None
    half = float(stdtrit(count - 1, 0.975)) * statistics.stdev(differences) / math.sqrt(count)
    return max(-1.0, difference - half), min(1.0, difference + half)
