"""The process that trains and exports a search's candidates, so that a crash or a hang costs one trial.

Each line on stdin is a JSON request that names a method of `Worker`; its answer is a line on stdout.
"""

from __future__ import annotations

import json
import logging
import logging.handlers
import os
import pickle
import queue
import sys
import threading
import time
from pathlib import Path
from typing import Any

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import read_run
from edgeplant.tasks import WeightsUnavailableError, get_task
from edgeplant.training.hardware import choose_hardware
from edgeplant.training.pace import seconds_per_input
from edgeplant.workflows.bundling import Bundler, draft
from edgeplant.workflows.loading import load_run, new_network
from edgeplant.workflows.preparing import Material, load_pixels
from edgeplant.workflows.searching.spaces import candidate
from edgeplant.workflows.training import train_run

Answer = dict[str, Any]


class Worker:
    """`settings` are always dotted recipe keys with a candidate's values."""

    def start(self, job: str) -> Answer:
        """Take up the recipe and dataset that the search pickled into its own work folder."""
        self.recipe: Recipe
        self.recipe, self.dataset = pickle.loads(Path(job).read_bytes())
        assert self.recipe.task is not None
        self.task, self.hardware = get_task(self.recipe.task), choose_hardware(self.recipe.train)
        self.onnx_file = Path(job).with_name("model.onnx")
        self.material: Material | None = None
        self.sizes: list[tuple[int, int]] = []
        self.bundler: tuple[str, Bundler] | None = None  # the latest, with its run's folder
        return {"hardware": self.hardware.description, "gpu": self.hardware.device.type == "cuda"}

    def has_weights(self, name: str) -> Answer:
        try:
            self.task.network(self.recipe.changed({"model": {"name": name}}).model, 2)
        except WeightsUnavailableError:
            return {"available": False}
        return {"available": True}

    def pace(self, settings: dict[str, Any]) -> Answer:
        recipe = self.recipe.changed(settings | {"model.pretrained": False})
        network = new_network(self.task, recipe, self.dataset.classes)
        rehearsal = self.task.rehearsal(recipe.train.batch_size, recipe.model.imgsz)
        return {"seconds": seconds_per_input(network, recipe.model.imgsz, rehearsal, recipe.train, self.hardware)}

    def load(self, sizes: list[tuple[int, int]]) -> Answer:
        """Decode the photos once for all these input sizes."""
        self.material = self.bundler = None  # frees the photos that were held
        self.sizes = [(width, height) for width, height in sizes]
        preprocesses = [self.task.preprocess(self.recipe.changed({"model.imgsz": size}).model) for size in self.sizes]
        self.material = load_pixels(self.task, self.dataset, preprocesses, self.recipe.train.cache_mb)
        new = self.material.dataset.skipped[len(self.dataset.skipped) :]
        self.dataset = self.material.dataset
        return {"skipped": [[entry.name, entry.reason] for entry in new]}

    def draft(self, settings: dict[str, Any], folder: str) -> Answer:
        recipe = candidate(self.recipe, settings)
        material, network = self._material(recipe), new_network(self.task, recipe, self.dataset.classes)
        self.bundler = None  # its ONNX file is about to be replaced
        draft(recipe, material, network, self.onnx_file, Path(folder))
        return {}

    def train(self, settings: dict[str, Any], folder: str) -> Answer:
        recipe = candidate(self.recipe, settings)
        material, start = self._material(recipe), time.monotonic()
        run = train_run(recipe, material, Path(folder), self.hardware)
        return {"epochs": len(run.history), "seconds": time.monotonic() - start}

    def export(self, settings: dict[str, Any], run: str, folder: str) -> Answer:
        trained = read_run(Path(run))
        material = self._material(trained.recipe)
        if self.bundler is None or self.bundler[0] != run:
            self.bundler = None
            self.bundler = run, Bundler(load_run(trained), material, self.onnx_file)
        self.bundler[1].bundle(candidate(self.recipe, settings).export, Path(folder))
        return {}

    def _material(self, recipe: Recipe) -> Material:
        if self.material is None or recipe.model.imgsz not in self.sizes:
            self.load([recipe.model.imgsz])
        assert self.material is not None
        return self.material


def _read_requests(requests: queue.SimpleQueue[str]) -> None:
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)  # the search has gone, perhaps killed: do not train on without it


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must not pass for an answer
    warnings = logging.handlers.BufferingHandler(capacity=1000)
    logging.getLogger("edgeplant").addHandler(warnings)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    worker = Worker()
    while True:
        request = json.loads(requests.get())
        try:
            answer = getattr(worker, request.pop("method"))(**request)
        except EdgeplantError as error:
            answer = {"error": str(error)}
        except Exception as error:  # it may have spoiled this process, as a CUDA fault does
            answer = {"crash": f"{type(error).__name__}: {error}"}
        print(json.dumps({**answer, "warnings": [record.getMessage() for record in warnings.buffer]}), file=answers)
        warnings.flush()


if __name__ == "__main__":
    main()
