"""`search`: a dataset and a budget in; a study, with the fastest model that still scores well, out."""

from __future__ import annotations

import time
from collections.abc import Mapping
from os import fspath
from pathlib import Path
from typing import Any

from edgeplant.pipeline.data import continuing
from edgeplant.pipeline.external import refuse_idle_map
from edgeplant.pipeline.foreign import with_runs_for_files
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.study import RECORD, Study
from edgeplant.store.writing import overwriting
from edgeplant.tuning.study import run_study
from edgeplant.workflows._arguments import Location, with_run_folders


def search(
    data: Location,
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    started: float | None = None,
    *,
    overwrite: bool = False,
) -> Study:
    """Search architecture and quantization together. With nothing inside the limits, the study has no `winner`.

    The budget counts from this call, or from `started`, by `time.monotonic`. Ctrl-C ends it early, with a result. If
    the device or the disk fails, it stops with a DeviceError. After either, or a kill, the same call goes on with what
    is left of the budget, and after any end a larger budget extends it. With `overwrite` it starts afresh.
    """
    if started is None:
        started = time.monotonic()
    overrides = with_run_folders(overrides)
    recipe = continuing(with_runs_for_files(resolve_recipe(fspath(data), overrides)))
    refuse_idle_map(recipe, overrides)
    with overwriting(out, overwrite, RECORD):
        return run_study(recipe, Path(data).expanduser(), Path(out), overrides, started)
