"""Make file and folder names that every system accepts from people's text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from edgeplant.data.dataset import Dataset
from edgeplant.data.names import normalize_name, split_named
from edgeplant.data.readers.class_folders import NOT_CLASSES
from edgeplant.runtime.photos import is_junk

_MAX_BYTES = 100  # leaves room for folders and suffixes within the 260 characters of a Windows path
_FORBIDDEN = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f\ud800-\udfff]')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)


def safe_name(text: str) -> str:
    """Return one path component, as near to `text` as Linux, macOS and Windows allow, that no reader ignores."""
    name = _FORBIDDEN.sub("_", text).encode()[:_MAX_BYTES].decode(errors="ignore")
    name = re.sub(r"^[.\s]|[.\s]$", "_", name)
    return f"_{name}" if not name or is_junk(name) or _WINDOWS_DEVICE.match(name) else name


def unique_names(wanted: Mapping[str, str], reserved: Iterable[str] = ()) -> dict[str, str]:
    """Return key -> a safe name for its text. The names differ even on a disk that ignores letter case."""
    taken = set(map(normalize_name, reserved))
    copies: Counter[str] = Counter()
    names = {}
    # A text that needs no change has the first claim on its name.
    for key in sorted(wanted, key=lambda key: (safe_name(wanted[key]) != wanted[key], key)):
        base = safe_name(wanted[key])
        name = base
        while normalize_name(name) in taken:
            copies[normalize_name(base)] += 1
            name = f"{base}-{copies[normalize_name(base)] + 1}"
        taken.add(normalize_name(name))
        names[key] = name
    return {key: names[key] for key in wanted}


def class_folders(classes: Iterable[str]) -> dict[str, str]:
    """Return class -> a folder that is read back as a class of its own, and not as a split or as `images`."""
    wanted = {name: name for name in classes}
    reserved = [name for name in map(safe_name, wanted) if split_named(name) or normalize_name(name) in NOT_CLASSES]
    return unique_names(wanted, reserved)


def photo_stems(dataset: Dataset) -> dict[str, str]:
    """Return sample name -> a stem unique in its split: its own, led by its folders if another has the same."""
    stems: dict[str, str] = {}
    for split in dataset.split_sizes():
        paths = {sample.name: PurePosixPath(sample.name) for sample in dataset.split(split)}
        counts = Counter(normalize_name(path.stem) for path in paths.values())
        wanted = {
            name: path.stem if counts[normalize_name(path.stem)] == 1 else "_".join((*path.parts[:-1], path.stem))
            for name, path in paths.items()
        }
        stems |= unique_names(wanted, reserved=["classes"])  # among YOLO labels, classes.txt is LabelImg's list
    return stems
