"""The recipe of an export: a run's own, under the overrides."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgeplant.compress import get_converter
from edgeplant.compress.presets import resolve_calibration
from edgeplant.pipeline.data import on_data
from edgeplant.pipeline.export.writer import CHECKED_INPUTS
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run


def recipe_for_export(run: Run, data: str | Path | None, overrides: Mapping[str, Any]) -> Recipe:
    """Apply DATA and the overrides to a run's recipe, and drop those of its settings that they make idle."""
    recipe = on_data(run.recipe, data, overrides)
    wanted = recipe.changed(overrides).export
    is_int8 = wanted.precision == "int8"
    if (wanted.engine, wanted.precision) != (recipe.export.engine, recipe.export.precision):
        recipe = recipe.changed({"export.calibration": {}})  # the run's own was for another engine or precision
    if not is_int8:
        recipe = recipe.changed({"export.mixed": False})
    recipe = recipe.changed(overrides)

    target = recipe.adapt.target
    if target and target != run.recipe.adapt.target and not (run.adaptation and is_int8):
        raise EdgeplantError("--target is for the INT8 export of an adapted run. See `edgeplant adapt`.")
    if not is_int8:
        return recipe.changed({"adapt.target": None})
    if target and not target.exists():
        raise EdgeplantError(f"The run's target, {target}, is not there, and INT8 is calibrated on it. Give --target.")
    return recipe


def check_conversion(recipe: Recipe) -> None:
    """Refuse an engine that is not installed, and a precision or a calibration that it does not have."""
    get_converter(recipe.export)
    resolve_calibration(recipe.export)


def train_photos_needed(recipe: Recipe) -> int:
    """Count the train photos that an export reads, to calibrate and to check the ONNX file."""
    calibration = resolve_calibration(recipe.export)
    if calibration is None:
        return CHECKED_INPUTS
    return max(calibration.samples, CHECKED_INPUTS)
