"""The file that the phone app exports, as a ZIP or unpacked. docs/apps.md describes what it holds."""

from __future__ import annotations

import json
import logging
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import cache_folder, sha256_of
from edgeplant.runtime.photos import walk_files

log = logging.getLogger("edgeplant")
FORMAT_VERSION = 1
HISTORY = "edgeplant-history.json"
DATASET = "dataset"
MARKED = "marked"
MOST_FILE_MB = 500
MOST_UNPACKED_MB = 4000
_MEMBER = re.compile(r"([a-z]+/)?[\w-]+\.[a-z]+", re.ASCII)  # as the app names its files
_AGAIN = "Export it again from the app."


def is_export(path: Path) -> bool:
    if path.is_dir():
        return (path / HISTORY).is_file()
    if path.suffix.lower() != ".zip" or not path.is_file():
        return False
    with path.open("rb") as file:  # the history comes first, so this knows a ZIP that was cut short too
        return HISTORY.encode() in file.read(100)


def find_exports(path: Path) -> list[Path]:
    """Return the export that a path is, or else those in it, at any depth. Warns of the other ZIPs among them."""
    if is_export(path):
        return [path]
    if not path.is_dir():
        return []
    files = list(walk_files(path))
    archives = [file for file in files if file.suffix.lower() == ".zip"]
    exports = [file.parent for file in files if file.name == HISTORY] + list(filter(is_export, archives))
    others = [str(archive) for archive in archives if archive not in exports]
    if exports and others:
        log.warning(
            "Left out, since the app did not write them so: %s. Unpack any that is an export.", ", ".join(others)
        )
    return sorted(exports)


def with_labels(exports: Iterable[Path]) -> list[Path]:
    """Return those that have a labelled photo, oldest first, so that a photo's latest labels come last."""
    times = {}
    for export in exports:
        history = read_history(export)
        try:
            if any(row["photo"].startswith(f"{DATASET}/") for row in history["observations"]):
                times[export] = str(history["exported"])
            else:
                log.info("%s has no photo that a person has labelled.", export)
        except (LookupError, TypeError, AttributeError) as error:
            raise damaged(export, error) from error
    return sorted(times, key=times.__getitem__)


@contextmanager
def opened(export: Path) -> Iterator[Callable[[str], bytes | None]]:
    """Yield a function that reads one of an export's files by its name, or returns None if it has no such."""
    if export.is_dir():
        yield lambda name: _read_unpacked(export, name)
        return
    with _archive(export) as archive:
        yield lambda name: _read_packed(export, archive, name)


def read_history(export: Path) -> dict[str, Any]:
    with opened(export) as read:
        contents = read(HISTORY) or b""
    try:
        history = json.loads(contents)
        version = history["format_version"]
        is_newer = version > FORMAT_VERSION
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise damaged(export, error) from error
    if is_newer:
        raise EdgeplantError(f"{export} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade.")
    return history


def damaged(export: Path, error: Exception) -> EdgeplantError:
    problem = f"it lacks {error}" if isinstance(error, KeyError) else error
    return EdgeplantError(f"{export} is damaged ({problem}). {_AGAIN}")


def dataset_of(export: Path) -> Path:
    """Return the folder of the photos that a person has labelled. From a ZIP it is unpacked into the cache, once."""
    read_history(export)
    folder = export / DATASET if export.is_dir() else _unpacked_dataset(export)
    if not folder.is_dir() or not any(folder.iterdir()):
        raise EdgeplantError(
            f"{export} has no photo that a person has labelled, and the model's own guesses are no labels. Confirm or "
            "correct some in the app and export again, or unpack it and give its photos to `edgeplant suggest`."
        )
    return folder


def _unpacked_dataset(export: Path) -> Path:
    home = cache_folder("app-exports").absolute() / sha256_of(export)[:32]
    if home.is_dir():
        return home
    log.info("Unpacking the labelled photos of %s into %s.", export, home)
    with _archive(export) as archive:
        staging = Path(tempfile.mkdtemp(dir=home.parent))
        try:
            for name in archive.namelist():
                if name.startswith(f"{DATASET}/") and (contents := _read_packed(export, archive, name)):
                    (staging / Path(name).name).write_bytes(contents)
            with suppress(OSError):  # another process was first
                staging.rename(home)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return home


@contextmanager
def _archive(export: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(export) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_MB * 10**6:
                raise EdgeplantError(f"{export} unpacks to over {MOST_UNPACKED_MB:,} MB, which is the limit. {_AGAIN}")
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise EdgeplantError(f"{export} is damaged or cut short ({error}). Copy it from the phone again.") from error


def _read_packed(export: Path, archive: zipfile.ZipFile, name: str) -> bytes | None:
    try:
        member = archive.getinfo(name)
    except KeyError:
        return None
    _check_file(export, name, member.file_size)
    return archive.read(member)


def _read_unpacked(export: Path, name: str) -> bytes | None:
    path = export / name
    if not path.is_file():
        return None
    _check_file(export, name, path.stat().st_size)
    return path.read_bytes()


def _check_file(export: Path, name: str, size_bytes: int) -> None:
    if not _MEMBER.fullmatch(name):
        raise EdgeplantError(f"{export} names the file {name!r}, which the app does not write. {_AGAIN}")
    if size_bytes > MOST_FILE_MB * 10**6:
        raise EdgeplantError(f"In {export}, {name} is over {MOST_FILE_MB} MB, which is the limit. {_AGAIN}")
