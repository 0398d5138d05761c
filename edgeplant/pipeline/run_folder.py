"""A run's folder: begun, described and reused in one way for training and adaptation."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

import timm
import torch

from edgeplant import __version__
from edgeplant.data.dataset import Dataset
from edgeplant.pipeline.data import learned_before
from edgeplant.runtime.provenance import RunInfo
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run
from edgeplant.training.hardware import Hardware

log = logging.getLogger("edgeplant")


def begin(
    recipe: Recipe, dataset: Dataset, out: Path, earlier: Collection[str] | None = None, fingerprint: str | None = None
) -> Run | None:
    """Start a run in `out`, or take up the one there. If that is finished, it is returned.

    `earlier` has the digests of any other photos that it learns from, and `fingerprint` then covers those too.
    """
    splits = dataset.split_lists()
    if earlier is None:
        earlier = learned_before(recipe)
    if earlier:
        splits[runs.EARLIER] = {digest: digest for digest in sorted(earlier)}
    is_finished = runs.begin_run(out, recipe, splits, fingerprint or dataset.fingerprint())
    if not is_finished:
        return None
    log.info("%s is already trained.", out)
    return runs.read_run(out)


def describe_run(dataset: Dataset, hardware: Hardware) -> RunInfo:
    """Describe what a run was trained on, and with."""
    return RunInfo(
        dataset=dataset.fingerprint(),
        photos=dataset.split_sizes(),
        own_split=dataset.own_split,
        skipped=[asdict(entry) for entry in dataset.skipped],
        hardware=hardware.description,
        versions={"edgeplant": __version__, "torch": str(torch.__version__), "timm": timm.__version__},
    )


class RunCache:
    """Remembers where each recipe was trained, so that a run which several candidates contain is trained once."""

    def __init__(self) -> None:
        self._folders: dict[str, Path] = {}

    def add(self, recipe: Recipe, folder: Path) -> None:
        self._folders[_key(recipe)] = folder

    def restore(self, recipe: Recipe, folder: Path) -> bool:
        """Copy the recipe's run to `folder`, if it is still there and `folder` is not. True if it was copied."""
        earlier = self._folders.get(_key(recipe))
        if earlier is None or not earlier.exists() or folder.exists():
            return False
        shutil.copytree(earlier, folder)
        return True


def _key(recipe: Recipe) -> str:
    return recipe.model_dump_json(exclude={"export"})
