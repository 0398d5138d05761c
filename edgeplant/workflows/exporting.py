"""`export`: a run or an Ultralytics checkpoint in, a verified bundle out."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeplant.compress import get_converter
from edgeplant.compress.presets import resolve_calibration
from edgeplant.data.dataset import Dataset
from edgeplant.data.load import load_dataset
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.outputs import check_out
from edgeplant.store.recipe import Recipe, refuse_other_keys, resolve_recipe
from edgeplant.store.run import Run, read_run
from edgeplant.store.writing import staged_folder
from edgeplant.tasks import check_tiles, get_task
from edgeplant.workflows.bundling import Bundler
from edgeplant.workflows.loading import load_run, public_part
from edgeplant.workflows.packing import CHECKED_INPUTS, Trained
from edgeplant.workflows.preparing import leak_warning, load_pixels, with_splits
from edgeplant.workflows.scoring import in_model_classes

log = logging.getLogger("edgeplant")
_KEYS = ("export", "data", "model.imgsz", "model.tile", "model.tile_overlap", "train.cache_mb")


def export(
    run: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None, data: str | Path | None = None
) -> Manifest:
    """Export a run or an Ultralytics `.pt` file, calibrate it on train and score it on val.

    `data` replaces a run's own dataset, and a checkpoint needs it. The bundle is written even if it lost more than
    `export.max_drop`: see the manifest's `gate["passed"]`.
    """
    refuse_other_keys(overrides, "export", _KEYS)
    source = Path(run).expanduser()
    check_out(Path(out), [source])
    is_checkpoint = source.suffix.lower() == ".pt" and not source.is_dir()
    recipe, trained, dataset = (_open_checkpoint if is_checkpoint else _open_run)(source, data, overrides or {})
    task, calibration = get_task(trained.task), resolve_calibration(recipe.export)
    leak = leak_warning(dataset.split("val"), trained.trained_on, "val photos")
    for warning in filter(None, (leak, *task.warnings(dataset, trained.preprocess))):
        log.warning("%s", warning)
    with staged_folder(Path(out), [source, *dataset.inputs]) as folder, tempfile.TemporaryDirectory() as work:
        needed = max(calibration.samples if calibration else 0, CHECKED_INPUTS)
        material = load_pixels(task, dataset, [trained.preprocess], recipe.train.cache_mb, needed)
        manifest = Bundler(trained, material, Path(work, "model.onnx")).bundle(recipe.export, folder)
    if not is_checkpoint and manifest.gate and recipe.model != (own := read_run(source)).recipe.model:
        log.warning(
            "At this input size FP32 scores %.1f%% on val; at the size that it was trained at, the run had %s. "
            "The gate judges only what the export costs, not the change of size.",
            *(100 * manifest.gate["fp32"], own.unexported_val.describe()),
        )
    return manifest


def _open_run(folder: Path, data: str | Path | None, overrides: Mapping[str, Any]) -> tuple[Recipe, Trained, Dataset]:
    run = read_run(folder)
    recipe, task = _recipe_for(run, data, overrides), get_task(run.task)
    task.check(recipe)
    _check_export(recipe)
    trained = load_run(run, recipe.model)
    dataset = in_model_classes(task.view(load_dataset(recipe.data)), run.classes)
    return recipe, trained, with_splits(dataset, run.splits())


def _open_checkpoint(
    path: Path, data: str | Path | None, overrides: Mapping[str, Any]
) -> tuple[Recipe, Trained, Dataset]:
    if data is None:
        raise EdgeplantError(f"Give --data with the dataset that {path} was trained on, to calibrate and score it.")
    recipe = resolve_recipe(data, overrides)
    _check_export(recipe)
    checkpoint = require("edgeplant.tasks.objects.published_yolo").read_checkpoint(path)
    recipe = recipe.with_defaults({"model.imgsz": checkpoint.size_wh}).changed({"model.name": checkpoint.name})
    check_tiles(recipe)
    if max(recipe.model.imgsz) != max(checkpoint.size_wh):
        sizes = path, max(checkpoint.size_wh), *recipe.model.imgsz
        log.warning(
            "%s was trained at %d px and is exported at %dx%d. The gate does not judge what that costs.", *sizes
        )
    task, network = get_task(checkpoint.task), checkpoint.network(recipe.model.imgsz)
    dataset = in_model_classes(task.view(load_dataset(recipe.data)), checkpoint.classes)
    if dataset.own_split:
        log.warning("%s brings no whole split, so %s may have been trained on what is now val.", dataset.root, path)
    settings = public_part(recipe)
    model = {key: settings["model"][key] for key in ("name", "imgsz", "tile", "tile_overlap")}
    trained = Trained(
        *(network, task.name, checkpoint.classes),
        preprocess=replace(task.preprocess(recipe.model), antialias=False),  # as it saw photos in training
        postprocess=task.postprocess(dataset, network),
        trained_on=frozenset(sample.digest for sample in dataset.split("train")),
        provenance={"recipe": {"model": model, "data": settings["data"]}, "checkpoint_sha256": sha256_of(path)},
    )
    return recipe, trained, dataset


def _check_export(recipe: Recipe) -> None:
    get_converter(recipe.export)
    resolve_calibration(recipe.export)


def _recipe_for(run: Run, data: str | Path | None, overrides: Mapping[str, Any]) -> Recipe:
    recipe = run.recipe
    if data is not None:
        given = resolve_recipe(data).data
        # A bare dataset is read as the run's own was; a recipe brings its own way.
        bare = given.model_fields_set <= {"root"}
        recipe = recipe.model_copy(
            update={"data": recipe.data.model_copy(update={"root": given.root}) if bare else given}
        )
    wanted = recipe.changed(overrides).export
    if (wanted.engine, wanted.precision) != (recipe.export.engine, recipe.export.precision):
        recipe = recipe.changed({"export.calibration": {}})  # the run's own was for another engine or precision
    recipe = recipe.changed(overrides)
    if recipe.data.root is None or not recipe.data.root.exists():
        raise EdgeplantError(f"The run's dataset, {recipe.data.root}, is not there. Say where it is with --data.")
    return recipe
