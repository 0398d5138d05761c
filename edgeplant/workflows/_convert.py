"""`edgeplant data convert` writes a dataset in another format."""

from __future__ import annotations

from collections.abc import Mapping
from os import fspath
from pathlib import Path
from typing import Any

from edgeplant.data.convert import Converted, check_format, convert_dataset
from edgeplant.data.load import load_dataset
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.writing import overwriting
from edgeplant.workflows._arguments import Location


def convert(
    data: Location, to: str, out: str | Path, overrides: Mapping[str, Any] | None = None, *, overwrite: bool = False
) -> Converted:
    """Write the photos and their boxes, polygons or masks as `yolo`, `coco` or `masks`, split as `train` has them."""
    check_format(to)  # before the dataset is read, which can take minutes
    with overwriting(out, overwrite):
        dataset = load_dataset(resolve_recipe(fspath(data), overrides).data)
        return convert_dataset(dataset, to, Path(out))
