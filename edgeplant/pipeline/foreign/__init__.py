"""Models that other tools trained: a reader for each kind of file, and the check of how they see their photos."""

from __future__ import annotations

from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.runtime.model_files import is_model_file
from edgeplant.store.imported_settings import ImportedSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.study_paths import RUN_SETTINGS


def with_runs_for_files(recipe: Recipe) -> Recipe:
    """Put a run in the place of a classifier's file in `train.init` and `train.teacher`. Only that imports torch."""
    runs = {}
    for key in RUN_SETTINGS:
        path = getattr(recipe.train, key)
        if path is not None and is_model_file(path):
            starts = require("edgeplant.pipeline.foreign.starts")
            if run := starts.classifier_run(path, recipe, teaches=key == "teacher"):
                runs[f"train.{key}"] = run
    if not runs:
        refuse_imported_settings(recipe)
        return recipe
    if "train.init" in runs:  # what is trained further gets used to our resizing, which is faster
        recipe = recipe.with_defaults({"model.interpolation": "fast", "model.reduced_jpeg": True})
    return recipe.changed({**runs, "imported": {}})


def refuse_imported_settings(recipe: Recipe) -> None:
    """Refuse the `imported` section where there is no file for it to describe."""
    for key, default in ImportedSettings():
        if getattr(recipe.imported, key) != default:
            raise EdgeplantError(f"imported.{key} describes an ONNX file or a classifier's weights. Leave it out here.")
