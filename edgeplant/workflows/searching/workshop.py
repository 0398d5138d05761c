"""The search's end of its worker process."""

from __future__ import annotations

import logging
import pickle
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Dataset, Skipped
from edgeplant.devices.child import Child
from edgeplant.search.budget import Budget
from edgeplant.store.recipe import Recipe

log = logging.getLogger("edgeplant")
GRACE = 0.04  # of the budget: how far a call may run past the time for trials before it is stopped


class Workshop:
    """Calls the methods of `worker.Worker`, and starts another worker when one has died."""

    def __init__(self, folder: Path, recipe: Recipe, dataset: Dataset, budget: Budget) -> None:
        self.folder, self.dataset, self.budget = folder, dataset, budget
        self._job = folder / "job.pickle"
        self._job.write_bytes(pickle.dumps((recipe, dataset)))
        self._child: Child | None = None
        self._sizes: list[tuple[int, int]] = []
        self._warned: set[str] = set()
        self.hardware, self.on_gpu = "", False

    def call(self, method: str, **arguments: Any) -> dict[str, Any]:
        if self._child is None or not self._child.alive:
            self.close()
            self._child = Child("edgeplant.workflows.searching.worker", "training process")
            started = self._ask("start", job=str(self._job))
            self.hardware, self.on_gpu = started["hardware"], started["gpu"]
            if self._sizes:
                self._ask("load", sizes=self._sizes)
        return self._ask(method, **arguments)

    def load(self, sizes_wh: list[tuple[int, int]]) -> None:
        skipped = self.call("load", sizes=sizes_wh)["skipped"]
        self.dataset, self._sizes = self.dataset.without(Skipped(*entry) for entry in skipped), sizes_wh

    def close(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None

    def _ask(self, method: str, **arguments: Any) -> dict[str, Any]:
        assert self._child is not None
        answer = self._child.ask({"method": method, **arguments}, self.budget.left_s + GRACE * self.budget.seconds)
        for warning in answer["warnings"]:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        return answer
