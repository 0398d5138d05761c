"""A score, as runs, bundles and studies keep it."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

Interval = tuple[float, float]  # 95%


@dataclass(frozen=True)
class ClassScore:
    name: str
    images: int
    right: int  # of those, the photos given the class
    wrong: int  # other photos given it
    precision: float | None  # None: never predicted
    recall: float | None  # None: no photo has the class
    recall_interval: Interval | None
    f1: float | None
    average_precision: float | None


@dataclass(frozen=True)
class Score:
    task: str
    images: int
    metrics: dict[str, float]  # fractions
    intervals: dict[str, Interval]
    main_metric: str  # the one that gates and searches go by
    loss: float
    per_class: tuple[ClassScore, ...]
    confusion: list[list[int]] | None  # [true class][predicted class]; None where photos have several labels

    def describe(self, metric: str | None = None) -> str:
        """Such as `accuracy 96.7% (95% interval 93.6 to 98.3, 242 photos)`."""
        metric = metric or self.main_metric
        low, high = self.intervals[metric]
        spread = f"95% interval {100 * low:.1f} to {100 * high:.1f}, {self.images} photos"
        return f"{metric.replace('_f1', ' F1')} {self.metrics[metric]:.1%} ({spread})"

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Score:
        return cls(**{**stored, "per_class": tuple(ClassScore(**row) for row in stored["per_class"])})
