"""A worker on a Ray node, and the search's end of it. Photos and runs travel as bytes, so no disk is shared."""

from __future__ import annotations

import math
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from edgeplant import __version__
from edgeplant.data.dataset import Dataset
from edgeplant.pipeline.external import target_of
from edgeplant.runtime.agent.lock import device_lock
from edgeplant.runtime.child import ChildTimeoutError, ignore_news
from edgeplant.runtime.errors import DeviceError, EdgeplantError, require
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe, read_recipe
from edgeplant.store.study import run_for
from edgeplant.tuning.executors.client import WorkerClient, WorkerContext
from edgeplant.tuning.executors.messages import CheckWeights, Reply, Request, Start, TimeEpoch, Train

Files = dict[str, bytes]  # by path within a folder
START_S = 120.0  # for Ray to find an actor a place, and for that to import torch
_PART_BYTES = 32_000_000
_UNLABELLED = {"adapt.target": "target", "train.pool": "pool"}  # each key's folder on a node
_RUN_KEYS = ("train.init", "train.teacher")
_WITH_SETTINGS = (CheckWeights, TimeEpoch, Train)


class WorkerLostError(DeviceError):
    """A Ray worker's process or its node has gone."""


class Actor:
    """What runs on a node: a `Worker`, with a folder for the files that it is sent."""

    def __init__(self, threads: int) -> None:
        import torch

        from edgeplant.tuning.executors.worker import Worker, volunteer_for_oom

        volunteer_for_oom()
        torch.set_num_threads(max(1, threads))
        self._worker = Worker(before_batch=_wait_for_timing)
        # Ray kills an actor without a word, so each clears up after those that have gone before it.
        for old in Path(tempfile.gettempdir()).glob("edgeplant-ray-*-*"):
            if not psutil.pid_exists(int(old.name.split("-")[2])):
                shutil.rmtree(old, ignore_errors=True)
        self._folder = Path(tempfile.mkdtemp(prefix=f"edgeplant-ray-{os.getpid()}-"))

    def version(self) -> str:
        return __version__

    def receive(self, files: Files) -> None:
        _unpack(files, self._folder)

    def start(self, job: bytes) -> Reply:
        """Start the worker on a pickled recipe and dataset, whose photos it has received."""
        recipe, dataset = pickle.loads(job)
        recipe = recipe.changed({key: self._folder / _UNLABELLED[key] for key in _unlabelled_folders(recipe)})
        if recipe.train.gpu != "none":  # Ray shows an actor only its own GPU, as number 0
            recipe = recipe.changed({"train.gpu": "auto"})
        path = self._folder / "job.pickle"
        path.write_bytes(pickle.dumps((recipe, _moved(dataset, self._folder))))
        return self._worker.reply_to(Start(path, self._folder / "scratch"))

    def ask(self, request: Request[Any], needed_runs: Mapping[str, Files]) -> tuple[Reply, Files]:
        """The reply, and the files of any run that it made. `needed_runs` has the parent and teacher, by recipe key."""
        with tempfile.TemporaryDirectory(dir=self._folder) as work:
            run = Path(work, "run")
            for key, files in needed_runs.items():
                _unpack(files, Path(work, key))
            if isinstance(request, _WITH_SETTINGS):
                paths = {key: _run_or_file(Path(work, key)) for key in needed_runs}
                request = replace(request, settings=request.settings | paths)
            if isinstance(request, Train):
                request = replace(request, folder=run)
            reply = self._worker.reply_to(request)
            return reply, _packed(run) if (run / runs.HISTORY).exists() else {}

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


class RayWorkerClient(WorkerClient):
    """Talks to an `Actor`, which asks Ray for these `resources`."""

    def __init__(self, context: WorkerContext, resources: dict[str, int]) -> None:
        super().__init__(context)
        self.closed = False
        self._resources = resources
        self._ray = require("ray")
        self._actor: Any = None

    def close(self) -> None:
        """End the worker for good."""
        self.closed = True
        self.stop()

    def _launch(self) -> Reply:
        if self.closed:
            raise WorkerLostError("The search has ended.")
        recipe = self.context.recipe
        dataset = self.context.dataset
        self._actor = self._ray.remote(Actor).options(**self._resources).remote(self._resources["num_cpus"])
        version = self._get_at_start(self._actor.version.remote())
        if version != __version__:
            raise DeviceError(f"A Ray node has edgeplant {version}, and this is {__version__}. Install the same.")
        for part in _photos_in_parts(dataset, recipe):
            self._get_at_start(self._actor.receive.remote(part))
        return self._get_at_start(self._actor.start.remote(pickle.dumps((recipe, dataset))))

    def _send(self, request: Request[Any], timeout_s: float) -> Reply:
        paths = {}
        if isinstance(request, _WITH_SETTINGS):
            values = self.context.recipe.changed(request.settings).flat()
            paths = {key: values[key] for key in _RUN_KEYS if values[key]}
        needed_runs = {key: _packed_parent(Path(path)) for key, path in paths.items()}
        reply, files = self._get(self._actor.ask.remote(request, needed_runs), timeout_s)
        if isinstance(request, Train) and files:
            _unpack(files, request.folder)
            self._restore_paths(request.folder, paths)
        return reply

    def _restore_paths(self, run: Path, paths: Mapping[str, str]) -> None:
        """Have a run's recipes name this machine's folders, in place of the node's."""
        for file in run.rglob(runs.RECIPE):
            here = _unlabelled_folders(self.context.recipe)
            unlabelled = {key: here[key] for key in _unlabelled_folders(read_recipe(file))}
            read_recipe(file, {**paths, **unlabelled}).save(file, leave_out=("search",))

    def _is_alive(self) -> bool:
        return self._actor is not None

    def _kill(self) -> None:
        actor = self._actor
        self._actor = None
        if actor is not None and self._ray.is_initialized():
            self._ray.wait([actor.clear.remote()], timeout=0.5)
            self._ray.kill(actor)

    def _get_at_start(self, reference: Any) -> Any:
        try:
            return self._get(reference, START_S)
        except ChildTimeoutError as error:
            if self.context.budget.left_s > 0:
                raise DeviceError(f"The Ray cluster has had no room for a worker for {START_S:.0f} s.") from error
            raise

    def _get(self, reference: Any, timeout_s: float) -> Any:
        started = time.monotonic()
        try:
            return self._ray.get(reference, timeout=max(0.1, self.context.budget.timeout_s(timeout_s)))
        except self._ray.exceptions.GetTimeoutError as error:
            self.stop()
            waited_s = time.monotonic() - started
            raise ChildTimeoutError(f"A Ray worker was stopped after {waited_s:.0f} s without an answer.") from error
        except self._ray.exceptions.RayError as error:
            self.stop()
            raise WorkerLostError(f"A Ray worker was lost ({str(error).strip().splitlines()[-1][:200]}).") from error


def _wait_for_timing() -> None:
    """Where this node is also a device, a training stands still while a trial is timed."""
    with device_lock(ignore_news, math.inf):
        pass


def _packed_parent(path: Path) -> Files:
    """The files of a run, or a checkpoint's one."""
    return {path.name: path.read_bytes()} if path.is_file() else _packed(run_for(path))


def _run_or_file(folder: Path) -> Path:
    return folder if runs.is_run(folder) else next(folder.iterdir())


def _packed(folder: Path) -> Files:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _unpack(files: Files, folder: Path) -> None:
    for name, content in files.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise EdgeplantError(f"A Ray worker sent {name}, which is outside its run.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def _names_on_node(dataset: Dataset) -> dict[Path, str]:
    """The files that training reads, with their names on a node. Test photos stay at home."""
    paths = []
    for sample in dataset.split("train") + dataset.split("val"):
        paths.append(sample.path)
        if sample.mask:
            paths.append(sample.mask.path)
    return {path: f"data/{index}{path.suffix}" for index, path in enumerate(dict.fromkeys(paths))}


def _moved(dataset: Dataset, folder: Path) -> Dataset:
    """The dataset as a node has it in `folder`."""
    names = _names_on_node(dataset)
    samples = []
    for sample in dataset.split("train") + dataset.split("val"):
        mask = replace(sample.mask, path=folder / names[sample.mask.path]) if sample.mask else None
        samples.append(replace(sample, path=folder / names[sample.path], mask=mask))
    return replace(dataset, samples=tuple(samples))


def _unlabelled_folders(recipe: Recipe) -> dict[str, Path]:
    """The folders of unlabelled photos that a recipe names, by key."""
    values = recipe.flat()
    return {key: Path(values[key]) for key in _UNLABELLED if values[key]}


def _photos_in_parts(dataset: Dataset, recipe: Recipe) -> Iterator[Files]:
    """The files that a node needs, a few megabytes at a time."""
    names = list(_names_on_node(dataset).items())
    for key, folder in _unlabelled_folders(recipe).items():
        photos = target_of(folder, dataset)
        names += [(each.path, f"{_UNLABELLED[key]}/{each.digest}{each.path.suffix}") for each in photos]
    part: Files = {}
    size = 0
    for path, name in names:
        part[name] = path.read_bytes()
        size += len(part[name])
        if size >= _PART_BYTES:
            yield part
            part = {}
            size = 0
    yield part
