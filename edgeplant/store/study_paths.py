"""The paths by which a study's recipes name its other runs, stored so that the study can be moved or copied."""

from __future__ import annotations

import os
from pathlib import Path

from edgeplant.runtime.migrations import path_in_moved_study
from edgeplant.store.text import read_yaml

RUN_SETTINGS = ("init", "teacher")  # the keys under `train` that name a run
SEARCH_RECIPE = "search.yaml"
_WORK = "work"
_MARKER = "work/progress.json"  # which a study has from its first trial on


def stored_path(run: Path, recipe_file: Path) -> str:
    """Spell a run's path for a recipe file: from the file's folder, if the run is in the work/ of the same study."""
    study = _study_of(recipe_file)
    if study is None or not run.resolve().is_relative_to(study / _WORK):
        return str(run)
    return Path(os.path.relpath(run.resolve(), recipe_file.parent.resolve())).as_posix()


def located_path(stored: str, recipe_file: Path) -> str:
    """Return the run that a recipe file means by a stored path."""
    path = Path(stored)
    if not path.is_absolute():
        if ".." in path.parts:
            return str((recipe_file.parent / path.expanduser()).resolve())
        return stored
    inside = path_in_moved_study(stored)
    if inside is None or _exists(path):
        return stored
    study = _study_of(recipe_file)
    if study is None or not (study / inside).exists() or _was_given(stored, study):
        return stored
    return str(study / inside)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except PermissionError:  # it lies in another user's folder
        return False


def _study_of(file: Path) -> Path | None:
    return next((folder for folder in file.resolve().parents if _exists(folder / _MARKER)), None)


def _was_given(stored: str, study: Path) -> bool:
    """Whether the search itself was given this run. It is then another study's, even if this one has its number."""
    if not (study / SEARCH_RECIPE).is_file():
        return False
    train = read_yaml(study / SEARCH_RECIPE).get("train", {})
    return any(train.get(key) == stored for key in RUN_SETTINGS)
