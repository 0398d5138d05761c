"""Each dataset format has a reader, which takes a Folder and the settings and returns what it recognises there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from edgeplant.data.readers import class_folders, coco, labelme, mask_files, tables, via, voc, yolo
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.reading import Reading
from edgeplant.store.data_settings import DataSettings


@dataclass(frozen=True)
class Reader:
    """A row of READERS."""

    read: Callable[[Folder, DataSettings], Reading]
    rank: int  # the formats of the first rank that finds anything are read, and merged
    options: tuple[str, ...] = ()  # the settings that apply to this format and not to all


READERS = {
    "yolo": Reader(yolo.read, rank=0, options=("classes",)),
    "coco": Reader(coco.read, rank=0),
    "voc": Reader(voc.read, rank=0),
    "labelme": Reader(labelme.read, rank=0),
    "via": Reader(via.read, rank=0, options=("label_column",)),
    "masks": Reader(mask_files.read, rank=0, options=("classes", "mask_values")),
    "roboflow-csv": Reader(tables.read_roboflow, rank=1),
    "csv": Reader(tables.read_plain, rank=2, options=("label_column",)),
    "folders": Reader(class_folders.read, rank=3, options=("class_folder",)),
}
