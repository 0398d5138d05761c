"""Networks from a recipe or a run."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch

from edgeplant.compress import techniques
from edgeplant.data.names import normalize_name
from edgeplant.pipeline.own_data import reading_settings
from edgeplant.pipeline.parents import Parent, read_parent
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


def new_network(task: Task, recipe: Recipe, classes: Sequence[str], examples: torch.Tensor | None = None) -> Network:
    """Build the network that training starts from. If it is pruned, it is refitted on any `examples` of its input."""
    torch.manual_seed(recipe.seed)
    model = recipe.model
    if recipe.train.init is not None:
        model = model.model_copy(update={"pretrained": False})
    network = task.network(model, len(classes))
    original_shapes = techniques.shapes_of(network) if techniques.used_by(recipe) else {}
    parent = None if recipe.train.init is None else read_parent(recipe.train.init)
    if parent:
        _take_weights(network, parent, model, classes)
    if not (parent and techniques.continues(recipe, parent.recipe)):
        techniques.transform(network, recipe, original_shapes, examples if network.refits_after_pruning else None)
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
    model = model or run.recipe.model
    return replace(
        load_parent(Parent.of(run), model),
        trained_on=TrainedOn(run.trained_on(), run.from_elsewhere()),
        export_info=ExportInfo(
            recipe=public_part(run.recipe.model_copy(update={"model": model})),
            reading=reading_settings(run),
            run=replace(run.info, skipped=None),
            history=[asdict(epoch) for epoch in run.history],
        ),
    )


def load_parent(parent: Parent, model: ModelSettings | None = None) -> TrainedModel:
    """Like `load_run`, without what a bundle says of where its model came from."""
    task = network_task(parent.task)
    model = model or parent.recipe.model
    network = task.network(model.model_copy(update={"pretrained": False}), len(parent.classes))
    weights = parent.read_weights()
    try:
        techniques.restore(network, parent.recipe, weights)
        network.load_state_dict(weights)
    except RuntimeError as error:
        resized = model.imgsz != parent.recipe.model.imgsz
        remedy = "It runs only at the size that it was trained at." if resized else "Restore them, or train again."
        raise EdgeplantError(f"{parent.path / runs.WEIGHTS} does not fit {model.name}. {remedy}") from error
    return TrainedModel(network.eval(), parent.task, parent.classes, task.preprocess(model), parent.postprocess)


def public_part(recipe: Recipe) -> dict[str, Any]:
    """Return what a bundle keeps of a recipe. Bundles travel and paths are private, so of the data only the split."""
    kept: Any = {"seed": True, "model": True, "train": True, "adapt": True, "data": {"split", "group_by"}}
    return recipe.model_dump(
        mode="json", include=kept, exclude={"train": {"init", "teacher", "pool"}, "adapt": {"target"}}
    )


def _take_weights(network: Network, parent: Parent, model: ModelSettings, classes: Sequence[str]) -> None:
    """Give a new network the parent's weights, matching their classes by name."""
    if model.imgsz != parent.recipe.model.imgsz:
        load_parent(parent, model)  # which refuses weights that are tied to their input size
    weights = parent.read_weights()
    techniques.restore(network, parent.recipe, weights)
    unmatched = {normalize_name(name): index for index, name in enumerate(parent.classes)}
    new_classes = [name for name in classes if normalize_name(name) not in unmatched]
    network.load_partial_weights(weights, [unmatched.pop(normalize_name(name), None) for name in classes])
    if new_classes:
        log.info("New classes: %s.", ", ".join(new_classes))
    if unmatched:
        forgotten = ", ".join(parent.classes[index] for index in unmatched.values())
        log.warning("The data lacks %s, which the model will forget.", forgotten)
