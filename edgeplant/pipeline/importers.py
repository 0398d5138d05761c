"""An Ultralytics detector, read for export. The package `foreign` reads every other kind of model's file."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from edgeplant.data.dataset import Dataset
from edgeplant.data.load import load_dataset
from edgeplant.data.model_classes import in_model_classes
from edgeplant.pipeline.export.device_target import SizeWH, shaped_like_camera
from edgeplant.pipeline.model_io import TrainedModel, public_part
from edgeplant.runtime.errors import missing_package
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.provenance import ExportInfo
from edgeplant.runtime.trained_on import TrainedOn
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import network_task

log = logging.getLogger("edgeplant")
_MODEL_FIELDS = ("name", "imgsz", "tile", "tile_overlap")  # all that is known of a model that was not trained here


@dataclass(frozen=True)
class ImportedModel:
    """A checkpoint's network, with the recipe to export it by and the dataset to calibrate and score it on."""

    file: Path
    recipe: Recipe
    trained: TrainedModel
    dataset: Dataset


def import_ultralytics(path: Path, recipe: Recipe, camera_wh: SizeWH | None) -> ImportedModel:
    """Read a checkpoint that Ultralytics trained on the recipe's dataset."""
    try:
        from edgeplant.tasks.objects.published_yolo import read_checkpoint
        from edgeplant.tasks.objects.task import check_checkpoint_settings
    except ModuleNotFoundError as error:
        raise missing_package(str(error.name)) from error

    checkpoint = read_checkpoint(path)
    recipe = recipe.with_defaults({"model.imgsz": checkpoint.size_wh}).changed({"model.name": checkpoint.name})
    task = network_task(checkpoint.task)
    check_checkpoint_settings(recipe, task)
    if max(recipe.model.imgsz) != max(checkpoint.size_wh):
        log.warning(
            "%s was trained at %d px and is exported at %dx%d. The gate does not judge what that costs.",
            path,
            max(checkpoint.size_wh),
            *recipe.model.imgsz,
        )
    recipe = shaped_like_camera(recipe, task, camera_wh, checkpoint.network)
    network = checkpoint.network(recipe.model.imgsz)
    dataset = in_model_classes(task.view(load_dataset(recipe.data)), checkpoint.classes)
    if dataset.own_split:
        log.warning("%s brings no whole split, so %s may have been trained on what is now val.", dataset.root, path)
    trained = TrainedModel(
        network=network,
        task=task.name,
        classes=checkpoint.classes,
        preprocess=replace(task.preprocess(recipe.model), antialias=False),  # as it saw photos in training
        postprocess=replace(
            task.postprocess(dataset, network), **task.postprocess_overrides(recipe, checkpoint.classes)
        ),
        trained_on=TrainedOn(frozenset(sample.digest for sample in dataset.split("train"))),
        export_info=_export_info(path, recipe),
    )
    return ImportedModel(path, recipe, trained, dataset)


def _export_info(path: Path, recipe: Recipe) -> ExportInfo:
    settings = public_part(recipe)
    model = {key: settings["model"][key] for key in _MODEL_FIELDS}
    return ExportInfo(recipe={"model": model, "data": settings["data"]}, checkpoint_sha256=sha256_of(path))
