"""What a study's report needs to know that the study does not store. The search works it out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from edgeplant.store.trial import Trial


@dataclass(frozen=True)
class Niches:
    """The best trial of each niche, for an algorithm that keeps niches."""

    cell: Sequence[float]  # a niche's width in the log of each cost
    elites: Mapping[tuple[int, ...], Trial]


@dataclass(frozen=True)
class TrialFacts:
    model: str  # in words; empty for a trial that failed
    other_settings: Mapping[str, Any]  # those that `model` does not tell
    misses: Sequence[str]  # the limits that it breaks, and its gate if it failed that
    breaks_a_limit: bool  # of the user's, which the gate is not


@dataclass(frozen=True)
class StudyFacts:
    algorithm: str  # the swarm's title
    screened: bool  # a model of past trials chose among its moves
    niches: Niches
    trials: Mapping[int, TrialFacts]
    deploy_to: str | None  # the search's `--device`, if that is another machine which `deploy` can install on
