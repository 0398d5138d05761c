"""`adapt --sweep`: several adaptations of one run, and the choice among them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import fspath
from pathlib import Path
from typing import Any

from edgeplant.pipeline.sweep import sweep_adaptations
from edgeplant.store.sweep import RECORD, Sweep
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location, run_folder


def sweep(
    run: Location,
    target: Location,
    out: str | Path,
    grid: Mapping[str, Sequence[Any]] | None = None,
    overrides: Mapping[str, Any] | None = None,
    data: Location | None = None,
    *,
    overwrite: bool = False,
) -> Sweep:
    """Adapt in several ways, and make `out` the best one's run, with the results beside it. The same call resumes.

    `grid` gives values of `method`, `threshold`, `epochs` and `lr`, which are crossed. Those that it leaves out are
    varied one at a time. The score on `external.val` chooses, or without that the candidates' agreement.
    """
    with overwriting(out, overwrite, RECORD):
        return sweep_adaptations(
            run_folder(run), fspath(target), Path(out), grid or {}, overrides or {}, fspath(data) if data else None
        )
