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

from edgeplant import __version__
from edgeplant.data.dataset import Dataset
from edgeplant.pipeline.external import target_of
from edgeplant.runtime.agent.lock import alone
from edgeplant.runtime.child import ChildTimeoutError
from edgeplant.runtime.errors import DeviceError, EdgeplantError, require
from edgeplant.store import run as runs
from edgeplant.store.recipe import read_recipe
from edgeplant.store.study import run_for
from edgeplant.workflows.searching.workshop import Workshop

Files = dict[str, bytes]  # by path within a folder
START_S = 120.0  # for Ray to find an actor a place, and for that to import torch
_PART_BYTES, _TARGET = 32_000_000, "target"
_RUN_KEYS = ("train.init", "train.teacher")


class WorkerLostError(DeviceError):
    """Its process or its node has gone."""


def _packed(folder: Path) -> Files:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _unpack(files: Files, folder: Path) -> None:
    for name, content in files.items():
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise EdgeplantError(f"A Ray worker sent {name}, which is outside its run.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


class Actor:
    def __init__(self, threads: int) -> None:
        import torch

        from edgeplant.workflows.searching.worker import Worker, volunteer_for_oom

        volunteer_for_oom()
        torch.set_num_threads(max(1, threads))
        self._worker = Worker(before_batch=_wait_for_timing)
        # Ray kills an actor without a word, so each clears up after those that have gone before it.
        for old in Path(tempfile.gettempdir()).glob("edgeplant-ray-*-*"):
            if not require("psutil").pid_exists(int(old.name.split("-")[2])):
                shutil.rmtree(old, ignore_errors=True)
        self._folder = Path(tempfile.mkdtemp(prefix=f"edgeplant-ray-{os.getpid()}-"))

    def version(self) -> str:
        return __version__

    def receive(self, files: Files) -> None:
        _unpack(files, self._folder)

    def begin(self, job: bytes) -> dict[str, Any]:
        recipe, dataset = pickle.loads(job)
        recipe = recipe.changed({"adapt.target": self._folder / _TARGET}) if recipe.adapt.target else recipe
        (path := self._folder / "job.pickle").write_bytes(pickle.dumps((recipe, _moved(dataset, self._folder))))
        return self._worker.answer({"method": "start", "job": str(path)})

    def ask(self, request: dict[str, Any], lent: Mapping[str, Files]) -> tuple[dict[str, Any], Files]:
        """The answer, and the files of the run that it made."""
        with tempfile.TemporaryDirectory(dir=self._folder) as work:
            for key, files in lent.items():
                _unpack(files, Path(work, key))
                request["settings"][key] = str(Path(work, key))
            answer = self._worker.answer(request | ({"folder": str(Path(work, "run"))} if "folder" in request else {}))
            return answer, _packed(Path(work, "run")) if Path(work, "run", runs.HISTORY).exists() else {}

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _wait_for_timing() -> None:
    """Where this node is also a device, a training stands still while a trial is timed."""
    with alone(lambda _: None, math.inf):
        pass


def _sources(dataset: Dataset) -> dict[Path, str]:
    """The files that training reads, with their names on a node. Test photos stay at home."""
    samples = dataset.split("train") + dataset.split("val")
    paths = dict.fromkeys(
        path for sample in samples for path in (sample.path, sample.mask and sample.mask.path) if path
    )
    return {path: f"data/{index}{path.suffix}" for index, path in enumerate(paths)}


def _moved(dataset: Dataset, folder: Path) -> Dataset:
    names = _sources(dataset)
    samples = (
        replace(
            each,
            path=folder / names[each.path],
            mask=each.mask and replace(each.mask, path=folder / names[each.mask.path]),
        )
        for each in dataset.split("train") + dataset.split("val")
    )
    return replace(dataset, samples=tuple(samples))


def _parts(dataset: Dataset, target: Path | None) -> Iterator[Files]:
    unlabelled = (
        [(s.path, f"{_TARGET}/{s.digest}{s.path.suffix}") for s in target_of(target, dataset)] if target else []
    )
    part, size = {}, 0
    for path, name in (*_sources(dataset).items(), *unlabelled):
        part[name] = path.read_bytes()
        if (size := size + len(part[name])) >= _PART_BYTES:
            yield part
            part, size = {}, 0
    yield part


class RemoteWorkshop(Workshop):
    def __init__(self, like: Workshop, share: dict[str, int]) -> None:
        super().__init__(like.folder, like.recipe, like.dataset, like.budget)
        self._like, self._share, self._ray, self.closed = like, share, require("ray"), False
        self._actor: Any = None

    def close(self) -> None:
        self.closed = True
        self._stop()

    def _start(self) -> None:
        if self._actor is not None and self._sizes == self._like._sizes:
            return
        if self._actor is None:
            if self.closed:
                raise WorkerLostError("The search has ended.")
            self._actor = self._ray.remote(Actor).options(**self._share).remote(self._share["num_cpus"])
            if (theirs := self._get(self._actor.version.remote(), START_S)) != __version__:
                raise DeviceError(f"A Ray node has edgeplant {theirs}, and this is {__version__}. Install the same.")
            self.dataset = self._like.dataset
            for part in _parts(self.dataset, self.recipe.adapt.target):
                self._get(self._actor.receive.remote(part), START_S)
            self._started(
                self._checked(self._get(self._actor.begin.remote(pickle.dumps((self.recipe, self.dataset))), START_S))
            )
        if sizes := self._like._sizes:
            self._ask("load", sizes=sizes)
        self._sizes = sizes

    def _stop(self) -> None:
        actor, self._actor = self._actor, None
        if actor is not None and self._ray.is_initialized():
            self._ray.wait([actor.clear.remote()], timeout=0.5)
            self._ray.kill(actor)

    def _ask(self, method: str, patience_s: float = math.inf, **arguments: Any) -> dict[str, Any]:
        recipe = self.recipe.changed(arguments["settings"]) if "settings" in arguments else None
        paths = {key: path for key in _RUN_KEYS if recipe and (path := recipe.flat()[key])}
        lent = {key: _packed(run_for(Path(path))) for key, path in paths.items()}
        answer, files = self._get(self._actor.ask.remote({"method": method, **arguments}, lent), patience_s)
        if files:
            _unpack(files, folder := Path(arguments["folder"]))
            for file in folder.rglob(runs.RECIPE):
                target = {"adapt.target": self.recipe.adapt.target} if read_recipe(file).adapt.target else {}
                read_recipe(file, paths | target).save(file, leave_out=("search",))
        return self._checked(answer)

    def _get(self, coming: Any, patience_s: float) -> Any:
        start = time.monotonic()
        try:
            return self._ray.get(coming, timeout=max(0.1, self._timeout_s(patience_s)))
        except self._ray.exceptions.GetTimeoutError as error:
            self._stop()
            if patience_s == START_S and self.budget.left_s > 0:
                raise DeviceError(f"The Ray cluster has had no room for a worker for {START_S:.0f} s.") from error
            raise ChildTimeoutError(
                f"A Ray worker was stopped after {time.monotonic() - start:.0f} s without an answer."
            ) from error
        except self._ray.exceptions.RayError as error:
            self._stop()
            raise WorkerLostError(f"A Ray worker was lost ({str(error).strip().splitlines()[-1][:200]}).") from error
