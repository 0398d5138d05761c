"""The gate's result: what an export lost against FP32 on the same photos."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from edgeplant.runtime.json_record import JsonRecord


@dataclass(frozen=True, kw_only=True)
class Gate(JsonRecord):
    """The comparison of a bundle with its FP32 network on the val split. Points are percentage points."""

    passed: bool
    metric: str
    images: int
    fp32: float  # the metric before export
    exported: float  # the metric after export
    drop_points: float
    max_drop_points: float
    agreement: float  # the share of photos that get the same answer
    worst_class: str | None  # the one whose recall fell most, if any fell
    worst_class_drop_points: float
    small_objects: int | None = None  # INT8 costs these the most; None where the task has no objects
    small_recall_fp32: float | None = None  # None also where no object is small
    small_recall: float | None = None

    @property
    def excess_points(self) -> float:
        """By how much the drop is over the limit. It is zero or less where the gate passed."""
        return self.drop_points - self.max_drop_points

    def _always_written(self) -> Collection[str]:
        return ("small_objects", "small_recall_fp32", "small_recall")
