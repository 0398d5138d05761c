"""When a training is hopeless: well behind one that is no dearer to run, at the same point of its schedule."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

LEAST_EPOCHS = 6  # a shorter curve is mostly noise
FROM_SHARE = 0.4  # of its epochs, from which a training may be stopped
UNTIL_SHARE = 0.9
LEAST_GAP = 0.02  # by which its error must be above its rival's
GAP_SHARE = 0.4  # of the rival's error, likewise


@dataclass(frozen=True)
class Curve:
    """A training's learning curve, with what its network costs to run."""

    errors: list[float]  # on val, after each epoch so far
    epochs: int  # of its schedule
    parameters: int
    flops: int

    def best_by(self, share: float) -> float:
        """The least error within this share of its schedule."""
        return min(self.errors[: max(1, math.floor(share * self.epochs + 1e-9))])


def is_hopeless(own: Curve, rivals: Sequence[Curve]) -> bool:
    """Whether a training should stop, given the finished ones that are fair to compare it with."""
    share = len(own.errors) / own.epochs
    if own.epochs < LEAST_EPOCHS or not FROM_SHARE <= share < UNTIL_SHARE:
        return False
    bars = (rival.best_by(share) for rival in rivals if rival.parameters <= own.parameters and rival.flops <= own.flops)
    return any(min(own.errors) > bar + max(LEAST_GAP, GAP_SHARE * min(bar, 1 - bar)) for bar in bars)
