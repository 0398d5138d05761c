"""The export of a run or of an imported checkpoint, checked and ready to be carried out."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeplant.compress import techniques
from edgeplant.compress.portable import check_portable
from edgeplant.pipeline.data import other_inputs, read_for_run, warn_of_leak
from edgeplant.pipeline.export.builder import BundleBuilder
from edgeplant.pipeline.export.confidence import check_confidence, fit_confidence
from edgeplant.pipeline.export.device_target import SizeWH, shaped_like_camera
from edgeplant.pipeline.export.exporter import ONNX_FILE
from edgeplant.pipeline.export.portable import add_portable
from edgeplant.pipeline.export.settings import check_conversion, recipe_for_export, train_photos_needed
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.pipeline.external import read_external
from edgeplant.pipeline.factory import model_of, pipeline_for
from edgeplant.pipeline.importers import ImportedModel
from edgeplant.pipeline.photos import decode_photos
from edgeplant.runtime.gate import Gate
from edgeplant.runtime.products import Product
from edgeplant.store.model_settings import TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run
from edgeplant.tasks import get_task, network_task

log = logging.getLogger("edgeplant")
_INPUT_SIZE_FIELDS = {"imgsz", "tile", "tile_overlap"}


@dataclass(frozen=True)
class ExportPlan:
    """An export of which all that can be refused has been checked. No photo is decoded yet."""

    inputs: list[Path]  # what it reads, which its output must not overlap
    stage: Callable[[Path], StagedBundle]  # does the work, in an empty folder


def plan_run_export(
    run: Run,
    data: str | Path | None,
    overrides: Mapping[str, Any],
    camera_wh: SizeWH | None,
    work: Path,
    portable: bool,
) -> ExportPlan:
    """Plan the export of a run, with the scratch folder `work`."""
    task = get_task(run.task)
    recipe = recipe_for_export(run, data, overrides)
    task.check(recipe)
    recipe = shaped_like_camera(recipe, task, camera_wh, model_of(run).check_input_size)
    task.postprocess_overrides(recipe, run.classes)  # which refuses a class that the run lacks
    check_conversion(recipe)
    techniques.check_export(recipe)
    one_label = Product.ONE_LABEL in run.postprocess.produces
    check_confidence(recipe, one_label, adapted=run.adaptation is not None, overrides=overrides)
    field_val = read_external(recipe.external, "val", task, run.classes) if one_label else None
    pipeline = pipeline_for(task, read_for_run(recipe, task, run), work, run)
    photos = pipeline.photos
    if portable:
        check_portable(task.produces(recipe.model, photos.dataset), task.preprocess(recipe.model))
    warn_of_leak(photos.dataset.split("val"), run.trained_on(), "val photos")
    for warning in photos.warnings(recipe):
        log.warning("%s", warning)

    def stage(folder: Path) -> StagedBundle:
        photos.load([recipe.changed({"external.test": None})], train_photos_needed(recipe))
        bundle = pipeline.exporter.export(run, recipe, folder)
        bundle = fit_confidence(bundle, recipe.confidence, photos.dataset, field_val)
        _warn_if_resized(run, recipe, bundle.manifest.gate_result)
        if portable:
            return add_portable(bundle, work / ONNX_FILE, photos.dataset.split("val"))
        return bundle

    without_training = recipe.model_copy(update={"train": TrainSettings()})  # its start and teacher are not read
    return ExportPlan([run.folder, *photos.dataset.inputs, *other_inputs(without_training)], stage)


def plan_imported_export(model: ImportedModel, overrides: Mapping[str, Any], work: Path, portable: bool) -> ExportPlan:
    """Plan the export of a model that another tool trained, with the scratch folder `work`."""
    task = network_task(model.trained.task)
    recipe = model.recipe
    dataset = model.dataset
    assert model.trained.trained_on is not None
    one_label = Product.ONE_LABEL in model.trained.postprocess.produces
    check_confidence(recipe, one_label, adapted=False, overrides=overrides)
    field_val = read_external(recipe.external, "val", task, dataset.classes) if one_label else None
    if portable:
        check_portable(task.produces(recipe.model, dataset), model.trained.preprocess)
    warn_of_leak(dataset.split("val"), model.trained.trained_on.digests, "val photos")
    for warning in task.warnings(dataset, model.trained.preprocess):
        log.warning("%s", warning)

    def stage(folder: Path) -> StagedBundle:
        prepared = decode_photos(task, dataset, recipe, [model.trained.preprocess], train_photos_needed(recipe))
        bundle = BundleBuilder(model.trained, prepared, work / ONNX_FILE).build(recipe.export, folder)
        bundle = fit_confidence(bundle, recipe.confidence, prepared.dataset, field_val)
        if portable:
            return add_portable(bundle, work / ONNX_FILE, prepared.dataset.split("val"))
        return bundle

    return ExportPlan([model.file, *dataset.inputs], stage)


def _warn_if_resized(run: Run, recipe: Recipe, gate: Gate | None) -> None:
    trained_at = run.recipe.model.model_dump(include=_INPUT_SIZE_FIELDS)
    if gate is not None and recipe.model.model_dump(include=_INPUT_SIZE_FIELDS) != trained_at:
        log.warning(
            "At this input size FP32 scores %.1f%% on val; at the size that it was trained at, the run had %s. "
            "The gate judges only what the export costs, not the change of size.",
            100 * gate.fp32,
            run.unexported_val.describe(),
        )
