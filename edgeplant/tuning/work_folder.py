"""The layout of a study's `work/`, and the lock that keeps a second search out of it."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgeplant.runtime.agent.lock import file_lock
from edgeplant.runtime.child import ignore_news
from edgeplant.runtime.errors import DeviceError, EdgeplantError

WORK = "work"
LOCK = f"{WORK}/lock"


@dataclass(frozen=True)
class WorkFolder:
    """Where a search keeps its trials' runs and bundles while it may still need them."""

    path: Path

    def run(self, trial: int) -> Path:
        return self.path / f"run-{trial}"

    def bundle(self, trial: int) -> Path:
        return self.path / f"bundle-{trial}"

    def incoming_run(self, number: int) -> Path:
        """Where a cluster's training lands, before it has a trial's number."""
        return self.path / f"away-{number}"

    @property
    def draft(self) -> Path:
        """The bundle of the untrained network that was exported last."""
        return self.path / "draft"

    @property
    def staging(self) -> Path:
        """Where the study's results are gathered, before they replace any earlier ones."""
        return self.path / "staging"

    @property
    def worker_job(self) -> Path:
        """The pickled recipe and dataset from which a worker starts."""
        return self.path / "job.pickle"

    @property
    def worker_scratch(self) -> Path:
        return self.path / "scratch"

    def artifacts(self) -> list[Path]:
        """Every trial's run and bundle that is there."""
        return [*self.path.glob("run-*"), *self.path.glob("bundle-*")]

    def remove_temporary(self) -> None:
        """Remove what only a running search needs."""
        for folder in (self.draft, self.worker_scratch, *self.path.glob("away-*")):
            shutil.rmtree(folder, ignore_errors=True)
        self.worker_job.unlink(missing_ok=True)


@contextmanager
def lock_study(folder: Path) -> Iterator[WorkFolder]:
    """Make a study's work folder, and keep a second search out of it."""
    (folder / WORK).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(file_lock(folder / LOCK, ignore_news, wait_s=0))
        except DeviceError as error:
            message = f"Another search is running in {folder}. Wait for it, or choose another --out."
            raise EdgeplantError(message) from error
        yield WorkFolder(folder / WORK)
