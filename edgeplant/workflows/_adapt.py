"""`adapt`: a run and unlabelled field photos in, a run out."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from edgeplant.pipeline.adaptation_job import adapt_model
from edgeplant.store.run import Run


def adapt(
    run: str | Path,
    target: str | Path,
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
) -> Run:
    """Adapt a run to a folder of unlabelled photos or a field log, or resume the unfinished adaptation in `out`.

    It goes on learning from its own dataset too, which `data` names if it has moved. If the answers collapse, the
    earlier weights are kept, and `provenance["adaptation"]["stopped"]` says why.
    """
    return adapt_model(Path(run).expanduser(), target, Path(out), overrides or {}, data)
