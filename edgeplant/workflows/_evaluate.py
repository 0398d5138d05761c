"""`eval`: the score of a run or a bundle on one split."""

from __future__ import annotations

from collections.abc import Mapping
from os import fspath
from pathlib import Path
from typing import Any

from edgeplant.devices.device import Device, resolve_device
from edgeplant.pipeline.evaluation import SCORE, Evaluation
from edgeplant.pipeline.evaluator import evaluate_model
from edgeplant.store.recipe import refuse_other_keys, resolve_recipe
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location


def evaluate(
    model: Location,
    data: Location,
    split: str = "test",
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    device: str | Path | Device | None = None,
    not_leaves: str | Path | None = None,
    *,
    overwrite: bool = False,
) -> Evaluation:
    """Score a run or a bundle on a split of DATA, or on `all` of it. `out` gets a picture and tables.

    With `device`, each photo is sent there, and decoded, preprocessed and answered by the runtime there.
    `not_leaves` is a folder of photos that should all come out `unsure`.
    """
    refuse_other_keys(overrides, "eval", ("data",))
    with overwriting(out, overwrite, SCORE):
        return evaluate_model(
            folder=Path(model).expanduser(),
            settings=resolve_recipe(fspath(data), overrides).data,
            split=split,
            out=None if out is None else Path(out),
            device=None if device is None else resolve_device(device),
            not_leaves=None if not_leaves is None else Path(not_leaves).expanduser(),
        )
