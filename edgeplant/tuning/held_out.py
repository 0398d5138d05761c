"""A finished study's look at the test split: each model's score without the copies, and the gap between two."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

from edgeplant.data.dataset import Dataset
from edgeplant.devices.link import Link
from edgeplant.metrics import paired
from edgeplant.pipeline.eval_model import open_bundle, open_staged
from edgeplant.pipeline.evaluation import Evaluation
from edgeplant.pipeline.evaluator import score_split
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.runtime.decode import Postprocess
from edgeplant.store.score import Interval, Score
from edgeplant.tasks import get_task


@dataclass(frozen=True)
class Gap:
    """One model's score less another's on the same photos, in points."""

    points: float
    interval: Interval | None  # paired; None with too few photos


@dataclass(frozen=True)
class Tested:
    """A bundle's answers on the test split."""

    evaluation: Evaluation
    postprocess: Postprocess
    copies: Collection[str]  # the names of the photos that are copies of train photos

    @property
    def score(self) -> Score:
        """The score on every test photo."""
        return self.evaluation.score

    @cached_property
    def without_copies(self) -> Score | None:
        """The score of the photos that are no copies, or None if those are all the photos or none of them."""
        rows = self.evaluation.rows
        originals = [row for row, (sample, _) in enumerate(rows) if sample.name not in self.copies]
        if len(originals) in (0, len(rows)):
            return None
        results = [self.evaluation.unthresholded[row] for row in originals]
        return get_task(self.score.task).score(results, [rows[row][0] for row in originals], self.postprocess)

    @property
    def headline(self) -> Score:
        return self.score if self.without_copies is None else self.without_copies


def score_on_test(bundle: StagedBundle, dataset: Dataset, link: Link | None, copies: Collection[str]) -> Tested:
    """Run a bundle once on each test photo, on this machine or on the device at the end of `link`."""
    with ExitStack() as stack:
        if link is None:
            model = open_staged(bundle)
        else:
            model = open_bundle(stack.enter_context(bundle.scratch_copy(bundle.folder.name)), link)
        return Tested(score_split(model, dataset, "test"), model.postprocess, copies)


def gap(first: Tested | None, second: Tested | None, metric: str) -> Gap | None:
    """The headline score of `first` less that of `second`, or None unless both were tested."""
    if first is None or second is None:
        return None
    if first is second:
        return Gap(0.0, None)
    copies = () if first.without_copies is None else first.copies
    difference = paired.difference(first.evaluation, second.evaluation, metric, leave_out=copies)
    if difference is None:
        return None
    if difference.interval is None:
        return Gap(100 * difference.value, None)
    low, high = difference.interval
    return Gap(100 * difference.value, (100 * low, 100 * high))
