"""Trained weights that a training starts from or is taught by: a run, or a file that another tool wrote.

A new kind of file is a function here, and a row of READERS. Only those functions import torch.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Parent:
    """A trained network, whose weights fit the one that its recipe's `model` builds."""

    path: Path
    recipe: Recipe
    task: str
    classes: tuple[str, ...]
    postprocess: Postprocess
    trained_on: frozenset[str] | None  # the digests of its photos; None: another tool trained it, so they are unknown
    read_weights: Callable[[], Mapping[str, Tensor]]

    @classmethod
    def of(cls, run: Run) -> Parent:
        weights = functools.partial(_read_safetensors, run.folder / runs.WEIGHTS)
        return cls(run.folder, run.recipe, run.task, run.classes, run.postprocess, run.trained_on(), weights)


def read_parent(path: Path) -> Parent:
    """Read a run's folder, or a file of a kind that READERS has."""
    if path.is_file() and path.suffix.lower() in READERS:
        return _read_file(path, path.stat().st_mtime_ns)
    return Parent.of(runs.read_run(path))


@functools.lru_cache(maxsize=2)  # a search asks again for each of its trainings
def _read_file(path: Path, modified_ns: int) -> Parent:
    return READERS[path.suffix.lower()](path)


def _read_ultralytics(path: Path) -> Parent:
    published_yolo = require("edgeplant.tasks.objects.published_yolo")
    checkpoint = published_yolo.read_checkpoint(path)
    network = checkpoint.network(checkpoint.size_wh)
    recipe = Recipe(task=checkpoint.task, model=checkpoint.as_published(network, path))
    return Parent(path, recipe, checkpoint.task, checkpoint.classes, network.postprocess, None, network.state_dict)


READERS: dict[str, Callable[[Path], Parent]] = {".pt": _read_ultralytics}  # by the file's suffix


def _read_safetensors(file: Path) -> dict[str, Tensor]:
    import safetensors.torch

    try:
        return safetensors.torch.load(file.read_bytes())
    except safetensors.SafetensorError as error:
        raise EdgeplantError(f"{file} is damaged. Restore it, or train again.") from error
