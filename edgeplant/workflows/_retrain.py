"""`retrain`: a run and more labelled photos in; a new run, and what it gained, out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import fspath
from pathlib import Path
from typing import Any

from edgeplant.pipeline.retraining import Retraining, retrain_run
from edgeplant.store.recipe import refuse_other_keys
from edgeplant.store.run import RECORD
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location, paths_of, run_folder, with_run_folders

_KEYS = ("seed", "data", "model", "train", "classifier", "adapt", "external")


def retrain(
    run: Location,
    add: Location | Iterable[Location],
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    data: Location | None = None,
    *,
    overwrite: bool = False,
) -> Retraining:
    """Train a run again by its own recipe, on its train photos and all of `add`, which is one DATA or several.

    Val and test stay as they were, and both runs are scored on them. Overrides of `data` keys say how `add` is read.
    `data` is where the run's own dataset is now, if it has moved.
    """
    refuse_other_keys(overrides, "retrain", _KEYS)
    with overwriting(out, overwrite, RECORD):
        return retrain_run(
            folder=run_folder(run),
            additions=paths_of(add),
            out=Path(out).expanduser(),
            overrides=with_run_folders(overrides),
            data=None if data is None else fspath(data),
        )
