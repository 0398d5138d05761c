"""Read YOLO's `data.yaml`, as Ultralytics and Roboflow write it. Its `download` field is never looked at."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import SPLITS
from edgeplant.data.names import split_named
from edgeplant.data.readers.class_names import names_of, read_fields
from edgeplant.data.readers.folder import Folder, absolute
from edgeplant.data.readers.reading import log, mentions
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.photos import find_photos
from edgeplant.store.text import read_lines


@dataclass(frozen=True, eq=False)
class Config:
    """What one data.yaml says."""

    path: Path
    names: list[str]
    photos: dict[Path, str | None] = field(default_factory=dict)  # photo -> split; empty if it names no splits
    missing: tuple[str, ...] = ()  # listed photos that do not exist
    has_lists: bool = False  # it names photos one by one, so other label files may belong to other lists


def find_configs(folder: Folder) -> list[Config]:
    """Read the YAML files that name classes. Beside a data.yaml, the others are ignored."""
    files = [file for file in folder.annotations(".yaml", ".yml") if folder.only or mentions(file, "names", "nc:")]
    main = {file.parent for file in files if file.stem.lower() == "data"}
    fields = {file: read_fields(file) for file in files if file.stem.lower() == "data" or file.parent not in main}
    return [_config(folder, file, values) for file, values in fields.items() if values.keys() & {"names", "nc"}]


def _config(folder: Folder, file: Path, fields: dict[str, Any]) -> Config:
    names = names_of(fields, file)
    if "kpt_shape" in fields:
        raise EdgeplantError(f"{file} describes keypoints, which edgeplant does not read. Export boxes or polygons.")
    places = [
        (split, _parse_path(place, file))
        for split in SPLITS
        for key, value in fields.items()
        if split_named(key) == split and value
        for place in (value if isinstance(value, list) else [value])
    ]
    if not places:
        return Config(file, names)
    base = absolute(file.parent / _parse_path(fields.get("path") or ".", file))
    found = [(split, place, _locate(place, base, file.parent)) for split, place in places]
    if not any(path for _, _, path in found):
        raise EdgeplantError(
            f"{file} says that the photos are in {places[0][1]}, which does not exist beside it or under {base}. "
            "Put it with the photos, or correct its paths."
        )
    photos: dict[Path, str | None] = {}
    missing: list[str] = []
    for split, place, path in found:
        if path is None:
            log.warning("%s: its %s photos, %s, do not exist.", file, split, place)
            continue
        listed = find_photos(path) if path.is_dir() else _read_photo_list(folder, path, base, missing)
        if repeated := sum(photos.setdefault(photo, split) != split for photo in listed):
            log.warning("%s: %d of its %s photos are in an earlier split too, and stay there.", file, repeated, split)
    has_lists = any(path is not None and path.is_file() for _, _, path in found)
    return Config(file, names, photos=photos, missing=tuple(missing), has_lists=has_lists)


def _parse_path(value: Any, file: Path) -> Path:
    if not isinstance(value, str):
        raise EdgeplantError(f"{file}: expected a path, got {value!r:.60}. Correct it.")
    return Path(value.strip().replace("\\", "/"))


def _locate(place: Path, base: Path, beside: Path) -> Path | None:
    """Find a split's path, beside the file first: Roboflow's `../train/images` is `train/images`, and data moves."""
    parts = [part for part in place.parts if part not in ("..", "/")]
    tails = [beside.joinpath(*parts[start:]) for start in range(len(parts))]
    candidates = [base / place]
    if base != beside:
        candidates.append(beside / place)
    elif place.parts[:1] == ("..",):  # Roboflow's
        candidates = tails[:1] + candidates
    # A tail that has lost the split's name, such as `images`, could be another split's folder.
    candidates += [tail for tail in tails if len(tail.parts) > len(beside.parts) + 1 or tail.name.lower() != "images"]
    return next((absolute(path) for path in candidates if path.exists()), None)


def _read_photo_list(folder: Folder, file: Path, base: Path, missing: list[str]) -> list[Path]:
    """Read the photos in a text file such as autosplit_train.txt, and add the names of absent ones to `missing`."""
    photos = []
    for line, name in read_lines(file):
        direct = absolute(base / name)
        if photo := folder.photo_named(name, file, f"{file}, line {line}"):
            photos.append(photo)
        elif direct.is_file():
            photos.append(direct)
        else:
            missing.append(name)
    return photos
