"""One model's score less another's on the same photos, with a 95% interval.

Hard photos are hard for both models, so this interval is narrower than those of the two scores suggest.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from edgeplant.data.class_maps import class_map
from edgeplant.data.dataset import Sample
from edgeplant.metrics.classification import weighted_macro_f1
from edgeplant.metrics.intervals import middle_95, paired_difference, resample
from edgeplant.metrics.segmentation import weighted_pixel_metric
from edgeplant.metrics.votes import any_healthy_as
from edgeplant.runtime.products import Product
from edgeplant.runtime.results import Result
from edgeplant.store.score import Interval, Score, metric_name

_FEWEST_TO_RESAMPLE = 3  # photos


class Scored(Protocol):
    """A model's score with the answers behind it, as an `Evaluation` holds them."""

    @property
    def score(self) -> Score: ...

    @property
    def rows(self) -> Sequence[tuple[Sample, Result]]: ...

    @property
    def unthresholded(self) -> Sequence[Result]: ...


@dataclass(frozen=True)
class Difference:
    """One model's metric less another's, as a fraction."""

    metric: str
    value: float
    interval: Interval | None  # None with too few photos
    images: int  # that both models answered

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.interval is not None and (self.interval[0] > 0 or self.interval[1] < 0)

    def describe(self) -> str:
        """In words: `accuracy +2.5 points (95% interval -0.4 to +5.3, paired on 242 photos)`."""
        spread = "no interval"
        if self.interval is not None:
            low, high = self.interval
            spread = f"95% interval {100 * low:+.1f} to {100 * high:+.1f}"
        return f"{metric_name(self.metric)} {100 * self.value:+.1f} points ({spread}, paired on {self.images} photos)"


def difference(
    model: Scored, baseline: Scored, metric: str | None = None, leave_out: Collection[str] = ()
) -> Difference | None:
    """The metric of `model` less that of `baseline`, on the photos that both answered. None if there are none.

    Photos are paired by name, and `leave_out` names some to pass over. `metric` is one that a search may go by, and
    by default the baseline's main one. Accuracy gets Agresti and Min's interval, and the others a bootstrap in which
    both models are scored on each resample of the photos.
    """
    if metric is None:
        metric = baseline.score.main_metric
    theirs = {sample.name: row for row, (sample, _) in enumerate(baseline.rows) if sample.name not in leave_out}
    pairs = [(row, theirs[sample.name]) for row, (sample, _) in enumerate(model.rows) if sample.name in theirs]
    if not pairs:
        return None
    model_rows, baseline_rows = zip(*pairs, strict=True)
    if metric == "accuracy":
        value, interval = paired_difference(_right(model, model_rows), _right(baseline, baseline_rows))
        return Difference(metric, value, interval, len(pairs))

    once_each = np.ones(len(pairs), int)
    weights = np.vstack([once_each, resample(once_each)]).astype(float)
    values = _weighted(model, model_rows, metric, weights) - _weighted(baseline, baseline_rows, metric, weights)
    value, resampled = float(values[0]), values[1:]
    if len(pairs) < _FEWEST_TO_RESAMPLE:
        return Difference(metric, value, None, len(pairs))
    # A resample has fewer distinct photos, which biases a pooled metric, so the spread is centred on the value.
    return Difference(metric, value, middle_95((resampled - np.median(resampled) + value).clip(-1, 1)), len(pairs))


def _right(scored: Scored, rows: Sequence[int]) -> np.ndarray:
    """Whether each photo got exactly its true labels, (rows,) bool."""
    return np.array([set(answer.labels) == set(sample.labels) for sample, answer in _answered(scored, rows)])


def _answered(scored: Scored, rows: Sequence[int]) -> list[tuple[Sample, Result]]:
    """The photos of these rows, each with its answer as the score counts it."""
    answered = [scored.rows[row] for row in rows]
    if scored.score.product is Product.VOTES:
        return [(sample, any_healthy_as(sample.labels[0], answer)) for sample, answer in answered]
    return answered


def _weighted(scored: Scored, rows: Sequence[int], metric: str, weights: np.ndarray) -> np.ndarray:
    """The metric, (resamples,), where `weights`, (resamples, rows), says how often each photo counts."""
    samples, answers = zip(*_answered(scored, rows), strict=True)
    score = scored.score
    if score.product is Product.BOXES:
        from edgeplant.metrics.detection import judge, weighted_f1, weighted_maps  # which loads the COCO library

        assert score.confidence is not None
        judged = judge([scored.unthresholded[row] for row in rows], samples)
        if metric == "f1":
            return weighted_f1(judged, score.confidence, weights)
        maps = weighted_maps(judged, weights)
        return {"map50": maps[:, 0], "map50_95": maps.mean(axis=1)}[metric]
    if score.product is Product.CLASS_MAP:
        found = [answer.segments for answer in answers]
        truths = [class_map(sample, answers[0].classes) for sample in samples]
        return weighted_pixel_metric(metric, found, truths, weights)
    if metric != "macro_f1":
        raise ValueError(f"expected accuracy or macro_f1, got {metric}")
    return weighted_macro_f1(answers, [sample.labels for sample in samples], weights)
