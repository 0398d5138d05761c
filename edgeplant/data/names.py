"""Decide when two spellings mean the same class, file or split."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_FOLDER = re.compile(r"(?:obj_)?([a-z]+?)(?:20\d\d|[ _-]?(?:set|data|images))?")  # val2017, obj_Test_data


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
