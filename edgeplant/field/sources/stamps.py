"""The stamps by which a later run knows a file again, wherever it is mounted or copied to."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

PATH_STAMP_LENGTH = 20
_LENGTH = 32
_BLOCK_BYTES = 1 << 18
_MOST_PHOTO_BLOCKS = 256
_MOST_RECORDING_BLOCKS = 32


def photo_stamp(path: Path, name: str) -> str:
    """Return a digest of a photo's contents. Files that have none are told apart by their `name`."""
    try:
        if path.stat().st_size:
            return _digest([path], _MOST_PHOTO_BLOCKS)
    except OSError:  # reading it will report that
        pass
    return hashlib.sha256(ascii(name).encode()).hexdigest()[:_LENGTH]


def recording_stamp(paths: Iterable[Path]) -> str:
    """Return a digest of a recording's files, of which a large one gives its size and 8 MB from all over it."""
    return _digest(paths, _MOST_RECORDING_BLOCKS)


def path_stamp(path: Path) -> str:
    """Return a digest of a file's path, size and time of change. The first release's logs have only these."""
    try:
        stat = path.stat()
        state = (stat.st_size, stat.st_mtime_ns)
    except OSError:  # gone again, or a broken link, which reading it will report
        state = (0, 0)
    return hashlib.sha256(ascii((str(path), state)).encode()).hexdigest()[:PATH_STAMP_LENGTH]


def _digest(paths: Iterable[Path], most_blocks: int) -> str:
    digest = hashlib.sha256()
    for path in paths:
        size = path.stat().st_size
        digest.update(f"{size}:".encode())
        step = max(_BLOCK_BYTES, (size - _BLOCK_BYTES) // (most_blocks - 1))
        with path.open("rb") as file:
            for offset in range(0, size, step):
                file.seek(offset)
                digest.update(file.read(_BLOCK_BYTES))
    return digest.hexdigest()[:_LENGTH]
