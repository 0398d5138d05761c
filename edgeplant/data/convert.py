"""Convert a dataset to another format. A format is one module in writers/, and one row of WRITERS."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from edgeplant.data.dataset import Dataset, Skipped
from edgeplant.data.summary import decodable
from edgeplant.data.writers import coco, masks, yolo
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.store.writing import staged_folder

log = logging.getLogger("edgeplant")

# A writer fills an empty folder, and returns what it had to change: a description -> how often.
Writer = Callable[[Dataset, Path], Counter[str]]
WRITERS: dict[str, Writer] = {
    "yolo": yolo.write,
    "coco": coco.write,
    "masks": masks.write,
}


@dataclass(frozen=True)
class Converted:
    """The result of `convert`. Its fields are the keys of `--json`."""

    out: Path
    format: str
    images: int
    splits: dict[str, int]
    own_split: bool
    changes: dict[str, int]  # what the format made us change -> how often
    skipped: tuple[Skipped, ...]

    def __fspath__(self) -> str:
        return str(self.out)


def check_format(to: str) -> None:
    """Refuse a format that has no writer. Any letter case is accepted."""
    if to.lower() not in WRITERS:
        raise EdgeplantError(f"--to {to} is not a format that edgeplant writes. {suggest(to, WRITERS)}")


def convert_dataset(dataset: Dataset, to: str, out: Path) -> Converted:
    """Write the readable photos and their regions into the new folder `out`, in a format that `check_format` took."""
    if dataset.kind == "labels":
        raise EdgeplantError(
            f"{dataset.root} has only whole-photo labels ({dataset.format}), and {to} needs boxes, polygons or masks. "
            "Train on it as it is, or draw the regions in a labelling tool."
        )
    write = WRITERS[to.lower()]
    with staged_folder(out, dataset.inputs) as folder:
        dataset = decodable(dataset)
        changes = write(dataset, folder)
    for change, count in changes.items():
        log.warning("%s %s.", count, change)
    return Converted(
        out=out,
        format=to.lower(),
        images=len(dataset.samples),
        splits=dataset.split_sizes(),
        own_split=dataset.own_split,
        changes=dict(changes),
        skipped=dataset.skipped,
    )
