"""Decide when two spellings mean the same class, file or split."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_FOLDER = re.compile(r"(?:obj_)?([a-z]+?)(?:20\d\d|[ _-]?(?:set|data|images))?")  # val2017, obj_Test_data
_UNLABELLED_FOLDER = re.compile(r"unlabell?ed|unannotated|no[ _-]?labels?")  # Roboflow's and CVAT's, among others
_SAYS_NOTHING = re.compile(r"data|data[ _-]?sets?|images?|imgs?|photos|input|raw|export|archive|annotations?|labels?")
_MAX_LISTED = 3


def tidy(name: str) -> str:
    """Return a class name as it is kept: composed accents (macOS takes them apart) and single spaces."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def normalize_name(name: str) -> str:
    """Return the key under which names match, whatever their letter case or character width."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def split_named(word: str) -> str | None:
    """Return the split that a folder's name or a table's cell stands for, if any."""
    match = _SPLIT_FOLDER.fullmatch(normalize_name(word))
    return _SPLIT_WORDS.get(match[1]) if match else None


def split_among(folders: Iterable[str]) -> str | None:
    """Return the split that the innermost of these folders names, if any does."""
    return next(filter(None, map(split_named, reversed(list(folders)))), None)


def split_in_stem(stem: str) -> str | None:
    """Return the split in a file name such as `instances_val2017`, if it names exactly one."""
    splits = {_SPLIT_WORDS[word] for word in re.findall("[a-z]+", normalize_name(stem)) if word in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def is_unlabelled_folder(name: str) -> bool:
    """Tell whether a folder's name says that its photos have no class yet."""
    return bool(_UNLABELLED_FOLDER.fullmatch(normalize_name(name)))


def dataset_name(root: Path) -> str:
    """Name a dataset by the nearest folder whose name says something: `soy/data` is `soy`, and its split `soy/test`."""
    folder = root.parent if root.is_file() else root
    splits = []
    for part in reversed(folder.resolve().parts[1:]):
        if split_named(part):
            splits.append(part)
        elif not _SAYS_NOTHING.fullmatch(normalize_name(part)):
            return "/".join([part, *splits[:1]])
    return str(folder)


def listed(names: Sequence[str]) -> str:
    """Return the first few names for a message, and the count of the rest."""
    text = ", ".join(name if name.isprintable() else ascii(name) for name in names[:_MAX_LISTED])
    if len(names) > _MAX_LISTED:
        text += f" and {len(names) - _MAX_LISTED:,} more"
    return text
