"""Fitting trainings into a wall-clock budget."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

TRAININGS = 12  # a training's share of the budget is set so that about this many fit
LEAST_EPOCHS = 6  # with fewer, a score says more about the schedule than about the model
PROBE_SHARE = 0.35  # of the budget, that one logistic probe may take
CHEAPEST_SHARE = 0.25  # of the candidates stay in the search, however dear they are
GRACE = 0.04  # of the budget: how far a call may run past the time for trials before it is stopped
OVERTIME_S = 1800.0  # and how far while the search has no model, after which the worker counts as hung
_FEWEST_TRAININGS = 3
_FIRST_OVERHEAD_S = 4.0


@dataclass
class Budget:
    """A search's clock, and how many epochs a training may have of it."""

    seconds: float
    started: float = field(default_factory=time.monotonic)
    paused_s: Callable[[], float] = lambda: 0.0  # how long the clock has stood still, waiting for a device's owner
    reserve_s: float = 0.0  # kept back for the finalists and the report
    training_s: float = math.inf  # what one training may take
    least_epochs: int = LEAST_EPOCHS
    lacks_result: bool = False  # until a trial has given one, the budget's end stops no work that is under way
    _cost_ratios: list[float] = field(default_factory=list)  # real over estimated cost, of past trainings
    _overheads: list[float] = field(default_factory=list)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self.started - self.paused_s()

    @property
    def left_s(self) -> float:
        """The time left for trials."""
        return self.seconds - self.reserve_s - self.elapsed_s

    @property
    def overhead_s(self) -> float:
        """What a trial takes besides training: export, quantization, scoring and timing."""
        return statistics.median(self._overheads[-8:]) if self._overheads else _FIRST_OVERHEAD_S

    def timeout_s(self, usual_s: float) -> float:
        """How long to wait for a worker's answer that would have `usual_s` if there were no budget."""
        if not self.lacks_result:
            return min(usual_s, self.left_s + GRACE * self.seconds)
        if self.left_s > 0:
            return min(usual_s, self.left_s + OVERTIME_S)
        return OVERTIME_S  # the machine has proved slower than the estimates from which `usual_s` comes

    def fit_to(self, epoch_costs_s: Sequence[float], most_epochs: int) -> None:
        """Set a training's share, given the cost of one epoch for each candidate.

        On a large dataset or a slow machine the share grows, so there are fewer trainings, and then those shorten.
        """
        cheap = sorted(epoch_costs_s)[int(CHEAPEST_SHARE * (len(epoch_costs_s) - 1))]
        affordable = int(max(self.left_s, self.seconds / 2) / _FEWEST_TRAININGS / cheap)
        self.least_epochs = max(1, min(LEAST_EPOCHS, most_epochs, affordable))
        self.training_s = max(self.seconds / TRAININGS, self.least_epochs * cheap)

    def affords(self, epoch_s: float) -> bool:
        """Whether a candidate belongs in a search with this budget at all."""
        return self.least_epochs * epoch_s <= self.training_s

    def real_s(self, estimated_s: float) -> float:
        """An estimate, corrected by how far off the earlier ones were."""
        return estimated_s * (statistics.median(self._cost_ratios) if self._cost_ratios else 1.0)

    def epochs_for(
        self,
        epoch_s: float,
        most_epochs: int,
        exactly: bool = False,
        seconds: float | None = None,
        setup_s: float = 0.0,
    ) -> int:
        """How many epochs to train now, or 0 if too few still fit.

        `seconds` takes the place of a training's usual share, and `setup_s` is what it needs besides its epochs.
        """
        real_s = self.real_s(epoch_s)
        setup_s = self.real_s(setup_s)
        fit = int((self.left_s - self.overhead_s - setup_s) / real_s)
        if exactly:
            return most_epochs if fit >= most_epochs else 0
        share_s = self.training_s if seconds is None else seconds - setup_s
        epochs = min(most_epochs, max(int(min(share_s / real_s, most_epochs)), self.least_epochs), fit)
        return epochs if epochs >= min(self.least_epochs, most_epochs) else 0

    def note_training(self, estimated_s: float, real_s: float) -> None:
        self._cost_ratios.append(real_s / estimated_s)

    def note_overhead(self, seconds: float) -> None:
        self._overheads.append(seconds)
