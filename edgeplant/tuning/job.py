"""What the scheduler hands to a trial runner."""

from __future__ import annotations

from dataclasses import dataclass

from edgeplant.search.swarm import Proposal
from edgeplant.store.trial import TrainingPlan


@dataclass(frozen=True, eq=False)
class Job:
    """One candidate to try on one device."""

    device: int  # an index into the search's devices
    proposal: Proposal
    plan: TrainingPlan | None  # None: its weights are there already
    limit_slack: float = 1.0  # how many times over a limit its draft may be, and still be trained
    ignores_budget: bool = False  # its training gets all its epochs, however late it is
