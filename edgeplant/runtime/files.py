"""Atomic writes, hashes, tables and versioned JSON: what every stored format is made of."""

from __future__ import annotations

import csv
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from edgeplant.runtime.errors import EdgeplantError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_CACHED_NAME = re.compile("[0-9a-f]{16}")  # every file that we cache starts with a hash
_HASH_BLOCK_BYTES = 1 << 20


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` only once it is whole and on disk."""
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomic(path: Path, content: str | bytes) -> None:
    """Write a file, so that a reader or a power cut finds either the old one or the whole new one."""
    with replacing(path) as temporary:
        # A file name that is not UTF-8 reaches Python as lone surrogates; this writes its own bytes back.
        temporary.write_bytes(content.encode(errors="surrogateescape") if isinstance(content, str) else content)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]], encoding: str = "utf-8") -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with (
        replacing(path) as temporary,
        temporary.open("w", encoding=encoding, errors="surrogateescape", newline="") as file,
    ):
        writer = csv.writer(file)
        for row in itertools.chain([header], rows):
            writer.writerow([_escape_formula(cell) for cell in row])


def _escape_formula(cell: object) -> object:
    if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS):
        return f"'{cell}"
    return cell


def unescaped(cell: str) -> str:
    """Take off the apostrophe by which `write_csv` keeps text from being run as a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def write_document(path: Path, version: int, document: dict[str, Any]) -> None:
    """Write a JSON object that starts with its format version."""
    write_atomic(path, json.dumps({"format_version": version, **document}, indent=2, allow_nan=False) + "\n")


def read_document(path: Path, version: int) -> dict[str, Any]:
    """Read what `write_document` wrote, less the version, which may be `version` at most."""
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise EdgeplantError(f"{path} is damaged ({error}). Restore it, or make it again.") from error
    found = document.pop("format_version", None) if isinstance(document, dict) else None
    if not isinstance(found, int):
        raise EdgeplantError(f"{path} has no format_version, so edgeplant did not write it.")
    if found > version:
        raise EdgeplantError(f"{path} has format version {found}; this release reads {version}. Upgrade edgeplant.")
    return document


def cache_folder(name: str) -> Path:
    """Make a folder in EDGEPLANT_CACHE, by default ~/.cache/edgeplant, that only this user can read."""
    root = Path(os.environ.get("EDGEPLANT_CACHE") or "~/.cache/edgeplant").expanduser()
    for folder in (root, root / name):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return root / name


def evict_least_recent(cached: Iterable[Path], most_bytes: int) -> None:
    """Remove the cached files that were touched longest ago, until the rest are within the size. Others stay."""
    stats = {}
    for path in cached:
        if _CACHED_NAME.match(path.name):
            with suppress(FileNotFoundError):  # another process may be doing the same
                stats[path] = path.stat()
    total_bytes = 0
    for path in sorted(stats, key=lambda each: stats[each].st_mtime, reverse=True):
        total_bytes += stats[path].st_size
        if total_bytes > most_bytes:
            path.unlink(missing_ok=True)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_HASH_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()
