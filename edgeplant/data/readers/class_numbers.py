"""Give names to classes that are only numbers, from `data.classes` or from a file that pairs the two."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.forms import names_photos
from edgeplant.data.readers.reading import Reading, blaming, class_name, head_of, log
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.text import read_json, read_lines

_MAX_BYTES = 10**6  # of a file that names classes
_ABOUT_CLASSES = re.compile("class|label|categor|name|map|disease", re.IGNORECASE)
_NUMBERED_LINE = re.compile(r"(\d{1,9})\s*[:,;\t ]\s*([^,;\t]+)")


def name_numbers(folder: Folder, reading: Reading, settings: DataSettings) -> bool:
    """Rename the reading's classes if they are all numbers. Returns whether they are."""
    labels = {name for entry in reading.entries for name in (*entry.labels, *(each.label for each in entry.shapes))}
    if not labels or not all(re.fullmatch("[0-9]{1,9}", label) for label in labels):
        return False
    numbers = set(map(int, labels))
    names: Mapping[int, str] | None = None
    if settings.classes:
        names = dict(enumerate(settings.classes, _first_number(numbers, len(settings.classes)) or 0))
        if max(numbers) not in names:
            raise EdgeplantError(
                f"data.classes has {len(names)} names, from 0, but a class is {max(numbers)}. Add some."
            )
    elif not settings.has_first_rules and not settings.label_column:  # another column's numbers may be grades
        names = _names_in_files(folder, numbers, reading)
    if names is not None:
        reading.classes = [names[number] for number in sorted(numbers)]
        reading.entries = [
            replace(
                entry,
                labels=tuple(names[int(label)] for label in entry.labels),
                shapes=tuple(replace(shape, label=names[int(shape.label)]) for shape in entry.shapes),
            )
            for entry in reading.entries
        ]
    return True


def numbered_names(folder: Folder, file: Path) -> dict[int, str] | list[str] | None:
    """Return the names that a file gives to numbers, or merely lists. None if it is another sort of file."""
    suffix = file.suffix.lower()
    if suffix not in (".json", ".txt", ".csv", ".names") or folder.is_sidecar(file):
        return None
    is_named_so = bool(_ABOUT_CLASSES.search(file.name))
    if (suffix != ".json" and not is_named_so) or file.stat().st_size > _MAX_BYTES:
        return None
    if names_photos(folder, head_of(file), by_number=False):
        return None
    try:
        names = _in_json(read_json(file), is_named_so) if suffix == ".json" else _in_lines(file)
    except EdgeplantError:  # a stray file need not be well formed
        return None
    values = list(names.values() if isinstance(names, dict) else names or ())
    return names if values and len(set(values)) == len(values) else None


def _in_json(document: Any, is_named_so: bool) -> dict[int, str] | list[str] | None:
    if isinstance(document, dict):
        document = next((document[key] for key in ("id2label", "names", "classes") if key in document), document)
    if isinstance(document, list):
        return document if is_named_so and all(isinstance(name, str) for name in document) else None
    if not isinstance(document, dict):
        return None
    if all(re.fullmatch("[0-9]{1,9}", key) and isinstance(name, str) for key, name in document.items()):
        return {int(key): name for key, name in document.items()}
    if is_named_so and all(type(value) is int for value in document.values()):  # Keras's class_indices
        return {value: name for name, value in document.items()}
    return None


def _in_lines(file: Path) -> dict[int, str] | list[str] | None:
    lines = [text for _, text in read_lines(file) if not text.startswith("#")]
    matches = [_NUMBERED_LINE.fullmatch(text) for text in lines]
    if any(matches) and all(matches[1:]):  # the first line may be a header
        return {int(match[1]): match[2].strip('" ') for match in matches if match}
    return None if any(re.search(r"[\t;{]|^\d", text) for text in lines) or file.suffix.lower() == ".csv" else lines


def _first_number(numbers: set[int], count: int) -> int | None:
    """Return whether a list of `count` names starts at 0 or at 1, if the numbers in use show it."""
    if 0 in numbers:
        return 0
    return 1 if max(numbers) == count else None


def _names_in_files(folder: Folder, numbers: set[int], reading: Reading) -> Mapping[int, str] | None:
    found: dict[Path, dict[int, str]] = {}
    unfit = []
    for file in folder.files:
        names = None if file in reading.used else numbered_names(folder, file)
        if isinstance(names, list):
            first = _first_number(numbers, len(names))
            names = {} if first is None else dict(enumerate(names, first))
        if names is not None and numbers <= names.keys():
            with blaming(file):
                found[file] = {number: class_name(names[number]) for number in numbers}
        elif names is not None:
            unfit.append(file)
    remedy = "List the names in order with data.classes."
    if not found:
        if unfit:
            log.warning("The classes stay numbers, since %s does not clearly name them all. %s", unfit[0], remedy)
        return None
    files: Sequence[Path] = list(found)
    if others := [file for file in files if found[file] != found[files[0]]]:
        raise EdgeplantError(f"{files[0]} and {others[0]} give the classes' numbers different names. {remedy}")
    log.info("The classes' numbers are named by %s.", files[0])
    reading.used.update(files)
    return found[files[0]]
