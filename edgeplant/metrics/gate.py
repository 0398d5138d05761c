"""The gate: what an export lost against FP32 on the same photos."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from edgeplant.store.score import Score


@dataclass(frozen=True)
class Gate:
    passed: bool
    metric: str
    images: int
    fp32: float  # the metric before
    exported: float  # and after
    drop_points: float
    max_drop_points: float
    agreement: float  # the share of photos that get the same answer
    worst_class: str | None  # the one whose recall fell most, if any fell
    worst_class_drop_points: float
    small_objects: int | None = None  # INT8 costs these the most; None where the task has no objects
    small_recall_fp32: float | None = None  # None also where none is small
    small_recall: float | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def compare_with_fp32(exported: Score, fp32: Score, agreement: float, max_drop_points: float) -> Gate:
    metric = fp32.main_metric
    drop = _points(fp32.metrics[metric], exported.metrics[metric])
    falls = {
        before.name: _points(before.recall, after.recall)
        for before, after in zip(fp32.per_class, exported.per_class, strict=True)
        if before.recall is not None and after.recall is not None and after.recall < before.recall
    }
    worst = max(falls, key=falls.__getitem__, default=None)
    return Gate(
        passed=drop <= max_drop_points,
        metric=metric,
        images=fp32.images,
        fp32=fp32.metrics[metric],
        exported=exported.metrics[metric],
        drop_points=drop,
        max_drop_points=max_drop_points,
        agreement=agreement,
        worst_class=worst,
        worst_class_drop_points=max(falls.values(), default=0.0),
        small_objects=fp32.small_objects,
        small_recall_fp32=fp32.metrics.get("small_recall"),
        small_recall=exported.metrics.get("small_recall"),
    )


def _points(before: float, after: float) -> float:
    return round(100 * (before - after), 9)  # rounded, so that one photo in a hundred is exactly one point
