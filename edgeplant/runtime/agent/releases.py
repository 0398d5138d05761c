"""Deployments. Each release is a folder with a bundle and the runtime, and the link `current` names one of them.

A release's own link `previous` names the one that it replaced, so that one rename makes the whole switch.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from edgeplant.runtime.agent.timing import (
    MANIFEST,
    TimingPlan,
    best_threads,
    read_raw_manifest,
    start_runner,
    time_threads,
)
from edgeplant.runtime.child import Message, OnNews
from edgeplant.runtime.deployed import BUNDLE, FORMAT_VERSION, RECORD, THREAD_TIMINGS
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document, sha256_of, write_document

RUNTIME_DIGEST_LENGTH = 16
_PACKAGE = Path(__file__).resolve().parents[2]
_RUNTIME_PATTERNS = ("__init__.py", "runtime/**/*.py", "field/**/*.py", "field/**/*.html", "field/**/*.js")


def runtime_files() -> Iterator[tuple[str, Path]]:
    """Yield all the files that a device needs of edgeplant, each with its name in a copy."""
    for pattern in _RUNTIME_PATTERNS:
        for path in sorted(_PACKAGE.glob(pattern)):
            yield path.relative_to(_PACKAGE.parent).as_posix(), path


def runtime_digest() -> str:
    """Return a hash of those files, which tells one version of the runtime from another."""
    contents = [(name, path.read_bytes()) for name, path in runtime_files()]
    return hashlib.sha256(repr(contents).encode()).hexdigest()[:RUNTIME_DIGEST_LENGTH]


def install(bundle: Path, home: Path, plan: TimingPlan, on_news: OnNews) -> Message:
    """Copy a bundle and the runtime into a new release, check its answers with that copy, and switch to it."""
    previous = _current(home)
    record: Message = {
        "manifest_sha256": sha256_of(bundle / MANIFEST),
        "runtime": runtime_digest(),
        "provider": plan.provider,
        "threads": plan.threads,
    }
    if previous and _as_asked_for(read_document(previous / RECORD, FORMAT_VERSION)) == record:
        previous = _previous(previous)  # the same again mends the files, and must not cost the way back
    if timings := time_threads(bundle, plan, on_news):
        record |= {"threads": best_threads(timings), THREAD_TIMINGS: timings}

    (home / "releases").mkdir(parents=True, exist_ok=True)
    release = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-", time.gmtime()), dir=home / "releases"))
    try:
        release.chmod(0o755)
        write_document(release / RECORD, FORMAT_VERSION, record)
        _copy_files(bundle, release)
        start_runner(release / BUNDLE, replace(plan, frame_wh=None), on_news, root=release).close()
    except BaseException:
        shutil.rmtree(release, ignore_errors=True)
        raise
    return _switch(home, release, previous)


def roll_back(home: Path, plan: TimingPlan, on_news: OnNews, check: Callable[[Path], None]) -> Message:
    """Switch to the previous release, once its bundle has passed `check` and given the right answers.

    A second roll-back undoes the first.
    """
    current = _current(home)
    release = _previous(current) if current else None
    if release is None:
        raise EdgeplantError(f"{home} holds no earlier deployment to go back to.")
    check(release / BUNDLE)
    start_runner(release / BUNDLE, plan, on_news, root=release).close()
    return _switch(home, release, previous=current)


def _as_asked_for(record: Message) -> Message:
    """Return a record without what timing chose, which may come out differently each time."""
    if THREAD_TIMINGS not in record:
        return record
    return {key: value for key, value in record.items() if key != THREAD_TIMINGS} | {"threads": None}


def _copy_files(bundle: Path, release: Path) -> None:
    names = (MANIFEST, *read_raw_manifest(bundle)["hashes"])
    files = {f"{BUNDLE}/{name}": bundle / name for name in names}
    files.update(runtime_files())
    for name, path in files.items():
        (release / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, release / name)


def _switch(home: Path, release: Path, previous: Path | None) -> Message:
    """Make `release` the current one, and remove all others but `previous`."""
    (release / "previous").unlink(missing_ok=True)
    if previous:
        (release / "previous").symlink_to(Path("..", previous.name))
    for path in (*release.rglob("*"), release, release.parent):
        _flush(path)  # or a power cut could leave the link naming files that were never written

    link = home / ".next"
    link.unlink(missing_ok=True)
    link.symlink_to(release.relative_to(home))
    link.replace(home / "current")
    _flush(home)

    for other in release.parent.iterdir():
        if other not in (release, previous) and (other / RECORD).is_file():
            shutil.rmtree(other, ignore_errors=True)
    return describe(home)


def describe(home: Path) -> Message:
    """Return the current `release`, which is None before the first deployment, and what else is known of it."""
    release = _current(home)
    if release is None:
        return {"release": None}
    previous = _previous(release)
    return {
        "folder": str(home / "current"),
        "release": release.name,
        "previous": previous.name if previous else None,
        "threads": read_document(release / RECORD, FORMAT_VERSION)["threads"],
    }


def _current(home: Path) -> Path | None:
    link = home / "current"
    if not link.exists():
        return None
    if not link.is_symlink() or not (link / RECORD).is_file():
        raise EdgeplantError(f"{link} is no deployment of edgeplant's. Move it, or set deploy_to in the device file.")
    return home / "releases" / link.readlink().name


def _previous(release: Path) -> Path | None:
    link = release / "previous"
    if not (link / RECORD).is_file():
        return None
    return release.with_name(link.readlink().name)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
