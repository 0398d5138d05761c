"""Write a dataset in another format."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Skipped
from edgeplant.data.load import load_dataset
from edgeplant.data.summary import decodable
from edgeplant.data.writers import WRITERS
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.writing import staged_folder

log = logging.getLogger("edgeplant")


@dataclass(frozen=True)
class Converted:
    out: Path
    format: str
    images: int
    splits: dict[str, int]
    own_split: bool
    changes: dict[str, int]  # what the format made us change -> how often
    skipped: tuple[Skipped, ...]


def convert(data: str | Path, to: str, out: str | Path, overrides: Mapping[str, Any] | None = None) -> Converted:
    """Write the photos and their boxes, polygons or masks as `yolo`, `coco` or `masks`, split as `train` has them."""
    if (write := WRITERS.get(to.lower())) is None:
        raise EdgeplantError(f"--to {to} is not a format that edgeplant writes. {suggest(to, WRITERS)}")
    dataset = load_dataset(resolve_recipe(data, overrides).data)
    if dataset.kind == "labels":
        raise EdgeplantError(
            f"{dataset.root} has only whole-photo labels ({dataset.format}), and {to} needs boxes, polygons or masks. "
            "Train on it as it is, or draw the regions in a labelling tool."
        )
    with staged_folder(Path(out), dataset.inputs) as folder:
        dataset = decodable(dataset)
        changes = write(dataset, folder)
    for change, count in changes.items():
        log.warning("%s %s.", count, change)
    sizes = len(dataset.samples), dataset.split_sizes()
    return Converted(Path(out), to.lower(), *sizes, dataset.own_split, dict(changes), dataset.skipped)
