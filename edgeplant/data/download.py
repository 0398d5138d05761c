"""Download a zip archive and read it, within limits. Nothing is ever written under an archive's own paths."""

from __future__ import annotations

import http.client
import stat
import time
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.progress import progress

_REMEDY = "Try again, or give --url with a mirror of the archive."
_BLOCK_BYTES = 1 << 18


@dataclass(frozen=True)
class Limits:
    """The most that a download may take in bytes, files and time."""

    total_bytes: int = 4 * 10**9  # of the download, and again of its contents
    file_bytes: int = 200 * 10**6
    files: int = 100_000
    silence_s: float = 60
    download_s: float = 12 * 3600


def download(url: str, path: Path, limits: Limits) -> None:
    """Download `url` to `path`. Raises EdgeplantError if it fails, is cut short or passes a limit."""
    if not url.lower().startswith(("https://", "http://", "file://")):
        raise EdgeplantError(f"--url must start with https://, http:// or file://; got {url!r}.")
    too_large = EdgeplantError(f"{url} is over {limits.total_bytes:,} bytes, too large for this dataset. Check --url.")
    deadline = time.monotonic() + limits.download_s
    with _network_errors(url):
        response = urllib.request.urlopen(url, timeout=limits.silence_s)
    length = response.headers.get("Content-Length", "")
    expected = int(length) if length.isdecimal() else None  # GitHub often streams an archive as it makes it
    expected_mb = None if expected is None else expected / 1e6
    with response, path.open("wb") as file, progress("Downloading (MB)", expected_mb) as advance:
        if expected and expected > limits.total_bytes:
            raise too_large
        while True:
            with _network_errors(url):
                block = response.read1(_BLOCK_BYTES)
            if not block:
                break
            file.write(block)
            advance(len(block) / 1e6)
            if file.tell() > limits.total_bytes:
                raise too_large
            if time.monotonic() > deadline:
                raise EdgeplantError(f"The download of {url} is too slow to finish. {_REMEDY}")
        if expected is not None and file.tell() < expected:
            raise EdgeplantError(f"The download of {url} was cut at {file.tell():,} of {expected:,} bytes. {_REMEDY}")


@contextmanager
def _network_errors(url: str) -> Iterator[None]:
    try:
        yield
    except http.client.IncompleteRead as error:
        raise EdgeplantError(f"The download of {url} was cut. {_REMEDY}") from error
    except urllib.error.HTTPError as error:
        error.close()
        raise EdgeplantError(f"{url} answered {error.code} {error.reason}. {_REMEDY}") from error
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise EdgeplantError(f"Could not download {url}: {getattr(error, 'reason', error)}. {_REMEDY}") from error


@dataclass(frozen=True)
class Archive:
    """An open zip archive whose entries have been checked against the limits."""

    url: str
    files: dict[PurePosixPath, zipfile.ZipInfo]  # by path below the archive's one top folder, sorted
    links: tuple[PurePosixPath, ...]  # never read or followed
    opened: zipfile.ZipFile

    def below(self, folder: str) -> list[PurePosixPath]:
        return [path for path in self.files if path.is_relative_to(folder)]

    def read(self, path: str | PurePosixPath) -> bytes:
        entry = self.files.get(PurePosixPath(path))
        if entry is None:
            raise EdgeplantError(f"{self.url} has no {path}, so it is not the archive expected. Check --url.")
        try:
            with self.opened.open(entry) as file:
                return file.read(entry.file_size + 1)  # with no size, zipfile inflates all before it checks
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise EdgeplantError(f"{path} in {self.url} is damaged ({error}). {_REMEDY}") from error


@contextmanager
def open_archive(path: Path, url: str, limits: Limits) -> Iterator[Archive]:
    """Open a repository's zip, which `url` names in errors."""
    try:
        opened = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise EdgeplantError(f"{url} did not give a whole zip archive. {_REMEDY}") from error
    with opened:
        entries = sorted((entry for entry in opened.infolist() if not entry.is_dir()), key=lambda e: e.filename)
        if len(entries) > limits.files or sum(entry.file_size for entry in entries) > limits.total_bytes:
            raise EdgeplantError(f"{url} unpacks to far more than this dataset holds. Check --url.")
        files = {}
        links = []
        for entry in entries:
            strict = PureWindowsPath(entry.filename)  # splits at both kinds of slash
            if strict.anchor or ".." in strict.parts:
                raise EdgeplantError(f"{url} holds the path {entry.filename!r}, which leaves its folder. Check --url.")
            if entry.file_size > limits.file_bytes:
                raise EdgeplantError(f"{entry.filename} in {url} is over {limits.file_bytes:,} bytes. Check --url.")
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others inflate without bound
                raise EdgeplantError(f"{url} is not compressed as GitHub's archives are (deflate). Check --url.")
            name = PurePosixPath(entry.filename.partition("/")[2])
            if stat.S_ISLNK(entry.external_attr >> 16):  # the upper half holds the Unix file mode
                links.append(name)
            else:
                files[name] = entry
        yield Archive(url, files, tuple(links), opened)
