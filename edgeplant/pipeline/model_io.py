"""Networks from a recipe or a run."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import safetensors.torch
import torch

from edgeplant.data.names import normalize_name
from edgeplant.pipeline.export.writer import TrainedModel
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.store import run as runs
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run
from edgeplant.tasks import Task, network_task
from edgeplant.training.network import Network

log = logging.getLogger("edgeplant")


def new_network(task: Task, recipe: Recipe, classes: Sequence[str]) -> Network:
    """The network that training starts from."""
    torch.manual_seed(recipe.seed)
    model = recipe.model.model_copy(update={"pretrained": False}) if recipe.train.init else recipe.model
    network = task.network(model, len(classes))
    pruning = require("edgeplant.compress.techniques.pruning") if model.prune else None
    whole = pruning and pruning.widths_of(network)
    if recipe.train.init is not None:
        _continue(network, runs.read_run(recipe.train.init), model, classes)
    if pruning:
        pruning.prune(network, model.prune, model.imgsz, whole)
    if recipe.train.mode == "linear-probe" or recipe.train.freeze:
        network.freeze(None if recipe.train.mode == "linear-probe" else recipe.train.freeze, recipe.model.imgsz)
    return network


def _continue(network: Network, run: Run, model: ModelSettings, classes: Sequence[str]) -> None:
    if model.imgsz != run.recipe.model.imgsz:
        load_run(run, model)  # which refuses weights that are tied to their input size
    known, weights = {normalize_name(name): index for index, name in enumerate(run.classes)}, _weights(run)
    if run.recipe.model.prune:
        network.shrink_to(weights)
    network.load_partial_weights(weights, [known.pop(normalize_name(name), None) for name in classes])
    if new := [name for name in classes if normalize_name(name) not in map(normalize_name, run.classes)]:
        log.info("New classes: %s.", ", ".join(new))
    if known:
        log.warning(
            "The data lacks %s, which the model will forget.", ", ".join(run.classes[i] for i in known.values())
        )


def load_run(run: Run, model: ModelSettings | None = None) -> TrainedModel:
    """A run's trained network, with its own input size and tiles or those of `model`. It needs no download."""
    task, model = network_task(run.task), model or run.recipe.model
    network = task.network(model.model_copy(update={"pretrained": False}), len(run.classes))
    weights = _weights(run)
    try:
        if run.recipe.model.prune:
            network.shrink_to(weights)
        network.load_state_dict(weights)
    except RuntimeError as error:
        resized = model.imgsz != run.recipe.model.imgsz
        remedy = "It runs only at the size that it was trained at." if resized else "Restore them, or train again."
        raise EdgeplantError(f"{run.folder / runs.WEIGHTS} does not fit {model.name}. {remedy}") from error
    provenance = {
        "recipe": public_part(run.recipe.model_copy(update={"model": model})),
        "run": {key: value for key, value in run.provenance.items() if key != "skipped"},
        "history": [asdict(epoch) for epoch in run.history],
    }
    preprocess = task.preprocess(model)
    decoding = preprocess, run.postprocess
    return TrainedModel(
        network.eval(), run.task, run.classes, *decoding, run.trained_on(), provenance, run.from_elsewhere()
    )


def public_part(recipe: Recipe) -> dict[str, Any]:
    """What a bundle keeps of a recipe. Of the data, only what decides the split: bundles travel, paths are private."""
    kept: Any = {"seed": True, "model": True, "train": True, "adapt": True, "data": {"split", "group_by"}}
    return recipe.model_dump(mode="json", include=kept, exclude={"train": {"init", "teacher"}, "adapt": {"target"}})


def _weights(run: Run) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load((run.folder / runs.WEIGHTS).read_bytes())
    except safetensors.SafetensorError as error:
        raise EdgeplantError(f"{run.folder / runs.WEIGHTS} is damaged. Restore it, or train again.") from error
