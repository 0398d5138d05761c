"""What workflows take for a folder or a file: a path, or what another workflow returned, which stands for its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from edgeplant.runtime.errors import EdgeplantError

Location = str | PathLike[str]


def paths_of(given: Location | Iterable[Location]) -> list[Path]:
    """One location, or several, as a list."""
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    paths = []
    for item in items:
        if not isinstance(item, str | PathLike):
            raise EdgeplantError(
                f"Expected a path or several, got {type(item).__name__}. "
                "For photos in memory, use edgeplant.load(bundle).predict_each."
            )
        paths.append(Path(item).expanduser())
    return paths


def run_folder(given: Location) -> Path:
    """The folder of a run. A study stands here for its winner's run, and elsewhere for its winner's bundle."""
    return Path(getattr(given, "winner_run", given)).expanduser()


def with_run_folders(overrides: Mapping[str, Any] | None) -> dict[str, Any]:
    """The settings, with a study as `train.init` or `train.teacher` standing for the run that each would want."""
    settings = dict(overrides or {})
    if isinstance(settings.get("train.init"), PathLike):
        settings["train.init"] = run_folder(settings["train.init"])
    if isinstance(teacher := settings.get("train.teacher"), PathLike):
        settings["train.teacher"] = getattr(teacher, "folder", teacher)  # a study teaches by its most accurate run
    return settings
