"""`edgeplant data crops` cuts a dataset's lesions into a classification dataset."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeplant.data.crops import CropSettings
from edgeplant.data.writers.crops import Cropped, write_crops
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.recipe import resolve_recipe


def crops(
    data: str | Path,
    out: str | Path,
    *,
    margin: float = CropSettings.margin,
    min_size: int = CropSettings.min_size,
    healthy: int = 0,
    healthy_class: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Cropped:
    """Write each box, polygon or mask region as SPLIT/CLASS/PHOTO_X_Y_WIDTH_HEIGHT.png. See `CropSettings`."""
    if healthy_class is not None and not healthy:
        raise EdgeplantError("--healthy-class names the healthy crops, and none are asked for. Add --healthy N.")
    settings = CropSettings(margin=margin, min_size=min_size, healthy=healthy)
    if healthy_class is not None:
        settings = replace(settings, healthy_class=healthy_class)
    source = resolve_recipe(data, overrides).data
    return write_crops(source, Path(out), settings, healthy_class_given=healthy_class is not None)
