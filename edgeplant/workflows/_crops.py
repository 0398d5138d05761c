"""`edgeplant data crops` cuts a dataset's lesions into a classification dataset."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from os import fspath
from pathlib import Path
from typing import Any

from edgeplant.data.crops import CropSettings
from edgeplant.data.load import load_dataset
from edgeplant.data.writers.crops import Cropped, write_crops
from edgeplant.pipeline.found_lesions import with_found_lesions
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.vote import Vote
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location


def crops(
    data: Location,
    out: str | Path,
    *,
    margin: float | None = None,
    min_size: int = CropSettings.min_size,
    healthy: int = 0,
    healthy_class: str | None = None,
    finder: Location | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Cropped:
    """Write each box, polygon or mask region as SPLIT/CLASS/PHOTO_X_Y_WIDTH_HEIGHT.png. See `CropSettings`.

    With a `finder`, which is a bundle, the crops are of the lesions that it finds, cut as a vote cuts them and named as
    their leaf is. The margin's default is then the vote's.
    """
    if finder is not None and healthy:
        raise EdgeplantError("With --finder, the healthy crops come from the healthy leaves. Leave --healthy out.")
    if healthy_class is not None and not healthy:
        raise EdgeplantError("--healthy-class names the healthy crops, and none are asked for. Add --healthy N.")
    if margin is None:
        margin = CropSettings.margin if finder is None else Vote.margin
    settings = CropSettings(margin=margin, min_size=min_size, healthy=healthy, square=finder is not None)
    if healthy_class is not None:
        settings = replace(settings, healthy_class=healthy_class)
    with overwriting(out, overwrite):
        source = resolve_recipe(fspath(data), overrides).data
        dataset = load_dataset(source)
        if finder is not None:
            dataset = with_found_lesions(dataset, Path(finder).expanduser())
        return write_crops(dataset, source, Path(out), settings, healthy_class_given=healthy_class is not None)
