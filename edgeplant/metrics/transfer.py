"""A model's score on its own val split beside its score on other photos, over the classes that both show."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import Any, NamedTuple

from edgeplant.runtime.products import Product
from edgeplant.store.score import Score

# What is compared for each class: its heading, and its field of a ClassScore.
_COMPARED = {
    Product.ONE_LABEL: ("recall", "recall"),
    Product.VOTES: ("recall", "recall"),
    Product.SEVERAL_LABELS: ("F1", "f1"),
    Product.BOXES: ("AP50", "average_precision"),
    Product.CLASS_MAP: ("IoU", "iou"),
}


class SharedClass(NamedTuple):
    """A class's number of photos and its score, on either side."""

    name: str
    in_domain_images: int
    in_domain: float
    transfer_images: int
    transfer: float


@dataclass(frozen=True)
class SideBySide:
    """The scores of one model on its own val split and on photos from elsewhere."""

    in_domain: Score
    transfer: Score

    @property
    def metric(self) -> tuple[str, str]:
        """What is compared for each class: its heading, and its field of a ClassScore."""
        return _COMPARED[self.in_domain.product]

    @property
    def classes(self) -> list[SharedClass]:
        """The classes that have photos and a score on both sides."""
        _, field = self.metric
        transferred = {row.name: row for row in self.transfer.per_class}
        shared = []
        for own in self.in_domain.per_class:
            other = transferred.get(own.name)
            if other is None or not own.images or not other.images:
                continue
            row = SharedClass(own.name, own.images, getattr(own, field), other.images, getattr(other, field))
            if row.in_domain is not None and row.transfer is not None:
                shared.append(row)
        return shared

    def means(self) -> list[float | None]:
        """The mean over the shared classes, in the domain and then outside it. Both are None if there are none."""
        rows = self.classes
        if not rows:
            return [None, None]
        return [statistics.fmean(row.in_domain for row in rows), statistics.fmean(row.transfer for row in rows)]

    def to_dict(self) -> dict[str, Any]:
        in_domain_mean, transfer_mean = self.means()
        heading, _ = self.metric
        rows = [
            {
                "class": row.name,
                "in_domain_images": row.in_domain_images,
                "in_domain": row.in_domain,
                "transfer_images": row.transfer_images,
                "transfer": row.transfer,
            }
            for row in self.classes
        ]
        return {
            "split": "val",
            "images": self.in_domain.images,
            "metrics": self.in_domain.metrics,
            "intervals": self.in_domain.intervals,
            "shared": {"in_domain": in_domain_mean, "transfer": transfer_mean, "metric": heading, "classes": rows},
        }
