"""Networks from a recipe or a run."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import safetensors.torch
import torch

from edgeplant.compress import techniques
from edgeplant.data.names import normalize_name
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.provenance import ExportInfo
from edgeplant.runtime.stage import Stage
from edgeplant.runtime.trained_on import TrainedOn
from edgeplant.store import run as runs
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run
from edgeplant.tasks import Task, network_task
from edgeplant.training.network import Network

log = logging.getLogger("edgeplant")


@dataclass(frozen=True)
class TrainedModel:
    """A network with what its bundles say of it, whether a run or a checkpoint brought it."""

    network: Network
    task: str
    classes: tuple[str, ...]
    preprocess: Preprocess
    postprocess: Postprocess
    trained_on: TrainedOn | None = None  # None for a network that is not trained at all
    export_info: ExportInfo = field(default_factory=ExportInfo)  # what is known before any export: its recipe and run

    def stage(self) -> Stage:
        """Return the runtime's stage, with torch in place of an engine."""
        return Stage(self.classes, self.preprocess, self.postprocess, self.network.infer)


def new_network(task: Task, recipe: Recipe, classes: Sequence[str]) -> Network:
    """Build the network that training starts from."""
    torch.manual_seed(recipe.seed)
    model = recipe.model
    if recipe.train.init is not None:
        model = model.model_copy(update={"pretrained": False})
    network = task.network(model, len(classes))
    original_shapes = techniques.shapes_of(network)
    if recipe.train.init is not None:
        _take_weights(network, runs.read_run(recipe.train.init), model, classes)
    techniques.transform(network, recipe, original_shapes)
    freeze_as_asked(network, recipe)
    return network


def freeze_as_asked(network: Network, recipe: Recipe) -> None:
    """Freeze the whole backbone for a probe, or its start for `train.freeze`."""
    if recipe.train.mode != "finetune":
        network.freeze(None, recipe.model.imgsz)
    elif recipe.train.freeze:
        network.freeze(recipe.train.freeze, recipe.model.imgsz)


def load_run(run: Run, model: ModelSettings | None = None) -> TrainedModel:
    """Load a run's network, with its own input size and tiles or those of `model`. It needs no download."""
    task = network_task(run.task)
    model = model or run.recipe.model
    network = task.network(model.model_copy(update={"pretrained": False}), len(run.classes))
    weights = _read_weights(run)
    try:
        techniques.restore(network, run.recipe, weights)
        network.load_state_dict(weights)
    except RuntimeError as error:
        resized = model.imgsz != run.recipe.model.imgsz
        remedy = "It runs only at the size that it was trained at." if resized else "Restore them, or train again."
        raise EdgeplantError(f"{run.folder / runs.WEIGHTS} does not fit {model.name}. {remedy}") from error
    return TrainedModel(
        network=network.eval(),
        task=run.task,
        classes=run.classes,
        preprocess=task.preprocess(model),
        postprocess=run.postprocess,
        trained_on=TrainedOn(run.trained_on(), run.from_elsewhere()),
        export_info=ExportInfo(
            recipe=public_part(run.recipe.model_copy(update={"model": model})),
            run=replace(run.info, skipped=None),
            history=[asdict(epoch) for epoch in run.history],
        ),
    )


def public_part(recipe: Recipe) -> dict[str, Any]:
    """Return what a bundle keeps of a recipe. Bundles travel and paths are private, so of the data only the split."""
    kept: Any = {"seed": True, "model": True, "train": True, "adapt": True, "data": {"split", "group_by"}}
    return recipe.model_dump(
        mode="json", include=kept, exclude={"train": {"init", "teacher", "pool"}, "adapt": {"target"}}
    )


def _take_weights(network: Network, run: Run, model: ModelSettings, classes: Sequence[str]) -> None:
    """Give a new network the run's weights, matching their classes by name."""
    if model.imgsz != run.recipe.model.imgsz:
        load_run(run, model)  # which refuses weights that are tied to their input size
    weights = _read_weights(run)
    techniques.restore(network, run.recipe, weights)
    unmatched = {normalize_name(name): index for index, name in enumerate(run.classes)}
    new_classes = [name for name in classes if normalize_name(name) not in unmatched]
    network.load_partial_weights(weights, [unmatched.pop(normalize_name(name), None) for name in classes])
    if new_classes:
        log.info("New classes: %s.", ", ".join(new_classes))
    if unmatched:
        forgotten = ", ".join(run.classes[index] for index in unmatched.values())
        log.warning("The data lacks %s, which the model will forget.", forgotten)


def _read_weights(run: Run) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load((run.folder / runs.WEIGHTS).read_bytes())
    except safetensors.SafetensorError as error:
        raise EdgeplantError(f"{run.folder / runs.WEIGHTS} is damaged. Restore it, or train again.") from error
