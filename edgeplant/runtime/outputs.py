"""The rules for an output folder."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from pathlib import Path

from edgeplant.runtime.errors import EdgeplantError


def unused_path(wanted: Path, suffix: str = "") -> Path:
    """`wanted` with the suffix, or if that exists, `wanted-2` with it, and so on."""
    endings = (suffix if number == 1 else f"-{number}{suffix}" for number in itertools.count(1))
    return next(path for ending in endings if not (path := wanted.with_name(wanted.name + ending)).exists())


def check_out(out: Path, inputs: Iterable[Path], resumable_by: str | None = None) -> Path:
    """Return `out` resolved, or refuse it.

    It may not equal, hold or lie inside an input. It must be absent or empty, unless it holds the file
    `resumable_by`, which marks it as the calling command's own output.
    """
    target = out.expanduser().resolve()
    for source in inputs:
        resolved = source.resolve()
        if target.is_relative_to(resolved) or resolved.is_relative_to(target):
            raise EdgeplantError(f"The output folder {out} overlaps the input {source}. Choose one outside it.")
    if target.exists() and not target.is_dir():
        raise EdgeplantError(f"{out} is a file. Choose a new or empty folder for the output.")
    if target.exists() and any(target.iterdir()) and not (resumable_by and (target / resumable_by).is_file()):
        raise EdgeplantError(f"The output folder {out} is not empty. Choose another, or remove it.")
    return target
