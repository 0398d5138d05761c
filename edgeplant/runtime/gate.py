"""The gate's result: what an export lost against FP32 on the same photos."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from edgeplant.runtime.json_record import JsonRecord

_LEAST_SIMILARITY = 0.9  # below it, an export that passes is doubted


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
    chance: float | None = None  # the most that guessing gets in the metric; None, here and below, in older records
    beats_chance: bool = True
    similarity: float | None = None  # how much of an answer is the same, such as the share of its boxes, on average
    expected_drop_points: float | None = None  # what the changed answers cost on new photos; only with one label each
    least_expected_drop_points: float | None = None  # its lower bound

    @property
    def excess_points(self) -> float:
        """By how much the drop, measured or surely expected, is over the limit. Zero or less if it is within it."""
        if self.least_expected_drop_points is None:
            return self.drop_points - self.max_drop_points
        return max(self.drop_points, self.least_expected_drop_points) - self.max_drop_points

    @property
    def failure(self) -> str | None:
        """Why it failed, as a clause, or None if it passed."""
        if self.passed:
            return None
        limit = f"{self.max_drop_points:g}"
        if self.excess_points <= 0 and not self.beats_chance:
            return f"it scores {self.exported:.1%}, no better than chance, which reaches {self.chance:.1%}"
        if self.drop_points <= self.max_drop_points and self.expected_drop_points is not None:
            return f"{self._changes()}, which should cost {self.expected_drop_points:.1f} points, over {limit}"
        return f"it lost {self.drop_points:.1f} points against FP32, over {limit}"

    @property
    def doubt(self) -> str | None:
        """Why an export that passed may still have lost more than val shows, as a clause."""
        if not self.passed:
            return None
        if self.expected_drop_points is not None and self.expected_drop_points > self.max_drop_points:
            return f"{self._changes()}, which may cost {self.expected_drop_points:.1f} points on new photos"
        if self.similarity is not None and self.similarity < _LEAST_SIMILARITY:
            return f"its answers overlap FP32's by only {self.similarity:.0%}, so {self.images} photos may hide a loss"
        return None

    def _changes(self) -> str:
        return f"{1 - self.agreement:.1%} of its answers differ from FP32's"

    def _always_written(self) -> Collection[str]:
        return ("small_objects", "small_recall_fp32", "small_recall")
