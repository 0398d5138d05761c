"""The executor that trains on a Ray cluster: an actor for each GPU or group of cores, each driven by a thread here."""

from __future__ import annotations

import contextlib
import itertools
import logging
import queue
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from edgeplant.runtime.child import TICK_S
from edgeplant.runtime.errors import DeviceError
from edgeplant.tuning.executors import TrainingFailure, TrainingOrder, TrainingOutcome, ray_cluster
from edgeplant.tuning.executors.client import WorkerClient, WorkerContext
from edgeplant.tuning.executors.messages import Ping
from edgeplant.tuning.executors.ray_worker import RayWorkerClient, WorkerLostError

log = logging.getLogger("edgeplant")

ATTEMPTS = 2  # since a worker that is lost is seldom the candidate's fault


@contextlib.contextmanager
def ray_executor(address: str, context: WorkerContext) -> Iterator[RayExecutor]:
    """An executor on the cluster at an address, or with `local` on one of this machine alone."""
    with ray_cluster.connect(address) as ray, contextlib.ExitStack() as stack:
        workers = []
        for resources in ray_cluster.worker_resources(ray, uses_gpus=context.recipe.train.gpu != "none"):
            workers.append(stack.enter_context(contextlib.closing(RayWorkerClient(context, resources))))
        if not workers:
            raise DeviceError(f"The Ray cluster at {address} offers no CPU.")
        yield stack.enter_context(contextlib.closing(RayExecutor(workers, context)))


class _RemoteTraining:
    """A training on the cluster. It lands in `folder`, from which `result` moves it."""

    in_background = True

    def __init__(self, order: TrainingOrder, folder: Path) -> None:
        self.order = order
        self.folder = folder
        self.attempts = 0
        self.outcome: TrainingOutcome | Exception | None = None
        self.collected = False

    def ready(self) -> bool:
        return self.outcome is not None

    def result(self, folder: Path) -> TrainingOutcome:
        assert self.outcome is not None
        self.collected = True
        if isinstance(self.outcome, Exception):
            raise self.outcome
        if self.folder.exists():
            shutil.rmtree(folder, ignore_errors=True)
            self.folder.rename(folder)
        return self.outcome


class RayExecutor:
    """Trains as many candidates at once as it has workers."""

    in_background = True

    def __init__(self, workers: Sequence[RayWorkerClient], context: WorkerContext) -> None:
        self.worker: WorkerClient = workers[0]
        self._context = context
        self._alive = set(workers)
        self._threads = [threading.Thread(target=self._drive, args=(each,), daemon=True) for each in workers]
        self._numbers = itertools.count(1)
        self._submitted: list[_RemoteTraining] = []
        self._waiting: queue.SimpleQueue[_RemoteTraining | None] = queue.SimpleQueue()

    def has_room(self) -> bool:
        return len(self._outstanding()) < max(1, len(self._alive))

    def submit(self, order: TrainingOrder) -> _RemoteTraining:
        while self._threads:  # only now, since until its first training the search itself talks to `worker`
            self._threads.pop().start()
        training = _RemoteTraining(order, self._context.work.incoming_run(next(self._numbers)))
        shutil.rmtree(training.folder, ignore_errors=True)
        self._submitted = [*self._outstanding(), training]
        self._waiting.put(training)
        return training

    def wait(self) -> None:
        ticked = time.monotonic()
        while not any(training.ready() for training in self._outstanding()):
            if not self._alive:
                raise DeviceError("The Ray cluster has no worker left.")
            if time.monotonic() - ticked > TICK_S:
                ticked = time.monotonic()
                self._context.on_tick()
            time.sleep(0.05)

    def close(self) -> None:
        for _ in list(self._alive):
            self._waiting.put(None)

    def _outstanding(self) -> list[_RemoteTraining]:
        return [training for training in self._submitted if not training.collected]

    def _drive(self, worker: RayWorkerClient) -> None:
        while self._is_ready(worker):
            training = self._waiting.get()
            if training is None:
                return
            if not self._is_ready(worker):  # its node may have gone while it waited
                self._waiting.put(training)
                return
            self._train(worker, training)

    def _train(self, worker: RayWorkerClient, training: _RemoteTraining) -> None:
        try:
            training.outcome = worker.train(training.order, training.folder)
        except WorkerLostError as error:
            training.attempts += 1
            if training.attempts >= ATTEMPTS or worker.closed:
                training.outcome = TrainingFailure(str(error))
            else:
                log.warning("%s Its training starts again.", error)
                self._waiting.put(training)
        except Exception as error:
            training.outcome = error

    def _is_ready(self, worker: RayWorkerClient) -> bool:
        """Whether a worker answers. One that cannot be started, at the second attempt either, is given up."""
        for attempt in range(1, ATTEMPTS + 1):
            try:
                worker.call(Ping())
                return True
            except Exception as error:
                if worker.closed or self._context.budget.left_s <= 0:
                    return True  # so that its training fails, and comes back
                if attempt == ATTEMPTS or not isinstance(error, WorkerLostError):
                    log.warning("A Ray worker is given up. %s", error)
                    break
        self._alive.discard(worker)
        return False
