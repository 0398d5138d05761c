"""A reader per dataset format. Each takes a Folder and the settings, and returns what it recognises there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from edgeplant.data.readers import class_folders, coco, labelme, mask_files, tables, via, voc, yolo
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.reading import Reading
from edgeplant.store.data_settings import DataSettings


@dataclass(frozen=True)
class Reader:
    read: Callable[[Folder, DataSettings], Reading]
    rank: int  # the formats of the first rank that finds anything are read, and merged
    options: tuple[str, ...] = ()  # the settings that apply to this format and not to all


READERS = {
    "yolo": Reader(yolo.read, 0, ("classes",)),
    "coco": Reader(coco.read, 0),
    "voc": Reader(voc.read, 0),
    "labelme": Reader(labelme.read, 0),
    "via": Reader(via.read, 0, ("label_column",)),
    "masks": Reader(mask_files.read, 0, ("classes", "mask_values")),
    "roboflow-csv": Reader(tables.read_roboflow, 1),
    "csv": Reader(tables.read_plain, 2, ("label_column",)),
    "folders": Reader(class_folders.read, 3, ("class_folder",)),
}
