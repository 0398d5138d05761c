"""The rules for an output folder or file."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from edgeplant.runtime.errors import EdgeplantError


def unused_path(wanted: Path, suffix: str = "") -> Path:
    """Return `wanted` with the suffix, or if that exists, `wanted-2` with it, and so on."""
    path = wanted.with_name(wanted.name + suffix)
    number = 1
    while path.exists():
        number += 1
        path = wanted.with_name(f"{wanted.name}-{number}{suffix}")
    return path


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
    if not target.exists():
        return target
    if not target.is_dir():
        raise EdgeplantError(f"{out} is a file. Choose a new or empty folder for the output.")
    is_resumable = resumable_by is not None and (target / resumable_by).is_file()
    if any(target.iterdir()) and not is_resumable:
        raise EdgeplantError(f"The output folder {out} is not empty. Choose another, or remove it.")
    return target


def check_out_file(out: Path, inputs: Iterable[Path], overwrite: bool = False) -> Path:
    """Return `out` resolved, or refuse it. It may not be an input or lie inside one, nor exist without `overwrite`."""
    target = out.expanduser().resolve()
    for source in inputs:
        if target.is_relative_to(source.resolve()):
            raise EdgeplantError(f"The output {out} overlaps the input {source}. Choose a file outside it.")
    if target.is_dir() or (target.exists() and not overwrite):
        raise EdgeplantError(f"{out} exists. Choose another name, or remove it.")
    return target
