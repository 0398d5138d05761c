"""Scores for a class at every pixel, counted at the true mask's own size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from edgeplant.metrics.intervals import middle_95, resample, wilson
from edgeplant.runtime.segments import ClassMap, Segments, Severity
from edgeplant.store.score import ClassScore, Interval, Score

# Counts of pixels are (..., 3, classes), with these three rows.
_RIGHT, _TRUE, _PREDICTED = range(3)


def score_pixels(
    found: Sequence[ClassMap], truths: Sequence[ClassMap], classes: Sequence[str], rule: Severity
) -> Score:
    """Score class maps. Means over classes leave out those that are neither true nor predicted anywhere."""
    counts, confusion = _count_pixels(found, truths, len(classes))
    pooled = _pooled_metrics(rule)
    total = counts.sum(axis=0)
    resampled = np.tensordot(resample(np.ones(len(counts), int)).astype(float), counts, axes=1)
    metrics = {name: float(statistic(total)) for name, statistic in pooled.items()}
    intervals = {name: middle_95(statistic(resampled)) for name, statistic in pooled.items()}
    metrics["miou_per_image"], intervals["miou_per_image"] = _average(_mean(_iou(counts)))

    severities = _severities(counts, rule)
    if severities:
        errors = np.array([abs(predicted - true) for true, predicted in severities])
        metrics["severity_mae"], intervals["severity_mae"] = _average(errors)
        same_grade = sum(rule.grade(true) == rule.grade(predicted) for true, predicted in severities)
        metrics["grade_accuracy"] = same_grade / len(severities)
        intervals["grade_accuracy"] = wilson(same_grade, len(severities))

    return Score(
        task="segment",
        images=len(counts),
        metrics=metrics,
        intervals=intervals,
        main_metric="lesion_iou",
        loss=1 - metrics["miou"],
        per_class=tuple(_class_score(name, counts[..., i], resampled[..., i]) for i, name in enumerate(classes)),
        confusion=confusion.tolist(),
        loss_name="1 - mIoU",
        severity_over=rule.over,
        severity_images=len(severities),
    )


def with_severity_error(score: Score, true: Sequence[float | None], found: Sequence[float | None]) -> Score:
    """Add the error of each photo's severity over its leaves, where it has one. With no leaf found, that is 0."""
    errors = [abs(own - (ours or 0.0)) for own, ours in zip(true, found, strict=True) if own is not None]
    if not errors:
        return score
    mean, interval = _average(np.array(errors))
    return replace(
        score,
        metrics=score.metrics | {"severity_mae": mean},
        intervals=score.intervals | {"severity_mae": interval},
        severity_over="leaf",
        severity_images=len(errors),
    )


def weighted_pixel_metric(
    metric: str, found: Sequence[Segments], truths: Sequence[ClassMap], weights: np.ndarray
) -> np.ndarray:
    """A pooled metric, (resamples,), where each row of `weights` says how often each photo counts."""
    counts, _ = _count_pixels([segments.class_map for segments in found], truths, len(found[0].classes))
    return _pooled_metrics(found[0].rule)[metric](np.tensordot(weights, counts, axes=1))


def _count_pixels(found: Sequence[ClassMap], truths: Sequence[ClassMap], classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each photo's counts, (photos, 3, classes), and the confusion matrix of all of them."""
    confusion = np.zeros((classes, classes), np.int64)
    counts = np.zeros((len(found), 3, classes), np.int64)
    for photo, (ours, truth) in enumerate(zip(found, truths, strict=True)):
        matrix = truth.against(ours, classes)
        confusion += matrix
        counts[photo, _RIGHT] = matrix.diagonal()
        counts[photo, _TRUE] = matrix.sum(axis=1)
        counts[photo, _PREDICTED] = matrix.sum(axis=0)
    return counts, confusion


def _pooled_metrics(rule: Severity) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """The metrics that are functions of counts summed over photos, by name."""
    return {
        "lesion_iou": lambda sums: _lesion_iou(sums[..., list(rule.lesions)]),
        "miou": lambda sums: _mean(_iou(sums)),
        "dice": lambda sums: _mean(_dice(sums)),
        "pixel_accuracy": lambda sums: sums[..., _RIGHT, :].sum(axis=-1) / sums[..., _TRUE, :].sum(axis=-1),
    }


def _severities(counts: np.ndarray, rule: Severity) -> list[tuple[float, float]]:
    """Each photo's true and predicted severity. Where there is next to no leaf, that is 0."""
    pairs = []
    for _, true, predicted in counts:
        if rule.leaf and not true[list(rule.leaf)].any():
            continue  # a mask that marks no leaf has no severity over one to compare with
        pairs.append((rule.of(true) or 0.0, rule.of(predicted) or 0.0))
    return pairs


def _class_score(name: str, counts: np.ndarray, resampled: np.ndarray) -> ClassScore:
    """One class's score, from its counts in each photo, (photos, 3), and in each resample, (resamples, 3)."""
    total = counts.sum(axis=0)
    right, true, predicted = total.tolist()
    with_class = resampled[resampled[:, _TRUE] > 0]
    return ClassScore(
        name,
        images=int(np.count_nonzero(counts[:, _TRUE])),
        right=right,
        wrong=predicted - right,
        precision=right / predicted if predicted else None,
        recall=right / true if true else None,
        recall_interval=middle_95(with_class[:, _RIGHT] / with_class[:, _TRUE]) if true else None,
        f1=_dice(total[:, None]).item() if true + predicted else None,
        average_precision=None,
        iou=_iou(total[:, None]).item() if true + predicted else None,
    )


def _average(values: np.ndarray) -> tuple[float, Interval]:
    """The mean of a value for each photo, and its interval."""
    return float(values.mean()), middle_95(resample(np.ones(len(values), int)) @ values / len(values))


def _iou(sums: np.ndarray) -> np.ndarray:
    """Each class's IoU, (..., classes), from counts of pixels. It is NaN where a class is absent."""
    right, true, predicted = np.moveaxis(sums, -2, 0)
    return right / np.where(true + predicted, true + predicted - right, np.nan)


def _lesion_iou(sums: np.ndarray) -> np.ndarray:
    """The mean IoU of the classes that are truly there, if any is. A stray pixel of another must not halve it."""
    there = sums[..., _TRUE, :] > 0
    return _mean(np.where(there | ~there.any(axis=-1, keepdims=True), _iou(sums), np.nan))


def _dice(sums: np.ndarray) -> np.ndarray:
    iou = _iou(sums)
    return 2 * iou / (1 + iou)


def _mean(scores: np.ndarray) -> np.ndarray:
    """The mean over the classes that are there. With none, nothing was missed and nothing invented."""
    present = np.isfinite(scores).sum(axis=-1)
    return np.where(present, np.nansum(scores, axis=-1) / np.maximum(present, 1), 1.0)
