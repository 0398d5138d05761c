"""`demo`: the main job on drawn leaves, with no download."""

from __future__ import annotations

import time
from pathlib import Path

from edgeplant.store.study import Study
from edgeplant.tuning import demo as synthetic
from edgeplant.workflows._search import search


def demo(out: str | Path, budget: float | str = "3m", started: float | None = None) -> Study:
    """Draw synthetic leaves into `out/synthetic-leaves`, and search on them from random weights into `out/study`.

    The same call resumes a demo that was interrupted.
    """
    if started is None:
        started = time.monotonic()
    leaves = synthetic.draw_leaves(Path(out))
    return search(leaves, leaves.with_name(synthetic.STUDY), synthetic.SETTINGS | {"search.budget": budget}, started)
