"""`export`: a run in, a verified bundle out."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgeplant.compress import get_converter
from edgeplant.compress.presets import resolve_calibration
from edgeplant.data.load import load_dataset
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.outputs import check_out
from edgeplant.store.recipe import Recipe, refuse_other_keys, resolve_recipe
from edgeplant.store.run import Run, read_run
from edgeplant.store.writing import staged_folder
from edgeplant.tasks import get_task
from edgeplant.workflows.bundling import CHECKED_PHOTOS, Bundler
from edgeplant.workflows.preparing import leak_warning, load_pixels, with_splits
from edgeplant.workflows.scoring import in_model_classes
from edgeplant.workflows.training import load_network

log = logging.getLogger("edgeplant")


def export(
    run: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None, data: str | Path | None = None
) -> Manifest:
    """Export a run, calibrate it on train and score it on val. `data` replaces the run's own dataset.

    The bundle is written even if it lost more than `export.max_drop`: see the manifest's `gate["passed"]`.
    """
    refuse_other_keys(overrides, "export", ("export", "data", "model.imgsz", "train.cache_mb"))
    trained = read_run(Path(run).expanduser())
    recipe = _recipe_for(trained, data, overrides or {})
    check_out(Path(out), [trained.folder])
    get_converter(recipe.export)
    calibration = resolve_calibration(recipe.export)
    network = load_network(trained, recipe.model.imgsz)

    task = get_task(trained.task)
    dataset = with_splits(in_model_classes(task.view(load_dataset(recipe.data)), trained.classes), trained.splits())
    if warning := leak_warning(dataset.split("val"), set(trained.splits()["train"].values()), "val photos"):
        log.warning("%s", warning)
    with staged_folder(Path(out), [trained.folder, *dataset.inputs]) as folder, tempfile.TemporaryDirectory() as work:
        needed = max(calibration.samples if calibration else 0, CHECKED_PHOTOS)
        material = load_pixels(task, dataset, [recipe.model.imgsz], recipe.train.cache_mb, needed)
        bundler = Bundler(network, recipe, trained.postprocess, material, Path(work, "model.onnx"))
        manifest = bundler.bundle(recipe.export, trained, folder)
    if recipe.model.imgsz != trained.recipe.model.imgsz and manifest.gate:
        log.warning(
            "At this input size FP32 scores %.1f%% on val; at the size that it was trained at, the run had %s. "
            "The gate judges only what the export costs, not the change of size.",
            *(100 * manifest.gate["fp32"], trained.unexported_val.describe()),
        )
    return manifest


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
