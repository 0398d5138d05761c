"""`adapt --sweep`: several adaptations of one run, and the choice among them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from edgeplant.pipeline.sweep import sweep_adaptations
from edgeplant.store.sweep import Sweep


def sweep(
    run: str | Path,
    target: str | Path,
    out: str | Path,
    grid: Mapping[str, Sequence[Any]] | None = None,
    overrides: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
) -> Sweep:
    """Adapt in several ways, and make `out` the best one's run, with the results beside it. The same call resumes.

    `grid` gives values of `method`, `threshold`, `epochs` and `lr`, which are crossed. Those that it leaves out are
    varied one at a time. The score on `external.val` chooses, or without that the candidates' agreement.
    """
    return sweep_adaptations(Path(run).expanduser(), target, Path(out), grid or {}, overrides or {}, data)
