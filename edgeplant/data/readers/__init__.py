"""Each dataset format has a reader, which takes a Folder and the settings and returns what it recognises there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from edgeplant.data.readers import (
    box_tables,
    class_folders,
    coco,
    cvat,
    huggingface,
    label_studio,
    labelme,
    mask_files,
    tables,
    via,
    voc,
    yolo,
)
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.reading import Reading
from edgeplant.store.data_settings import DataSettings


@dataclass(frozen=True)
class Reader:
    """A row of READERS."""

    read: Callable[[Folder, DataSettings], Reading]
    rank: int  # the formats of the first rank that finds anything are read, and merged
    options: tuple[str, ...] = ()  # the settings that apply to this format and not to all
    may_hold_numbers: bool = False  # its classes may be numbers, which data.classes or another file names
    since_rules: int = 1  # under an earlier data.rules it is not looked for
    is_last_resort: bool = False  # it is not inferred while other labels lie unread


_TABLE_OPTIONS = ("label_column", "label_separator")
READERS = {
    "yolo": Reader(yolo.read, rank=0, options=("classes",)),
    "coco": Reader(coco.read, rank=0),
    "voc": Reader(voc.read, rank=0),
    "labelme": Reader(labelme.read, rank=0),
    "via": Reader(via.read, rank=0, options=("label_column",)),
    "masks": Reader(mask_files.read, rank=0, options=("classes", "mask_values", "mask_folder")),
    # People keep these beside an export of the same annotations in one of the formats above.
    "cvat": Reader(cvat.read, rank=1, since_rules=2),
    "label-studio": Reader(label_studio.read, rank=1, options=("label_column",), since_rules=2),
    "box-table": Reader(
        box_tables.read, rank=2, options=("label_column", "box_format"), may_hold_numbers=True, since_rules=2
    ),
    "roboflow-csv": Reader(tables.read_roboflow, rank=3),
    "csv": Reader(tables.read_plain, rank=4, options=_TABLE_OPTIONS, may_hold_numbers=True),
    "excel": Reader(tables.read_workbooks, rank=5, options=_TABLE_OPTIONS, may_hold_numbers=True, since_rules=2),
    "huggingface": Reader(
        huggingface.read, rank=6, options=(*_TABLE_OPTIONS, "box_format"), may_hold_numbers=True, since_rules=2
    ),
    "folders": Reader(
        class_folders.read, rank=7, options=("class_folder",), may_hold_numbers=True, is_last_resort=True
    ),
}
