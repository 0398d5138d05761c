"""What workflows take for a folder or a file: a path, or what another workflow returned, which stands for its own."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from edgeplant.runtime.errors import EdgeplantError

Location = str | PathLike[str]


def paths_of(given: Location | Iterable[Location]) -> list[Path]:
    """One location, or several, as a list."""
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    paths = []
    for item in items:
        if not isinstance(item, str | PathLike):
            raise EdgeplantError(
                f"Expected a path or several, got {type(given).__name__}. "
                "For photos in memory, use edgeplant.load(bundle).predict_each."
            )
        paths.append(Path(item).expanduser())
    return paths


def run_folder(given: Location) -> Path:
    """The folder of a run. A study stands here for its winner's run, and elsewhere for its winner's bundle."""
    return Path(getattr(given, "winner_run", given)).expanduser()
