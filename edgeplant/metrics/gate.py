"""The gate compares an export's score with that of FP32 on the same photos."""

from __future__ import annotations

from edgeplant.runtime.gate import Gate
from edgeplant.store.score import Score


def compare_with_fp32(exported: Score, fp32: Score, agreement: float, max_drop_points: float) -> Gate:
    """Judge an export by its main metric. `agreement` is the share of photos on which both give the same answer."""
    metric = fp32.main_metric
    drop = _points(fp32.metrics[metric], exported.metrics[metric])
    recall_drops = {
        before.name: _points(before.recall, after.recall)
        for before, after in zip(fp32.per_class, exported.per_class, strict=True)
        if before.recall is not None and after.recall is not None and after.recall < before.recall
    }
    worst = max(recall_drops, key=recall_drops.__getitem__, default=None)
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
        worst_class_drop_points=max(recall_drops.values(), default=0.0),
        small_objects=fp32.small_objects,
        small_recall_fp32=fp32.metrics.get("small_recall"),
        small_recall=exported.metrics.get("small_recall"),
    )


def _points(before: float, after: float) -> float:
    return round(100 * (before - after), 9)  # rounded, so that one photo in a hundred is exactly one point
