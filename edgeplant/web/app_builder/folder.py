"""The app's folder. It is built again in place, since a phone keeps its history by the app's address."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from edgeplant.runtime.files import read_document, write_atomic, write_document

FORMAT_VERSION = 1
RECORD = "edgeplant-app.json"
PAGE = "index.html"
SINGLE_FILE = "single-file.html"
WORKER = "worker.js"
_FILES = "files"
_DIGEST_LENGTH = 16
_DIGEST_NAME = re.compile(rf"[0-9a-f]{{{_DIGEST_LENGTH}}}\.\w+")


def path_by_digest(contents: bytes, suffix: str) -> str:
    """A path that changes with a file's contents, so that no cache can give an old one for it."""
    return f"{_FILES}/{hashlib.sha256(contents).hexdigest()[:_DIGEST_LENGTH]}{suffix}"


def write_app(folder: Path, files: Mapping[str, bytes], bundle: str) -> None:
    """Write the files in their order, and remove an earlier app's. Any others, such as a host's settings, stay."""
    folder.mkdir(parents=True, exist_ok=True)
    # First, since it marks the folder as ours even if the rest is cut short.
    write_document(folder / RECORD, FORMAT_VERSION, {"bundle": bundle, "files": list(files)})
    (folder / _FILES).mkdir(exist_ok=True)
    for name, contents in files.items():
        write_atomic(folder / name, contents)
    for path in (folder / _FILES).iterdir():
        if _DIGEST_NAME.fullmatch(path.name) and f"{_FILES}/{path.name}" not in files:
            path.unlink()


def files_of(folder: Path) -> list[str]:
    return read_document(folder / RECORD, FORMAT_VERSION)["files"]
