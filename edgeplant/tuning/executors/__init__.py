"""Where a search's trainings run: in a subprocess of this machine, or on a Ray cluster."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from edgeplant.search.space import Settings
from edgeplant.tuning.executors.messages import TrainReport
from edgeplant.tuning.stopping import Curve

if TYPE_CHECKING:
    from edgeplant.tuning.executors.client import WorkerClient


@dataclass(frozen=True)
class TrainingOrder:
    """One training, in full."""

    settings: Settings  # dotted recipe keys, with its epochs and the paths of its parent and teacher
    rivals: tuple[Curve, ...]  # it is stopped early if it falls far behind one of these
    timeout_s: float  # after which its worker counts as hung
    deadline_s: float | None = None  # after which it ends with its best epoch so far


@dataclass(frozen=True)
class TrainingFailure:
    reason: str


TrainingOutcome = TrainReport | TrainingFailure


class TrainingFuture(Protocol):
    """A training that was submitted."""

    in_background: bool  # it runs beside the search; otherwise it runs only when its result is asked for

    def ready(self) -> bool:
        """Whether `result` is the next thing to ask for."""

    def result(self, folder: Path) -> TrainingOutcome:
        """The outcome, with the run in `folder`. A fault of the disk or the cluster is raised."""


class Executor(Protocol):
    """Runs trainings. Exports and timings stay with the search, one at a time."""

    in_background: bool  # as its futures are
    worker: WorkerClient  # one that stands for all, in what hardware they have and what an epoch costs there

    def has_room(self) -> bool:
        """Whether a training that is submitted now would have a worker."""

    def submit(self, order: TrainingOrder) -> TrainingFuture: ...

    def wait(self) -> None:
        """Block until a future is ready."""
