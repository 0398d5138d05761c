"""Run the readers over each part of a dataset."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

from edgeplant.data.names import split_named
from edgeplant.data.readers import READERS
from edgeplant.data.readers.folder import Folder, absolute
from edgeplant.data.readers.reading import Reading, log
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import is_photo
from edgeplant.store.data_settings import DataSettings, Source

_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z", ".rar")


@dataclass(frozen=True)
class Part:
    """What one source holds."""

    root: Path
    readings: dict[str, Reading]  # by format
    expected: dict[Path, str | None]  # photo -> split, of the photos that ought to have an annotation


def read_parts(root: Path, settings: DataSettings) -> list[Part]:
    """Read each of data.sources, or else the root. A setting that applies to no format found is an error."""
    if settings.sources and root.is_file():
        raise EdgeplantError(f"data.sources are paths inside a folder, but {root} is a file. Give its folder.")
    sources = settings.sources if settings.sources else [Source(path=".")]
    parts = [_read_part(root, source, settings) for source in sources]
    formats = sorted({name for part in parts for name in part.readings})
    applying = {option for name in formats for option in READERS[name].options}
    for option in sorted({option for reader in READERS.values() for option in reader.options} - applying):
        if getattr(settings, option) is not None:
            raise EdgeplantError(f"data.{option} does not apply to {root}, read as {'+'.join(formats)}. Remove it.")
    return parts


def _read_part(root: Path, source: Source, settings: DataSettings) -> Part:
    path = absolute(root / source.path.replace("\\", "/"))
    if not path.exists():
        raise EdgeplantError(f"{path} does not exist. Check the dataset's path.")
    if path.is_file() and path.suffix.lower() in _ARCHIVES:
        raise EdgeplantError(f"{path} is an archive. Unpack it, and give its folder.")
    if path.is_file() and is_photo(path):
        raise EdgeplantError(f"{path} is one photo. Give the dataset's folder, or use `edgeplant predict`.")
    folder = Folder.at(path)
    format_name = source.format if source.format else settings.format
    readings = _readings(folder, format_name, settings)
    expected: dict[Path, str | None] = {}
    if not folder.only:
        others = {image for reading in readings.values() for image in reading.other_images}
        if format_name:
            others |= folder.masks
        expected = {photo: folder.split_of(photo) for photo in folder.photos if photo not in others}
    for reading in readings.values():
        expected |= reading.listed
    root_split = _own_split(folder.root)

    def split_for(found: str | None) -> str | None:
        if source.split:
            return source.split
        return found if found else root_split

    for name, reading in readings.items():
        reading.entries = [replace(entry, split=split_for(entry.split)) for entry in reading.entries]
        if reading.no_area:
            log.warning("Left out %d points and lines of the %s annotations: they have no area.", reading.no_area, name)
    return Part(folder.root, readings, {photo: split_for(split) for photo, split in expected.items()})


def _readings(folder: Folder, format_name: str | None, settings: DataSettings) -> dict[str, Reading]:
    names = [format_name] if format_name else sorted(READERS, key=lambda name: READERS[name].rank)
    for _, rank in itertools.groupby(names, lambda name: READERS[name].rank):
        readings = {name: READERS[name].read(folder, settings) for name in rank}
        if "voc" in readings and "masks" in readings:  # CVAT writes an XML file with no object beside each mask
            masked = {entry.photo for entry in readings["masks"].entries}
            voc = readings["voc"]
            voc.entries = [entry for entry in voc.entries if entry.shapes or entry.photo not in masked]
        if found := {name: reading for name, reading in readings.items() if reading.entries or reading.skipped}:
            return found
    if not folder.photos and not folder.only:
        raise EdgeplantError(f"{folder.root} holds no photos (JPEG, PNG, WebP, TIFF, BMP or HEIC). Check the path.")
    what = f"no {format_name} annotations" if format_name else "no labels that edgeplant recognises"
    given = folder.only if folder.only else folder.root
    message = (
        f"{given} holds {what}. It reads a folder per class, a CSV whose header names a filename "
        "and a label column, YOLO, COCO, Pascal VOC, LabelMe, VIA, and masks named like their photos."
    )
    has_subfolders = any(map(folder.parts, folder.photos))
    if not (folder.only or format_name or has_subfolders):
        message += " If these photos are one class, give the folder that holds the class folders."
    raise EdgeplantError(message)


def _own_split(root: Path) -> str | None:
    """Return the split that the root itself is: `leaves/test`, given alone, is one if another lies beside it."""
    split = split_named(root.name)
    if split and any(split_named(other.name) not in (None, split) for other in root.parent.glob("*/")):
        return split
    return None
