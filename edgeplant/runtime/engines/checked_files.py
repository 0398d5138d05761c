"""Cached files that start with the SHA-256 of their content, since an engine can crash on a damaged one."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from edgeplant.runtime.files import write_atomic

_DIGEST_BYTES = hashlib.sha256().digest_size


def write_checked(path: Path, content: bytes) -> None:
    write_atomic(path, hashlib.sha256(content).digest() + content)


def read_checked(path: Path) -> bytes:
    """Return what `write_checked` wrote, or no bytes if the file is absent or damaged."""
    if not path.is_file():
        return b""
    stored = path.read_bytes()
    content = stored[_DIGEST_BYTES:]
    if hashlib.sha256(content).digest() != stored[:_DIGEST_BYTES]:
        return b""
    if os.access(path, os.W_OK):
        os.utime(path)  # a full cache drops the least recently used
    return content
