"""Read the files that name classes by number, for the formats whose annotations hold only numbers."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from edgeplant.data.readers.folder import Folder
from edgeplant.data.readers.reading import blaming, class_name, mentions
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import PHOTO_SUFFIXES
from edgeplant.store.section import normal_key
from edgeplant.store.text import read_lines, read_yaml

_NAME_FILES = ("classes.txt", "class_names.txt", "labels.txt", "_classes.txt")


def find_name_files(folder: Folder) -> list[Path]:
    """List the text files that may name the classes, with any classes.txt first."""
    files = [path for path in folder.files if path.name.lower() in _NAME_FILES or path.suffix in (".names", ".labels")]
    files = [path for path in files if not mentions(path, *PHOTO_SUFFIXES)]  # such a labels.txt is a table
    return sorted(files, key=lambda path: path.name.lower() != "classes.txt")


def read_names(path: Path) -> list[str]:
    """Read class names from a data.yaml, or from a text file with one name a line."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return names_of(read_fields(path), path)
    lines = [text for _, text in read_lines(path) if not text.startswith("#")]
    numbered = [re.fullmatch(rf"{index}\s*[:,\t ]\s*(.+)", text) for index, text in enumerate(lines)]
    with blaming(path):
        if all(numbered):
            return [class_name(match[1]) for match in numbered if match]
        return [class_name(line) for line in lines]


def read_fields(path: Path) -> dict[str, Any]:
    """Read a YAML mapping with its keys normalised. A document of any other type gives no fields."""
    values = read_yaml(path, as_text=True)
    return {normal_key(key): value for key, value in values.items()} if isinstance(values, dict) else {}


def names_of(fields: dict[str, Any], path: Path) -> list[str]:
    """Return the `names` of a data.yaml, which are a list or a mapping from numbers."""
    names = fields.get("names")
    if not isinstance(names, list | dict) or not names:
        raise EdgeplantError(f"{path} does not name its classes. Add a list such as `names: [rust, blight]`.")
    with blaming(f"{path}, names"):
        if isinstance(names, dict):
            if sorted(map(int, names)) != list(range(len(names))):
                raise ValueError(f"the classes should be numbered 0 to {len(names) - 1}")
            names = [names[key] for key in sorted(names, key=int)]
        if fields.get("nc") and float(fields["nc"]) != len(names):
            raise ValueError(f"there are {len(names)}, but nc is {fields['nc']}")
        return list(map(class_name, names))
