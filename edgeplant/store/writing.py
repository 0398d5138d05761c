"""Output folders that appear whole, and that take the place of earlier ones."""

from __future__ import annotations

import logging
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document, write_document
from edgeplant.runtime.outputs import check_out, unused_path

log = logging.getLogger("edgeplant")
_STAMP = ".edgeplant-output.json"  # marks a folder of pictures or a dataset, which nothing else tells from a user's
_STAMP_VERSION = 1


@contextmanager
def staged_folder(out: Path, inputs: Iterable[Path]) -> Iterator[Path]:
    """Yield an empty folder that becomes `out` when the block ends well, and vanishes when it does not."""
    out = check_out(out, inputs)
    staging = out.with_name(f".{out.name}.{os.getpid()}.partial")
    staging.mkdir(parents=True)
    try:
        yield staging
        if out.exists():  # an empty folder, which may be a mount point or a shell's working directory
            _move_contents(staging, out)
        else:
            staging.rename(out)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def overwriting(out: str | Path | None, overwrite: bool, *records: str) -> Iterator[None]:
    """With `overwrite`, empty `out` for the block, and delete what it held only once the block has ended well.

    It must hold one of the files `records`, which show that it is the caller's own output. A caller that writes no
    such file names none, and may then replace only a folder that was itself written with `overwrite`.
    """
    if out is None or not overwrite:
        yield
        return
    folder = Path(out).expanduser().resolve()
    earlier = _set_aside(folder, records) if _has_contents(folder) else None
    try:
        yield
    except BaseException:
        if earlier is not None and _has_contents(folder):  # which may be hours of a run that can resume
            log.warning("%s is unfinished. What it held before is in %s.", folder, earlier)
        elif earlier is not None:
            folder.mkdir(exist_ok=True)
            _move_contents(earlier, folder)
            earlier.rmdir()
        raise
    if earlier is not None:
        shutil.rmtree(earlier)
    if not records and folder.is_dir():
        write_document(folder / _STAMP, _STAMP_VERSION, {})


def _set_aside(folder: Path, records: Sequence[str]) -> Path:
    """Move an earlier output's contents into a new folder beside it, and return that."""
    if not any(_is_our_record(folder / name) for name in records or [_STAMP]):
        lack = f"it has no {records[0]} of edgeplant's" if records else "it was not written with `overwrite`"
        raise EdgeplantError(f"{folder} is not overwritten, since {lack}. Choose another folder, or remove it.")
    earlier = unused_path(folder.with_name(f"{folder.name}-before"))
    earlier.mkdir()
    _move_contents(folder, earlier)
    return earlier


def _is_our_record(path: Path) -> bool:
    with suppress(OSError, EdgeplantError):
        read_document(path, version=sys.maxsize)
        return True
    return False


def _has_contents(folder: Path) -> bool:
    return folder.is_dir() and any(folder.iterdir())


def _move_contents(source: Path, target: Path) -> None:
    for child in list(source.iterdir()):
        shutil.move(child, target)
