"""Models that other tools trained, read for export. A new kind of file is a function here, and a row of IMPORTERS."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Dataset
from edgeplant.data.load import load_dataset
from edgeplant.data.model_classes import in_model_classes
from edgeplant.pipeline.export.device_target import SizeWH, shaped_like_camera
from edgeplant.pipeline.export.settings import check_conversion
from edgeplant.pipeline.model_io import TrainedModel, public_part
from edgeplant.runtime.errors import EdgeplantError, missing_package
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.provenance import ExportInfo
from edgeplant.runtime.trained_on import TrainedOn
from edgeplant.store.recipe import Recipe, resolve_recipe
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


# From the file, DATA, the overrides and the size of the device's camera.
Importer = Callable[[Path, str | Path | None, Mapping[str, Any], SizeWH | None], ImportedModel]


def import_ultralytics(
    path: Path, data: str | Path | None, overrides: Mapping[str, Any], camera_wh: SizeWH | None
) -> ImportedModel:
    """Read a checkpoint that Ultralytics trained on DATA."""
    if data is None:
        raise EdgeplantError(f"Give --data with the dataset that {path} was trained on, to calibrate and score it.")
    recipe = resolve_recipe(data, overrides)
    check_conversion(recipe)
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


IMPORTERS: dict[str, Importer] = {".pt": import_ultralytics}  # by the file's suffix


def importer_for(path: Path) -> Importer | None:
    """Return the importer that reads this file, or None if it is no checkpoint, as a run's folder is not."""
    if path.is_dir():
        return None
    return IMPORTERS.get(path.suffix.lower())


def _export_info(path: Path, recipe: Recipe) -> ExportInfo:
    settings = public_part(recipe)
    model = {key: settings["model"][key] for key in _MODEL_FIELDS}
    return ExportInfo(recipe={"model": model, "data": settings["data"]}, checkpoint_sha256=sha256_of(path))
