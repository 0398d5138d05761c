"""`train`: a recipe in, a run out."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgeplant.pipeline.training_job import CrossValidation, train_folds, train_model
from edgeplant.store.recipe import Recipe, refuse_other_keys
from edgeplant.store.run import Run

_KEYS = [key for key in Recipe.model_fields if key not in ("format_version", "description", "search")]


def train(data: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None) -> Run:
    """Train on DATA, or resume the unfinished run in `out`. `overrides` maps dotted recipe keys to values."""
    refuse_other_keys(overrides, "train", _KEYS)
    return train_model(data, Path(out), overrides or {})


def cross_validate(
    data: str | Path, out: str | Path, folds: int, overrides: Mapping[str, Any] | None = None
) -> CrossValidation:
    """Train once for each of `folds` parts of train and val, and score on that part. Test stays out."""
    refuse_other_keys(overrides, "train", _KEYS)
    return train_folds(data, Path(out).expanduser(), folds, overrides or {})
