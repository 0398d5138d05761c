"""The search's end of its worker process."""

from __future__ import annotations

import errno
import logging
import math
import os
import pickle
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Dataset, Skipped
from edgeplant.runtime.child import Child, ChildTimeoutError, module_command
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.search.budget import Budget
from edgeplant.store.recipe import Recipe
from edgeplant.store.study import OUT_OF_TIME
from edgeplant.tasks import get_task

log = logging.getLogger("edgeplant")
GRACE = 0.04  # of the budget: how far a call may run past the time for trials before it is stopped
FULL_DISK = "The disk is full. Free some space."
_JOB, _LEAST_FREE_BYTES = "job.pickle", 20_000_000


def is_full_disk(error: BaseException | None) -> bool:
    """Libraries wrap the system's error in their own, or only quote it."""
    words = map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG))
    if error is None or any(each in str(error) for each in (*words, FULL_DISK)):
        return error is not None
    return is_full_disk(error.__cause__ or error.__context__)


def new_worker() -> Child:
    """It imports torch for many seconds, so the sooner it is started the better."""
    return Child(module_command("edgeplant.workflows.searching.worker"), "training process")


class Workshop:
    """Calls the methods of `worker.Worker`, and starts another worker when one has died."""

    def __init__(
        self, folder: Path, recipe: Recipe, dataset: Dataset, budget: Budget, waiting: Child | None = None
    ) -> None:
        """`waiting` is a `new_worker` that has been asked nothing yet."""
        self.folder, self.recipe, self.dataset, self.budget = folder, recipe, dataset, budget
        self.task = get_task(str(recipe.task))
        self.preprocess = self.task.preprocess(recipe.model)  # its tiles hold for every candidate
        self.on_tick: Callable[[], None] = lambda: None  # every few seconds of a call
        self._child: Child | None = None
        self._waiting = waiting
        self._sizes: list[tuple[int, int]] = []
        self._warned: set[str] = set()
        self.hardware, self.on_gpu = "", False
        self.decode_s = 0.0  # for one photo, once `load` has run

    def call(self, method: str, patience_s: float = math.inf, **arguments: Any) -> dict[str, Any]:
        """The worker's answer. It is stopped after `patience_s`, or when the budget ends."""
        self._start()
        return self._ask(method, patience_s, **arguments)

    def blame(self, error: EdgeplantError) -> str:
        """Why a candidate failed. If the disk is full, that is raised instead, since not every library says so."""
        if shutil.disk_usage(self.folder).free < _LEAST_FREE_BYTES:
            raise DeviceError(FULL_DISK) from error
        return OUT_OF_TIME if isinstance(error, ChildTimeoutError) and self.budget.left_s <= 0 else str(error)

    def load(self, sizes_wh: list[tuple[int, int]]) -> None:
        """Decode the photos for these input sizes. Any other size makes the worker decode them again."""
        self._start()
        start = time.monotonic()
        skipped = self.call("load", sizes=sizes_wh)["skipped"]
        self.decode_s = (time.monotonic() - start) / self.photos
        self.dataset, self._sizes = self.dataset.without(Skipped(*entry) for entry in skipped), sizes_wh

    @property
    def photos(self) -> int:
        """How many an epoch reads."""
        return len(self.dataset.samples) - len(self.dataset.split("test"))

    @property
    def inputs(self) -> int:
        """How many those photos make, with their tiles."""
        samples = self.dataset.split("train") + self.dataset.split("val")
        return sum(len(self.preprocess.layout(sample.size_wh).windows) for sample in samples)

    def close(self) -> None:
        self._stop()
        for name in ("draft", "scratch", *(path.name for path in self.folder.glob("away-*"))):
            shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / _JOB).unlink(missing_ok=True)

    def _start(self) -> None:
        if self._child is None or not self._child.alive:
            self._stop()
            (self.folder / _JOB).write_bytes(pickle.dumps((self.recipe, self.dataset)))
            self._child, self._waiting = self._waiting or new_worker(), None
            self._started(self._ask("start", job=str(self.folder / _JOB)))
            if self._sizes:
                self._ask("load", sizes=self._sizes)

    def _started(self, answer: dict[str, Any]) -> None:
        self.hardware, self.on_gpu = answer["hardware"], answer["gpu"]

    def _stop(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None

    def _timeout_s(self, patience_s: float) -> float:
        return min(patience_s, self.budget.left_s + GRACE * self.budget.seconds)

    def _ask(self, method: str, patience_s: float = math.inf, **arguments: Any) -> dict[str, Any]:
        assert self._child is not None
        request = {"method": method, **arguments}
        return self._checked(self._child.ask(request, self._timeout_s(patience_s), lambda _: self.on_tick()))

    def _checked(self, answer: dict[str, Any]) -> dict[str, Any]:
        if "crash" in answer:
            self._stop()
        if answer.get("full"):
            raise DeviceError(FULL_DISK)
        if problem := answer.get("crash") or answer.get("refusal"):
            raise EdgeplantError(problem)
        for warning in answer["warnings"]:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        return answer
