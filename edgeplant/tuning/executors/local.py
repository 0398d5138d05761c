"""The executor that trains in one subprocess, so that a crash or a hang costs one trial."""

from __future__ import annotations

import math
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeplant.runtime.child import Child, module_command
from edgeplant.tuning.executors import TrainingOrder, TrainingOutcome
from edgeplant.tuning.executors.client import WorkerClient, WorkerContext
from edgeplant.tuning.executors.messages import Reply, Request, Start, encode_request, from_json


def spawn_worker() -> Child:
    """Start a worker process. It imports torch for many seconds, so the sooner it is started the better."""
    return Child(module_command(f"{__package__}.worker"), "training process")


class SubprocessClient(WorkerClient):
    """Talks to a worker process by JSON lines."""

    def __init__(self, context: WorkerContext, spawned: Child | None = None) -> None:
        """`spawned` is from `spawn_worker`, and has been asked nothing yet."""
        super().__init__(context)
        self._child: Child | None = None
        self._spawned = spawned

    def _launch(self) -> Reply:
        work = self.context.work
        work.worker_job.write_bytes(pickle.dumps((self.context.recipe, self.context.dataset)))
        self._child = self._spawned or spawn_worker()
        self._spawned = None
        return self._send(Start(work.worker_job, work.worker_scratch), math.inf)

    def _send(self, request: Request[Any], timeout_s: float) -> Reply:
        assert self._child is not None
        timeout_s = self.context.budget.timeout_s(timeout_s)
        line = self._child.ask(encode_request(request), timeout_s, lambda _: self.context.on_tick())
        return from_json(Reply, line)

    def _is_alive(self) -> bool:
        return self._child is not None and self._child.alive

    def _kill(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None


@dataclass
class _DeferredTraining:
    """It trains when its result is asked for, straight into its trial's folder, where a later search can resume it."""

    worker: WorkerClient
    order: TrainingOrder
    in_background: bool = False

    def ready(self) -> bool:
        return True

    def result(self, folder: Path) -> TrainingOutcome:
        return self.worker.train(self.order, folder)


@dataclass
class SubprocessExecutor:
    """Trains one candidate at a time, in the worker that also exports."""

    worker: WorkerClient
    in_background: bool = False

    def has_room(self) -> bool:
        return True

    def submit(self, order: TrainingOrder) -> _DeferredTraining:
        return _DeferredTraining(self.worker, order)

    def wait(self) -> None:
        """Return at once, since its futures are always ready."""
