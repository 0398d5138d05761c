"""`train`: a recipe in, a run out."""

from __future__ import annotations

from collections.abc import Mapping
from os import fspath
from pathlib import Path
from typing import Any

from edgeplant.pipeline.training_job import FOLDS_RECORD, CrossValidation, train_folds, train_model
from edgeplant.store.recipe import Recipe, refuse_other_keys
from edgeplant.store.run import RECORD, Run
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location, with_run_folders

_KEYS = [key for key in Recipe.model_fields if key not in ("format_version", "description", "search")]


def train(
    data: Location, out: str | Path, overrides: Mapping[str, Any] | None = None, *, overwrite: bool = False
) -> Run:
    """Train on DATA, or resume the unfinished run in `out`. `overrides` maps dotted recipe keys to values."""
    refuse_other_keys(overrides, "train", _KEYS)
    with overwriting(out, overwrite, RECORD):
        return train_model(fspath(data), Path(out), with_run_folders(overrides))


def cross_validate(
    data: Location, out: str | Path, folds: int, overrides: Mapping[str, Any] | None = None, *, overwrite: bool = False
) -> CrossValidation:
    """Train once for each of `folds` parts of train and val, and score on that part. Test stays out."""
    refuse_other_keys(overrides, "train", _KEYS)
    with overwriting(out, overwrite, FOLDS_RECORD):
        return train_folds(fspath(data), Path(out).expanduser(), folds, with_run_folders(overrides))
