"""The ready files in recipes/, devices/ and calibration/, found by name."""

from __future__ import annotations

from pathlib import Path

from edgeplant.runtime.errors import EdgeplantError, suggest

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds them inside the package, a checkout beside it.
_ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


def shipped(folder: str) -> dict[str, Path]:
    """Return the files of one shipped folder, such as `recipes` or `recipes/label-maps`, by name."""
    return {path.stem: path for path in sorted((_ROOT / folder).glob("*.yaml"))}


def find_file(name_or_path: str | Path, folder: str, noun: str) -> Path:
    """Return the user's file if there is one, or else the shipped file of that name. `noun` names its kind."""
    path = Path(name_or_path).expanduser()
    if path.is_file():
        return path
    files = shipped(folder)
    name = str(name_or_path).lower()
    if name not in files:
        raise EdgeplantError(f"{name_or_path} is neither a file nor a shipped {noun}. {suggest(path.name, files)}")
    return files[name]
