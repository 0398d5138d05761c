"""What a study says of its winner, its reference and its fastest usable model. The fields are stored keys."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from edgeplant.store.score import Interval


class Estimate(NamedTuple):
    """A score as a fraction, with the photos that it is over and its 95% interval."""

    value: float
    images: int | None
    interval: Interval | None


@dataclass(frozen=True, kw_only=True)
class ModelSummary:
    """One trial's figures. Scores are fractions of the study's metric, and None where test was not scored."""

    trial: int
    val: float
    test: float | None = None  # on every test photo, as `eval` gives it
    latency_ms: float  # the median, frame in to result out
    size_bytes: int
    description: str  # the model, in words
    timed_with_winner: bool  # False: the latency is from the trial's own first timing
    val_images: int | None = None
    val_interval: Interval | None = None
    test_images: int | None = None
    test_interval: Interval | None = None
    test_without_copies: float | None = None  # None, too, if no test photo is a copy of a train photo, or all are
    test_without_copies_images: int | None = None
    test_without_copies_interval: Interval | None = None

    @property
    def val_estimate(self) -> Estimate:
        return Estimate(self.val, self.val_images, self.val_interval)

    @property
    def full_test(self) -> Estimate | None:
        """The score on every test photo."""
        return None if self.test is None else Estimate(self.test, self.test_images, self.test_interval)

    @property
    def headline_test(self) -> Estimate | None:
        """The score on the test photos that are not copies of train photos."""
        if self.test_without_copies is None:
            return self.full_test
        return Estimate(self.test_without_copies, self.test_without_copies_images, self.test_without_copies_interval)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> ModelSummary:
        return cls(**_with_tuples(stored))


@dataclass(frozen=True, kw_only=True)
class SpeedCost:
    """How far the winner is below the reference, and why."""

    sentence: str
    points: float  # negative if the winner scores higher
    split: Literal["val", "test"]  # test leaves out the copies of train photos
    interval: Interval | None = None  # paired, in points; None on val, or with too few photos
    causes: tuple[str, ...] = ()  # such as `4 ms limit`; none if the winner has the reference's val score

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> SpeedCost:
        return cls(**_with_tuples(stored))


def _with_tuples(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
