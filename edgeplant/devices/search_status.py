"""How a search stands, for a device that has a screen to show it on."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class TrialRow:
    """One trial. Its figures are None where it did not get that far."""

    number: int
    model: str  # in words
    score: float | None  # on val, as a fraction
    latency_ms: float | None
    size_mb: float | None
    problem: str | None  # why it failed, or the limits that it breaks


@dataclass(frozen=True)
class SearchStatus:
    """A search at one moment, with the trials of one device."""

    budget_s: float
    elapsed_s: float
    activity: str  # a sentence on what the host is doing
    metric: str = "score"
    count: int = 0  # of all the trials so far
    latest: tuple[TrialRow, ...] = ()  # the newest first
    leader: TrialRow | None = None  # the one that would win now, or that has won
    finished: bool = False
