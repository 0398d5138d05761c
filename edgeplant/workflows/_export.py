"""`export`: a run or another tool's model in, a verified bundle out."""

from __future__ import annotations

from collections.abc import Mapping
from os import fspath
from pathlib import Path
from typing import Any

from edgeplant.devices.device import Device, resolve_device
from edgeplant.pipeline.export.job import export_model
from edgeplant.runtime.manifest import MANIFEST, Manifest
from edgeplant.runtime.model_files import is_model_file
from edgeplant.store.recipe import refuse_other_keys
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location, run_folder

_KEYS = (
    "export",
    "data",
    "severity",
    "vote",
    "model.imgsz",
    "model.reduced_jpeg",
    "model.tile",
    "model.tile_overlap",
    "train.cache_mb",
    "adapt.target",
    "external.val",
    "external.label_map",
    "confidence",
)
_KEYS_OF_FILE = ("model.name", "imported")


def export(
    run: Location,
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    data: Location | None = None,
    device: str | Path | Device | None = None,
    *,
    overwrite: bool = False,
    portable: bool = False,
) -> Manifest:
    """Export a run, or the file of a timm, Ultralytics or ONNX model, calibrate it on train and score it on val.

    A file needs `data`, and is described by the keys `model.name`, `model.imgsz` and `imported`.

    `data` replaces a run's own dataset. `device` decides the engine, the calibration preset and, by its camera, the
    shape of a padded input. If it has an address, it checks the bundle's answers. The bundle is written even if it
    lost more than `export.max_drop`: see the manifest's `gate["passed"]`.

    `portable` adds portable.onnx, which takes an RGB photo of any size and gives the final answer.
    """
    source = run_folder(run)
    refuse_other_keys(overrides, "export", (*_KEYS, *_KEYS_OF_FILE) if is_model_file(source) else _KEYS)
    with overwriting(out, overwrite, MANIFEST):
        return export_model(
            source=source,
            out=Path(out).expanduser(),
            overrides=overrides or {},
            data=None if data is None else fspath(data),
            device=None if device is None else resolve_device(device),
            portable=portable,
        )
