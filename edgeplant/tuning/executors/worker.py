"""The process that trains and exports a search's candidates. Each line on stdin is a request, answered on stdout."""

from __future__ import annotations

import contextlib
import json
import logging
import logging.handlers
import os
import pickle
import queue
import shutil
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
from torch import nn

from edgeplant.compress.onnx_export import measure
from edgeplant.data.dataset import Skipped
from edgeplant.pipeline.factory import pipeline_for
from edgeplant.runtime.child import take_stdout
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Epoch, read_run
from edgeplant.tasks import WeightsUnavailableError, get_task
from edgeplant.training.hardware import choose_hardware
from edgeplant.training.loop import TrainerCallbacks
from edgeplant.training.memory import release_gpu_memory
from edgeplant.training.network import Network
from edgeplant.tuning.disk import is_disk_full
from edgeplant.tuning.executors import messages
from edgeplant.tuning.executors.messages import Reply, Request, TrainReport, WorkerHardware
from edgeplant.tuning.stopping import Curve, is_hopeless
from edgeplant.tuning.transfer import Transfer
from edgeplant.tuning.variables import candidate_recipe, choices_of


class _HopelessError(Exception):
    """Ends a training that has fallen far behind its rivals."""


class _EarlyStopper:
    """Records a training's curve after each epoch, and raises _HopelessError once that is hopeless."""

    def __init__(self, recipe: Recipe, metric: str, rivals: Sequence[Curve]) -> None:
        self._recipe = recipe
        self._metric = metric
        self._rivals = rivals
        self.errors: list[float] = []
        self.parameters: int | None = None
        self.flops: int | None = None

    def __call__(self, network: nn.Module, history: Sequence[Epoch]) -> None:
        if self.parameters is None or self.flops is None:
            width, height = self._recipe.model.imgsz
            size = measure(cast(Network, network), np.zeros((height, width, 3), np.uint8))
            self.parameters = size["parameters"]
            self.flops = size["flops"]
        self.errors = [round(1 - epoch.val_metrics[self._metric], 5) for epoch in history]
        if is_hopeless(Curve(self.errors, self._recipe.train.epochs, self.parameters, self.flops), self._rivals):
            raise _HopelessError


@dataclass
class _Deadline:
    """Tells a training whether its time has run out, and remembers if it said so."""

    at: float | None  # by `time.monotonic`
    was_met: bool = False

    def __call__(self) -> bool:
        self.was_met = self.at is not None and time.monotonic() > self.at
        return self.was_met


class _Session:
    """A worker's recipe, photos and models, from `Start` on."""

    def __init__(self, request: messages.Start, before_batch: Callable[[], object]) -> None:
        recipe, dataset = pickle.loads(request.job.read_bytes())
        shutil.rmtree(request.scratch, ignore_errors=True)
        request.scratch.mkdir()
        self.recipe: Recipe = recipe
        self.hardware = choose_hardware(recipe.train)
        self.pipeline = pipeline_for(get_task(str(recipe.task)), dataset, request.scratch)
        self._before_batch = before_batch
        self._transfer: Transfer | None = None

    def answer(self, request: Request[Any]) -> Any:
        match request:
            case messages.Ping():
                return None
            case messages.CheckWeights(settings):
                return self._has_weights(self.recipe.changed(settings))
            case messages.TimeEpoch(settings):
                return self.pipeline.probe.epoch_cost(self.recipe.changed(settings), self.hardware)
            case messages.LoadPhotos(sizes_wh):
                return self._load(sizes_wh)
            case messages.ExportDraft(settings, folder):
                self.pipeline.exporter.draft(candidate_recipe(self.recipe, settings), folder).save()
                return None
            case messages.Train(settings, folder, rivals, deadline_s):
                return self._train(candidate_recipe(self.recipe, settings), folder, rivals, deadline_s)
            case messages.Export(settings, run, folder):
                return self._export(candidate_recipe(self.recipe, settings), run, folder)
        raise TypeError(f"A worker takes no {type(request).__name__}.")

    def _has_weights(self, recipe: Recipe) -> bool:
        try:
            self.pipeline.trainer.check_weights(recipe)
        except WeightsUnavailableError:
            return False
        return True

    def _load(self, sizes_wh: Sequence[tuple[int, int]]) -> list[Skipped]:
        """Decode the photos at these sizes, in the way of each model that is searched."""
        photos = self.pipeline.photos
        known = len(photos.dataset.skipped)
        names = choices_of(self.recipe.search.space or {}, self.recipe, "model.name")
        recipes = [
            self.recipe.changed({"model.imgsz": size, "model.name": name}) for size in sizes_wh for name in names
        ]
        if recipes:
            photos.load(recipes)
        return list(photos.dataset.skipped[known:])

    def _train(self, recipe: Recipe, folder: Path, rivals: Sequence[Curve], deadline_s: float | None) -> TrainReport:
        started = time.monotonic()
        resumed = folder.exists()
        photos = self.pipeline.photos
        metric = recipe.search.metric or photos.task.main_metric(photos.dataset)
        stopper = _EarlyStopper(recipe, metric, rivals)
        deadline = _Deadline(None if deadline_s is None else started + deadline_s)
        callbacks = TrainerCallbacks(before_batch=self._before_batch, after_epoch=stopper, is_out_of_time=deadline)
        try:
            result = self.pipeline.trainer.train(recipe, folder, self.hardware, callbacks=callbacks)
        except _HopelessError:
            result = None
        report = TrainReport(
            errors=stopper.errors,
            val_error=1.0,
            val_loss=None,
            parameters=stopper.parameters,
            flops=stopper.flops,
            stopped=result is None,
            epochs=len(stopper.errors),
            seconds=time.monotonic() - started,
            reused_work=resumed,
        )
        if result is None:
            return report
        run = result.run
        score = run.unexported_val
        return replace(
            report,
            val_error=1 - score.metrics[recipe.search.metric or score.main_metric],
            val_loss=score.loss,
            epochs=run.adaptation.after_epoch if run.adaptation else len(run.history),
            reused_work=resumed or result.reused_weights,
            notes=result.notes,
            cut_short=deadline.was_met,
            shallower_errors=tuple(1 - score.metrics[metric] for score in result.shallower.values()),
        )

    def _export(self, recipe: Recipe, run: Path, folder: Path) -> float | None:
        self.pipeline.exporter.export(read_run(run), recipe, folder).save()
        if not self.recipe.search.transfer:
            return None
        if self._transfer is None:
            photos = self.pipeline.photos
            self._transfer = Transfer(self.recipe, photos.task, photos.dataset.classes)
        return self._transfer.score(folder)


class Worker:
    """Answers requests, of which the first is `Start`. Errors and logged warnings travel in the reply."""

    def __init__(self, before_batch: Callable[[], object] = lambda: None) -> None:
        self._before_batch = before_batch
        self._session: _Session | None = None
        self._warnings = logging.handlers.BufferingHandler(capacity=1000)
        self._warnings.setLevel(logging.WARNING)
        logging.getLogger("edgeplant").addHandler(self._warnings)

    def reply_to(self, request: Request[Any]) -> Reply:
        try:
            reply = Reply(messages.to_json(request.answer_type, self._answer(request)))
        except EdgeplantError as error:
            reply = Reply(problem=str(error), disk_full=is_disk_full(error))
        except Exception as error:
            reply = Reply(problem=f"{type(error).__name__}: {error}", crashed=True, disk_full=is_disk_full(error))
        release_gpu_memory()  # TensorRT may be about to build or run on the same GPU
        warnings = tuple(record.getMessage() for record in self._warnings.buffer)
        self._warnings.flush()
        return replace(reply, warnings=warnings)

    def _answer(self, request: Request[Any]) -> Any:
        if isinstance(request, messages.Start):
            self._session = _Session(request, self._before_batch)
            hardware = self._session.hardware
            return WorkerHardware(hardware.description, gpu=hardware.device.type == "cuda")
        assert self._session is not None
        return self._session.answer(request)


def volunteer_for_oom() -> None:
    """Have Linux kill this process, and not the search, when memory runs out."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _read_requests(requests: queue.SimpleQueue[str]) -> None:
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)  # the search has gone, perhaps killed: do not train on without it


def main() -> None:
    say = take_stdout()
    volunteer_for_oom()
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    worker = Worker()
    while True:
        request = messages.decode_request(json.loads(requests.get()))
        say(messages.to_json(Reply, worker.reply_to(request)))


if __name__ == "__main__":
    main()
