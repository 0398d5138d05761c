"""The search's end of a worker, wherever that runs."""

from __future__ import annotations

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Dataset
from edgeplant.runtime.child import ChildTimeoutError
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.store.recipe import Recipe
from edgeplant.store.trial import OUT_OF_TIME
from edgeplant.tuning.budget import Budget
from edgeplant.tuning.disk import DiskFullError, is_nearly_full
from edgeplant.tuning.executors import TrainingFailure, TrainingOrder, TrainingOutcome
from edgeplant.tuning.executors.messages import Answer, LoadPhotos, Reply, Request, Train, WorkerHardware, from_json
from edgeplant.tuning.work_folder import WorkFolder

log = logging.getLogger("edgeplant")


@dataclass
class WorkerContext:
    """What all of a search's workers share. A worker that is started anew is brought to this state."""

    work: WorkFolder
    recipe: Recipe
    dataset: Dataset  # loses its unreadable photos once they have been decoded
    budget: Budget
    on_tick: Callable[[], None]  # called every few seconds of waiting
    sizes_wh: tuple[tuple[int, int], ...] = ()  # the input sizes at which a worker keeps the photos decoded


class WorkerClient(ABC):
    """Sends requests to a `worker.Worker`, and starts another when that has died."""

    def __init__(self, context: WorkerContext) -> None:
        self.context = context
        self._hardware: WorkerHardware | None = None  # None: no worker is up
        self._loaded_wh: tuple[tuple[int, int], ...] = ()
        self._warned: set[str] = set()

    def start(self) -> WorkerHardware:
        """Make sure that a worker is up and has decoded the photos. Returns what it trains on."""
        if self._hardware is None or not self._is_alive():
            self.stop()
            self._hardware = from_json(WorkerHardware, self._checked(self._launch()))
        hardware = self._hardware
        if self.context.sizes_wh and self._loaded_wh != self.context.sizes_wh:
            self._ask(LoadPhotos(self.context.sizes_wh), math.inf)
        return hardware

    def call(self, request: Request[Answer], timeout_s: float = math.inf) -> Answer:
        """The worker's answer. The worker is stopped after `timeout_s`, or as `Budget.timeout_s` decides."""
        self.start()
        return self._ask(request, timeout_s)

    def train(self, order: TrainingOrder, folder: Path) -> TrainingOutcome:
        """Train into `folder`. A fault that is not the candidate's is raised."""
        try:
            return self.call(Train(order.settings, folder, order.rivals, order.deadline_s), order.timeout_s)
        except DeviceError:
            raise
        except EdgeplantError as error:
            return TrainingFailure(self.failure_reason(error))

    def failure_reason(self, error: EdgeplantError) -> str:
        """Why a candidate failed, for its trial. Raises DiskFullError if the disk is the likelier cause."""
        if is_nearly_full(self.context.work.path):
            raise DiskFullError from error
        if isinstance(error, ChildTimeoutError) and self.context.budget.left_s <= 0:
            return OUT_OF_TIME
        return str(error)

    def stop(self) -> None:
        """End the worker. The next call starts another."""
        self._hardware = None
        self._loaded_wh = ()
        self._kill()

    @abstractmethod
    def _launch(self) -> Reply:
        """Start a worker, and return its reply to `Start`."""

    @abstractmethod
    def _send(self, request: Request[Any], timeout_s: float) -> Reply: ...

    @abstractmethod
    def _is_alive(self) -> bool: ...

    @abstractmethod
    def _kill(self) -> None: ...

    def _ask(self, request: Request[Answer], timeout_s: float) -> Answer:
        answer = self._checked(self._send(request, timeout_s))
        if isinstance(request, LoadPhotos):
            self._loaded_wh = request.sizes_wh
        return from_json(request.answer_type, answer)

    def _checked(self, reply: Reply) -> Any:
        """A reply's answer. Its problem is raised, and each of its warnings is logged once."""
        if reply.crashed:
            self.stop()
        if reply.disk_full:
            raise DiskFullError
        if reply.problem:
            raise EdgeplantError(reply.problem)
        for warning in reply.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        return reply.answer
