"""Read YOLO boxes and polygons: a text file per photo, with `data.yaml` or LabelImg's `classes.txt` for names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from edgeplant.data.dataset import Shape
from edgeplant.data.names import normalize_name, split_named
from edgeplant.data.readers.class_names import find_name_files, read_names
from edgeplant.data.readers.class_numbers import numbered_names
from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.forms import known_form
from edgeplant.data.readers.reading import Entry, Reading, blaming, box, head_of, log, number, outline, points_of
from edgeplant.data.readers.yolo_config import Config, find_configs
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.text import read_lines

_ROW = re.compile(r"\s*\d+([ \t,;]+[-+.,\deE]+){4}")
_MAX_FRACTION = 2.0  # a fraction may stray outside the photo, which the audit reports; this far out it is in pixels
_HEAD_CHARACTERS = 1024  # of a text file, in which to look for a row


def read(folder: Folder, settings: DataSettings) -> Reading:
    reading = Reading("shapes")
    configs = find_configs(folder)
    texts = {normalize_name(str(path)): path for path in folder.files if path.suffix.lower() == ".txt"}
    homes = set()
    for config in configs:
        names = settings.classes if settings.classes else config.names
        if _read_listed(config, names, texts, reading):
            homes.add(config.path.parent)
    if homes and folder.only:
        return reading
    # A data.yaml speaks for its own folder. Other days beside that folder may have none.
    unlisted = [photo for photo in folder.photos if photo not in reading.listed and not homes.isdisjoint(photo.parents)]
    if unlisted:
        log.warning("Left out %d photos that data.yaml does not list, such as %s.", len(unlisted), unlisted[0])
    reading.other_images.update(unlisted)
    taken = {entry.file for entry in reading.entries}
    loose = [file for file in texts.values() if file not in taken and homes.isdisjoint(file.parents)]
    _read_loose(folder, loose, configs, settings, reading)
    return reading


def _read_listed(config: Config, names: Sequence[str], texts: dict[str, Path], reading: Reading) -> bool:
    """Read the photos that a data.yaml lists, with labels where Ultralytics would look. False if none has any."""
    photos = config.photos
    labelled = {}
    for photo in photos:
        if file := _label_file(photo, texts):
            labelled[photo] = file
    if not labelled or _is_another_form(labelled.values()):  # data.yaml is also left beside masks or COCO files
        return False
    reading.classes += names
    reading.listed |= photos
    for name in config.missing:
        reading.lacks_photo(name, config.path)
    for photo, file in labelled.items():
        reading.entries.append(Entry(photo, file, split=photos[photo], shapes=_shapes(file, names), fractions=True))
    if not config.has_lists:
        taken = set(labelled.values())
        label_folders = {file.parent for file in taken}
        for file in texts.values():
            if file.parent in label_folders and file not in taken and has_rows(file):
                reading.lacks_photo(file, file)
    return True


def _label_file(photo: Path, texts: dict[str, Path]) -> Path | None:
    """Find a photo's labels: with its last `images` folder swapped for `labels`, beside it, or in `labels/` there."""
    folders = photo.parts[:-1]
    name = photo.stem + ".txt"
    candidates = [photo.with_name(name), photo.parent / "labels" / name]
    if depths := [depth for depth, part in enumerate(folders) if part.lower() == "images"]:
        last = depths[-1]
        candidates.insert(0, Path(*folders[:last], "labels", *folders[last + 1 :], name))
    for path in candidates:
        if path.is_file():
            return path
        if found := texts.get(normalize_name(str(path))):
            return found
    return None


def _read_loose(
    folder: Folder, texts: list[Path], configs: list[Config], settings: DataSettings, reading: Reading
) -> None:
    """Read the label files that nothing lists, named by the nearest list of classes: each day may have its own."""
    name_files = [*find_name_files(folder), *(config.path for config in configs)]
    if not name_files and split_named(folder.root.name):  # one split of an export, given alone
        beside = (folder.root.with_name(name) for name in ("data.yaml", "classes.txt"))
        name_files = [path for path in beside if path.is_file()]
    if folder.only and folder.only not in name_files:
        return
    rows = {file: has_rows(file) for file in texts if file not in name_files}
    pairs = {file: folder.photo_for(file) for file in rows}
    # Notes that happen to be named like photos are not labels. Beside a list of classes, any such file is one.
    if not any(photo and (rows[file] or name_files) for file, photo in pairs.items()):
        return
    if _is_another_form(file for file, photo in pairs.items() if photo):
        return
    names_in: dict[Path, Sequence[str]] = {}
    for file, photo in pairs.items():
        if photo is None:
            if rows[file] and not known_form(file):
                reading.lacks_photo(file, file)
            continue
        if file.parent not in names_in:
            names_in[file.parent] = _names_for(file, folder, name_files, settings)
            reading.classes += names_in[file.parent]
        shapes = _shapes(file, names_in[file.parent])
        reading.entries.append(Entry(photo, file, split=folder.split_of(photo), shapes=shapes, fractions=True))
    if folder.only:
        reading.listed |= {photo: folder.split_of(photo) for photo in folder.photos}


def _names_for(file: Path, folder: Folder, name_files: list[Path], settings: DataSettings) -> Sequence[str]:
    if settings.classes:
        return settings.classes
    source = folder.only if folder.only else folder.nearest(name_files, file)
    names = read_names(source) if source else _names_in_json(folder)
    if not names:
        raise EdgeplantError(
            f"{file} is a YOLO label file, but nothing names its classes. Put a classes.txt beside it, "
            "with one name a line, or set data.classes."
        )
    return names


def _names_in_json(folder: Folder) -> list[str]:
    """Return the names in the folder's one JSON of class numbers to names, or none."""
    found = [names for file in folder.annotations(".json") if isinstance(names := numbered_names(folder, file), dict)]
    if len(found) != 1 or sorted(found[0]) != list(range(len(found[0]))):
        return []
    return [name for _, name in sorted(found[0].items())]


def _is_another_form(files: Iterable[Path]) -> bool:
    """Tell whether text files that are named like photos are DOTA's, say, by the first that is not empty."""
    first = next((file for file in files if file.stat().st_size), None)
    return first is not None and known_form(first) is not None


def has_rows(file: Path) -> bool:
    """Tell whether a text file starts as YOLO's labels do."""
    return any(map(_ROW.match, head_of(file)[:_HEAD_CHARACTERS].splitlines()))


def _shapes(file: Path, names: Sequence[str]) -> tuple[Shape, ...]:
    shapes = []
    for line, text in read_lines(file):
        if row := text.partition("#")[0].strip():
            with blaming(f"{file}, line {line}"):
                shapes.append(_shape(row, names))
    return tuple(shapes)


def _shape(row: str, names: Sequence[str]) -> Shape:
    # With spaces or semicolons between the numbers, a comma inside one is a decimal comma.
    cells = re.split(r"[,;]?\s+|;", row) if re.search(r"[\s;]", row) else row.split(",")
    index, *values = map(number, filter(None, cells))
    if not index.is_integer() or not 0 <= index < len(names):
        raise ValueError(f"the class is {index:g}, but the {len(names)} names are numbered 0 to {len(names) - 1}")
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"expected a class and 4 numbers, or a polygon's x y pairs; got {len(values)} numbers")
    farthest = max(map(abs, values))
    if farthest > _MAX_FRACTION:
        raise ValueError(f"{farthest:g} is not a fraction of the photo's size, as YOLO's coordinates are")
    label = names[int(index)]
    if len(values) > 4:
        return outline(label, [points_of(values)])
    x, y, width, height = values
    return box(label, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
