"""Run the readers over each part of a dataset."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from pathlib import Path

from edgeplant.data.dataset import Skipped
from edgeplant.data.names import listed, normalize_name, split_named
from edgeplant.data.readers import READERS
from edgeplant.data.readers.class_folders import class_path
from edgeplant.data.readers.class_numbers import name_numbers
from edgeplant.data.readers.folder import Folder, absolute
from edgeplant.data.readers.mask_files import unread_masks
from edgeplant.data.readers.reading import NO_SUCH_PHOTO, Reading, Unread, log
from edgeplant.data.unread import ARCHIVES, describe, unread_files, unread_photos
from edgeplant.data.withheld import withheld_photos
from edgeplant.field.app_exports import HISTORY, dataset_of, is_export
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import PHOTO_TYPES, is_photo
from edgeplant.store.data_settings import DataSettings, Source

_READ_FORMATS = (
    "It reads a folder per class, a CSV or Excel table of file names with labels or boxes, YOLO, COCO, Pascal VOC, "
    "LabelMe, VIA, CVAT, Label Studio, Hugging Face's files, and masks named like their photos."
)


@dataclass(frozen=True)
class Part:
    """What one source holds."""

    root: Path
    file: Path | None  # the annotation file, if that is what the source names
    readings: dict[str, Reading]  # by format
    expected: dict[Path, str | None]  # photo -> split, of the photos that ought to have an annotation
    withheld: set[Path]  # photos that the dataset itself declares unlabelled
    unread: list[Unread]
    skipped: list[Skipped]
    options: set[str]  # the settings that apply to what was found


def read_parts(root: Path, settings: DataSettings) -> list[Part]:
    """Read each of data.sources, or else the root. A setting that applies to no format found is an error."""
    if settings.sources and root.is_file():
        raise EdgeplantError(f"data.sources are paths inside a folder, but {root} is a file. Give its folder.")
    sources = settings.sources if settings.sources else [Source(path=".")]
    parts = [_read_part(root, source, settings) for source in sources]
    formats = sorted({name for part in parts for name in part.readings})
    applying = {option for part in parts for option in part.options}
    for option in sorted({option for reader in READERS.values() for option in reader.options} - applying):
        if getattr(settings, option) is not None:
            raise EdgeplantError(f"data.{option} does not apply to {root}, read as {'+'.join(formats)}. Remove it.")
    return parts


def _read_part(root: Path, source: Source, settings: DataSettings) -> Part:
    folder = _folder_at(absolute(root / source.path.replace("\\", "/")))
    format_name = source.format if source.format else settings.format
    readings, unread = _readings(folder, format_name, settings)
    options = {option for name in readings for option in READERS[name].options}
    for name, reading in readings.items():
        if READERS[name].may_hold_numbers and name_numbers(folder, reading, settings):
            options.add("classes")
    unread = [each for each in unread if each.path not in (settings.exclude, Path(str(settings.label_map)))]
    withheld = withheld_photos(folder, list(readings.values()), settings)
    expected: dict[Path, str | None] = {}
    if not folder.only:
        others = {image for reading in readings.values() for image in reading.other_images}
        if format_name and format_name != "folders":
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
    return Part(
        root=folder.root,
        file=folder.only,
        readings=readings,
        expected={photo: split_for(split) for photo, split in expected.items() if photo not in withheld},
        withheld=withheld,
        unread=unread,
        skipped=_skipped(folder, list(readings.values()), withheld),
        options=options,
    )


def _folder_at(path: Path) -> Folder:
    if not path.exists():
        raise EdgeplantError(f"{path} does not exist. Check the dataset's path.")
    if is_export(path):  # whose other photos and tables hold only the model's guesses
        return Folder.at(dataset_of(path))
    if path.is_file() and path.suffix.lower() in ARCHIVES:
        raise EdgeplantError(f"{path} is an archive. Unpack it, and give its folder.")
    if path.is_file() and is_photo(path):
        raise EdgeplantError(f"{path} is one photo. Give the dataset's folder, or use `edgeplant predict`.")
    folder = Folder.at(path)
    if not folder.only and (history := next((file for file in folder.files if file.name == HISTORY), None)):
        raise EdgeplantError(
            f"{path} holds the app's export {history.parent}, whose tables have the model's own guesses. Give that "
            "folder by itself, or move it out."
        )
    return folder


def _readings(
    folder: Folder, format_name: str | None, settings: DataSettings
) -> tuple[dict[str, Reading], list[Unread]]:
    """Return the readings of the first rank that finds anything, and the files that were left unread."""
    names = [format_name] if format_name else sorted(READERS, key=lambda name: READERS[name].rank)
    if settings.has_first_rules and not format_name:
        names = [name for name in names if READERS[name].since_rules == 1]
    tried: list[Reading] = []
    for _, rank in itertools.groupby(names, lambda name: READERS[name].rank):
        readers = {name: READERS[name] for name in rank}
        if not format_name and any(reader.is_last_resort for reader in readers.values()):
            _refuse_unread_labels(folder, tried, settings)
        readings = {name: reader.read(folder, settings) for name, reader in readers.items()}
        if "voc" in readings and "masks" in readings:  # CVAT writes an XML file with no object beside each mask
            masked = {entry.photo for entry in readings["masks"].entries}
            voc = readings["voc"]
            voc.used.update(entry.file for entry in voc.entries)
            voc.entries = [entry for entry in voc.entries if entry.shapes or entry.photo not in masked]
        tried += readings.values()
        if found := {name: reading for name, reading in readings.items() if reading.entries or reading.skipped}:
            return found, unread_files(folder, tried)
    raise _nothing_read(folder, format_name, unread_files(folder, tried))


def _refuse_unread_labels(folder: Folder, tried: list[Reading], settings: DataSettings) -> None:
    """Refuse to take folders for classes while something that looks like labels lies unread."""
    places = {folder.parts(photo) for photo in folder.photos}
    if settings.has_first_rules or folder.only or not any(map(class_path, places)):
        return
    if unread := [each for each in (*unread_files(folder, tried), *unread_masks(folder)) if each.is_labels]:
        examples = listed(sorted({"/".join(path) for path in map(class_path, places) if path}))
        raise EdgeplantError(
            f"{folder.root} holds what looks like labels, and they were not read:\n{describe(folder.root, unread)}\n"
            f"If the folders ({examples}) are the classes, say so with --set data.format=folders."
        )


def _nothing_read(folder: Folder, format_name: str | None, unread: list[Unread]) -> EdgeplantError:
    given = folder.only if folder.only else folder.root
    others = [] if folder.only else unread_photos(folder)
    unread = [*unread, *(Unread(Path(each.name), "a photo", _sentence(each.reason)) for each in others)]
    if not folder.only and not format_name:
        unread += unread_masks(folder)
    if folder.photos or folder.only:
        what = f"no {format_name} annotations" if format_name else "no labels that edgeplant recognises"
        advice = _READ_FORMATS
        if not (folder.only or format_name or any(map(folder.parts, folder.photos))):
            advice += " If these photos are one class, give the folder that holds the class folders."
    else:
        what = f"no photos ({PHOTO_TYPES})"
        advice = "Check the path."
    if unread:
        return EdgeplantError(f"{given} holds {what}. These files were not read:\n{describe(folder.root, unread)}")
    return EdgeplantError(f"{given} holds {what}. {advice}")


def _sentence(reason: str) -> str:
    return reason[0].upper() + reason[1:]


def _skipped(folder: Folder, readings: list[Reading], withheld: set[Path]) -> list[Skipped]:
    """List what the readers skipped and the photos of an unread type, each once."""
    skipped = [entry for reading in readings for entry in reading.skipped if Path(entry.name) not in withheld]
    missing = {_stem(entry) for entry in skipped if entry.reason.endswith(NO_SUCH_PHOTO)}
    others = [each for each in unread_photos(folder) if not folder.only or _stem(each) in missing]
    explained = set(map(_stem, others)) & missing
    return [
        each for each in skipped if _stem(each) not in explained or not each.reason.endswith(NO_SUCH_PHOTO)
    ] + others


def _stem(entry: Skipped) -> str:
    return normalize_name(Path(entry.name).stem)


def _own_split(root: Path) -> str | None:
    """Return the split that the root itself is: `leaves/test`, given alone, is one if another lies beside it."""
    split = split_named(root.name)
    if split and any(split_named(other.name) not in (None, split) for other in root.parent.glob("*/")):
        return split
    return None
