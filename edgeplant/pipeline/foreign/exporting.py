"""A classifier's weights or an ONNX file, made ready for export."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeplant.data.load import load_dataset
from edgeplant.data.model_classes import in_model_classes
from edgeplant.pipeline.data import check_splits
from edgeplant.pipeline.export.device_target import SizeWH
from edgeplant.pipeline.export.settings import check_conversion
from edgeplant.pipeline.foreign import refuse_imported_settings
from edgeplant.pipeline.foreign.loading import MODEL_FLAGS, LoadedModel, reader_for, with_models_own
from edgeplant.pipeline.foreign.model import preprocess_of
from edgeplant.pipeline.foreign.timm_weights import weights_file
from edgeplant.pipeline.importers import ImportedModel, import_ultralytics
from edgeplant.pipeline.model_io import TrainedModel, public_part
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.provenance import ExportInfo
from edgeplant.runtime.trained_on import TrainedOn
from edgeplant.store.recipe import Recipe, resolve_recipe
from edgeplant.store.section import normal_key
from edgeplant.tasks import network_task
from edgeplant.tasks.settings import foreign_keys, refuse_keys
from edgeplant.tasks.tiling import check_tiles

log = logging.getLogger("edgeplant")
_INPUT_FIELDS = ("resize", "crop_pct", "interpolation", "color", "mean", "std")
_OWN_CHOICES = {"tile", "tile_overlap", "reduced_jpeg"}  # the settings of `model` that no file states


def import_model(
    path: Path, data: str | Path | None, overrides: Mapping[str, Any], camera_wh: SizeWH | None
) -> ImportedModel:
    """Read a model's file that was trained on DATA. `camera_wh` shapes an input that is padded and can be changed."""
    if data is None:
        raise EdgeplantError(f"Give --data with the dataset that {path} was trained on, to calibrate and score it.")
    recipe = resolve_recipe(data, overrides)
    check_conversion(recipe)
    if reader := reader_for(path):
        # A recipe's own model is one to train, so only a flag says what the file holds.
        given = with_models_own(recipe.imported, Recipe().changed(overrides))
        return _import_foreign(LoadedModel.read(path, reader, given), recipe)
    refuse_imported_settings(recipe)
    if "model.name" in map(normal_key, overrides):
        raise EdgeplantError(f"--model does not apply to {path}, which holds its whole network. Leave it out.")
    return import_ultralytics(path, recipe, camera_wh)


def _import_foreign(loaded: LoadedModel, recipe: Recipe) -> ImportedModel:
    task = network_task(loaded.foreign.task)
    check_tiles(recipe)
    foreign = [key for key in foreign_keys(task) if not key.startswith("train.")]  # which an export does not read
    refuse_keys(recipe, [*foreign, "adapt."], f"the export of {loaded.path}")
    kept = {key: getattr(recipe.model, key) for key in recipe.model.model_fields_set & _OWN_CHOICES}
    loaded = replace(loaded, settings=loaded.settings.model_copy(update=kept))
    dataset = task.view(load_dataset(recipe.data))
    check_splits(dataset)
    dataset = in_model_classes(dataset, loaded.classes(dataset))
    if dataset.own_split:
        log.warning(
            "%s brings no whole split, so %s may have been trained on what is now val.", dataset.root, loaded.path
        )
    loaded.check(dataset, recipe, MODEL_FLAGS)
    recipe = recipe.model_copy(update={"model": loaded.settings})
    settings = public_part(recipe)
    model = {key: settings["model"][key] for key in ("name", "imgsz", "tile", "tile_overlap", *_INPUT_FIELDS)}
    trained = TrainedModel(
        network=loaded.network,
        task=task.name,
        classes=dataset.classes,
        preprocess=preprocess_of(recipe.model),
        postprocess=loaded.postprocess(dataset, recipe),
        trained_on=TrainedOn(frozenset(sample.digest for sample in dataset.split("train"))),
        export_info=ExportInfo(
            recipe={"model": model, "data": settings["data"]}, checkpoint_sha256=sha256_of(weights_file(loaded.path))
        ),
    )
    return ImportedModel(loaded.path, recipe, trained, dataset)
