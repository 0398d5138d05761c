"""The files that a host has pushed, kept by their hash in a private folder under a size cap."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from edgeplant.runtime.agent.releases import RUNTIME_DIGEST_LENGTH
from edgeplant.runtime.errors import DeviceError
from edgeplant.runtime.files import cache_folder, evict_least_recent, sha256_of

Source = str | dict[str, str]  # a bundle's folder on this machine, or its files' names with their digests
_STALE_S = 7 * 86400  # after which the leftovers of another connection, and other releases' runtimes, are removed
_FILE_PATTERN = "[0-9a-f]" * 64  # a SHA-256
_RUNTIME_PATTERN = "[0-9a-f]" * RUNTIME_DIGEST_LENGTH


class Cache:
    """One connection's view of the cache, which it may share with others. It makes no folder before it needs one."""

    @cached_property
    def _files(self) -> Path:
        return cache_folder("files")

    @cached_property
    def _work(self) -> Path:
        """This connection's own folder, whose suffix is our process id. Making it clears out stale ones."""
        for stale in (*cache_folder("work").glob("tmp*"), *cache_folder("runtimes").glob(_RUNTIME_PATTERN)):
            if time.time() - stale.stat().st_mtime > _STALE_S or _is_abandoned(stale):
                shutil.rmtree(stale, ignore_errors=True)
        return Path(tempfile.mkdtemp(suffix=f".{os.getpid()}", dir=cache_folder("work")))

    def make_room(self, sizes: dict[str, int], cap_bytes: int) -> list[str]:
        """Return the digests that are not here yet. The files and plans used longest ago make room for them."""
        total = sum(sizes.values())
        if total > cap_bytes:
            raise DeviceError(f"{total / 1e6:.3g} MB do not fit in its cache. Raise cache_mb in the device file.")
        for held in self._work.glob(_FILE_PATTERN):
            held.unlink()
        missing = [digest for digest in sizes if not self._hold(digest)]
        kept = {self._files / digest for digest in sizes}
        evict_least_recent({*self._files.iterdir(), *cache_folder("plans").iterdir()} - kept, cap_bytes - total)
        needed = sum(sizes[digest] for digest in missing)
        free = shutil.disk_usage(self._files).free
        if needed > free:
            problem = f"{needed / 1e6:.3g} MB are needed in {self._files}, and {free / 1e6:.3g} MB are free"
            raise DeviceError(
                f"Its disk is full: {problem}. Free some space, or set another folder in the device file."
            )
        return missing

    def put(self, digest: str, data: bytes, last: bool) -> None:
        """Add a file's next part. With the `last`, check the file against its digest and keep it."""
        partial = self._work / f"{digest}.partial"
        try:
            with partial.open("ab") as file:
                file.write(data)
            if last and sha256_of(partial) != digest:
                raise DeviceError("A file arrived damaged, or changed as it was sent. Try again.")
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
        if last:
            partial.replace(self._files / digest)
            self._hold(digest)

    @contextlib.contextmanager
    def bundle(self, source: Source) -> Iterator[Path]:
        """Yield a bundle's folder, put together from the cached files unless it lies on this machine."""
        if isinstance(source, str):
            yield Path(source)
            return
        with tempfile.TemporaryDirectory(dir=self._work) as folder:
            for name, digest in source.items():
                path = Path(folder, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                _link(self._work / digest, path)
            yield Path(folder)

    def close(self) -> None:
        if "_work" in vars(self):  # or else it was never made
            shutil.rmtree(self._work, ignore_errors=True)

    def _hold(self, digest: str) -> bool:
        """Keep a sound file until our next `make_room`, out of reach of another connection's.

        Returns whether there is one.
        """
        with contextlib.suppress(FileNotFoundError):
            if sha256_of(self._files / digest) == digest:
                os.utime(self._files / digest)
                _link(self._files / digest, self._work / digest)
                return True
        return False


def _link(source: Path, target: Path) -> None:
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except (OSError, AttributeError):  # Android and FAT have no hard links
        shutil.copyfile(source, target)


def _is_abandoned(work: Path) -> bool:
    """Say whether the process that made a work folder has ended."""
    try:
        os.kill(int(work.suffix[1:]), 0)
    except ProcessLookupError:
        return True
    except (ValueError, PermissionError):
        pass
    return False
