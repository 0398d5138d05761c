"""`demo`: the main job on drawn leaves, with no download."""

from __future__ import annotations

import logging
import time
from pathlib import Path

from edgeplant.data.synthetic import draw_dataset
from edgeplant.runtime.outputs import check_out
from edgeplant.store.study import Study
from edgeplant.workflows._search import search

log = logging.getLogger("edgeplant")
SYNTHETIC = "These leaves are synthetic: drawn by edgeplant, not photographed. Their scores say nothing of real plants."


def demo(out: str | Path, budget: float | str = "3m", started: float | None = None) -> Study:
    """Draw synthetic leaves into `out/synthetic-leaves`, and search on them from random weights into `out/study`."""
    started, folder = time.monotonic() if started is None else started, check_out(Path(out), [])
    log.info(SYNTHETIC)
    draw_dataset(folder / "synthetic-leaves")
    overrides = {"description": SYNTHETIC, "model.pretrained": False, "train.epochs": 15, "search.budget": budget}
    return search(folder / "synthetic-leaves", folder / "study", overrides, started)
