"""The process that trains and exports a search's candidates, so that a crash or a hang costs one trial.

Each line on stdin is a JSON request that names a method of `Worker`; its answer is a line on stdout.
"""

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
from pathlib import Path
from typing import Any, cast

import numpy as np

from edgeplant.compress.onnx_export import measure
from edgeplant.pipeline.two_stage import pipeline_for
from edgeplant.runtime.child import take_stdout
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.search.stopping import Curve, is_hopeless
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Epoch, read_run
from edgeplant.tasks import WeightsUnavailableError, get_task
from edgeplant.training.hardware import choose_hardware
from edgeplant.training.loop import TrainerCallbacks
from edgeplant.training.network import Network
from edgeplant.workflows.searching.spaces import candidate, choices_of
from edgeplant.workflows.searching.transfer import Transfer
from edgeplant.workflows.searching.workshop import is_full_disk

Answer = dict[str, Any]


class _HopelessError(Exception):
    pass


class Worker:
    """`settings` are always dotted recipe keys with a candidate's values."""

    def __init__(self, before_batch: Callable[[], object] = lambda: None) -> None:
        self._before_batch, self._warnings = before_batch, logging.handlers.BufferingHandler(capacity=1000)
        self._warnings.setLevel(logging.WARNING)
        logging.getLogger("edgeplant").addHandler(self._warnings)
        self._transfer: Transfer | None = None

    def answer(self, request: dict[str, Any]) -> Answer:
        try:
            answer = getattr(self, request.pop("method"))(**request)
        except EdgeplantError as error:
            answer = {"refusal": str(error), "full": is_full_disk(error)}
        except Exception as error:  # it may have spoiled this process, as a CUDA fault does
            answer = {"crash": f"{type(error).__name__}: {error}", "full": is_full_disk(error)}
        warnings = [record.getMessage() for record in self._warnings.buffer]
        self._warnings.flush()
        return {**answer, "warnings": warnings}

    def start(self, job: str) -> Answer:
        """Take up the recipe and dataset that the search pickled into its own work folder."""
        self.recipe: Recipe
        self.recipe, dataset = pickle.loads(Path(job).read_bytes())
        self.hardware = choose_hardware(self.recipe.train)
        shutil.rmtree(scratch := Path(job).with_name("scratch"), ignore_errors=True)
        scratch.mkdir()
        self.pipeline = pipeline_for(get_task(str(self.recipe.task)), dataset, scratch)
        return {"hardware": self.hardware.description, "gpu": self.hardware.device.type == "cuda"}

    def ready(self) -> Answer:
        return {}

    def has_weights(self, settings: dict[str, Any]) -> Answer:
        try:
            self.pipeline.build(self.recipe.changed(settings))
        except WeightsUnavailableError:
            return {"available": False}
        return {"available": True}

    def pace(self, settings: dict[str, Any]) -> Answer:
        recipe = self.recipe.changed(settings)
        return {"seconds": self.pipeline.epoch_seconds(recipe, self.hardware), "one_size": self.pipeline.takes_one_size}

    def load(self, sizes: list[tuple[int, int]]) -> Answer:
        """Decode the photos once for all these input sizes, in the way of each model that is searched."""
        known, names = (
            len(self.pipeline.dataset.skipped),
            choices_of(self.recipe.search.space or {}, self.recipe, "model.name"),
        )
        if sizes:
            self.pipeline.load(
                [self.recipe.changed({"model.imgsz": size, "model.name": name}) for size in sizes for name in names]
            )
        return {"skipped": [[entry.name, entry.reason] for entry in self.pipeline.dataset.skipped[known:]]}

    def draft(self, settings: dict[str, Any], folder: str) -> Answer:
        self.pipeline.draft(candidate(self.recipe, settings), Path(folder))
        return {}

    def train(self, settings: dict[str, Any], folder: str, rivals: Sequence[dict[str, Any]] = ()) -> Answer:
        start, recipe = time.monotonic(), candidate(self.recipe, settings)
        metrics, several = self.pipeline.task.metrics, self.pipeline.dataset.multi_label
        metric = recipe.search.metric or ("macro_f1" if several and "macro_f1" in metrics else metrics[0])
        report: Answer = {
            "errors": [],
            "val_error": 1.0,
            "val_loss": None,
            "parameters": None,
            "flops": None,
            "stopped": False,
        }

        def judge(network: Any, history: Sequence[Epoch]) -> None:
            if report["flops"] is None:
                report.update(measure(cast(Network, network), np.zeros((*recipe.model.imgsz[::-1], 3), np.uint8)))
            report["errors"] = [round(1 - epoch.val_metrics[metric], 5) for epoch in history]
            own = Curve(report["errors"], recipe.train.epochs, report["parameters"], report["flops"])
            if is_hopeless(own, [Curve(**rival) for rival in rivals]):
                raise _HopelessError

        try:
            run = self.pipeline.train(
                recipe, Path(folder), self.hardware, callbacks=TrainerCallbacks(self._before_batch, judge)
            )
            score = run.unexported_val
            report |= {
                "val_error": 1 - score.metrics[recipe.search.metric or score.main_metric],
                "val_loss": score.loss,
            }
            report["epochs"] = run.provenance.get("adaptation", {}).get("after_epoch", len(run.history))
        except _HopelessError:
            report |= {"stopped": True, "epochs": len(report["errors"])}
        return report | {"seconds": time.monotonic() - start, "borrowed": self.pipeline.borrowed}

    def export(self, settings: dict[str, Any], run: str, folder: str) -> Answer:
        self.pipeline.bundle(read_run(Path(run)), candidate(self.recipe, settings), Path(folder))
        if self.recipe.search.transfer and self._transfer is None:
            self._transfer = Transfer(self.recipe, self.pipeline.task, self.pipeline.dataset.classes)
        return {"transfer": self._transfer and self._transfer.score(Path(folder))}


def volunteer_for_oom() -> None:
    """When memory runs out, Linux then kills this process, and not the search."""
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
        say(worker.answer(json.loads(requests.get())))


if __name__ == "__main__":
    main()
