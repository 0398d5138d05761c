"""The demo's drawn leaves, and the settings of its search."""

from __future__ import annotations

import itertools
import logging
from pathlib import Path

from edgeplant.data.synthetic import CLASSES, draw_dataset
from edgeplant.runtime.outputs import check_out
from edgeplant.store.writing import staged_folder
from edgeplant.tuning.state import is_finished

log = logging.getLogger("edgeplant")

SYNTHETIC = "These leaves are synthetic: drawn by edgeplant, not photographed. Their scores say nothing of real plants."
SETTINGS = {"description": SYNTHETIC, "model.pretrained": False, "train.epochs": 15}
STUDY = "study"
_LEAVES = "synthetic-leaves"
_MARKER = f"{_LEAVES}/train/{CLASSES[0]}/synthetic-000.jpg"  # the leaves appear all at once, so one stands for all


def draw_leaves(out: Path) -> Path:
    """Draw the leaves into `out`, unless an earlier demo has, and return their folder."""
    leaves = check_out(out, [], resumable_by=_MARKER) / _LEAVES
    log.info(SYNTHETIC)
    if not leaves.exists():
        with staged_folder(leaves, []) as staging:
            draw_dataset(staging)
    return leaves


def default_folder() -> Path:
    """The first of `edgeplant-demo`, `edgeplant-demo-2` and so on that is new, or holds a demo that is not finished."""
    for number in itertools.count(1):
        folder = Path("edgeplant-demo" if number == 1 else f"edgeplant-demo-{number}")
        if not folder.exists() or ((folder / _MARKER).is_file() and not is_finished(folder / STUDY)):
            break
    return folder
