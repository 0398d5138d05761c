"""`adapt`: a run and unlabelled field photos in, a run out."""

from __future__ import annotations

from collections.abc import Mapping
from os import fspath
from pathlib import Path
from typing import Any

from edgeplant.pipeline.adaptation_job import adapt_model
from edgeplant.store.run import RECORD, Run
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location, run_folder


def adapt(
    run: Location,
    target: Location,
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    data: Location | None = None,
    *,
    overwrite: bool = False,
) -> Run:
    """Adapt a run to a folder of unlabelled photos or a field log, or resume the unfinished adaptation in `out`.

    It goes on learning from its own dataset too, which `data` names if it has moved. If the answers collapse, the
    earlier weights are kept, and `provenance["adaptation"]["stopped"]` says why.
    """
    with overwriting(out, overwrite, RECORD):
        return adapt_model(run_folder(run), fspath(target), Path(out), overrides or {}, fspath(data) if data else None)
