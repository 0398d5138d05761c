"""What a prediction returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, slots=True, eq=False)
class Result:
    classes: tuple[str, ...]
    probabilities: np.ndarray  # (classes,)
    labels: tuple[str, ...]  # likeliest first: exactly one, or for a multi-label model, all above their thresholds
    image: str | None = None  # the photo's path, where one was given

    @property
    def label(self) -> str | None:
        """The likeliest label. None only where a multi-label model finds no class."""
        return self.labels[0] if self.labels else None

    @property
    def confidence(self) -> float | None:
        return float(self.probabilities[self.classes.index(self.labels[0])]) if self.labels else None

    def to_dict(self) -> dict[str, Any]:
        return {
            "image": self.image,
            "label": self.label,
            "confidence": self.confidence,
            "labels": list(self.labels),
            "probabilities": dict(zip(self.classes, self.probabilities.tolist(), strict=True)),
        }
