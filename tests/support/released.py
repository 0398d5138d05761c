"""The files that released commits wrote, which every later commit must open.

EDGEPLANT_RELEASED names a folder with `interface.py`, and a folder for each released commit. The paths stored in them
point at another machine. Tests copy whatever they write to.
"""

import json
import os
from pathlib import Path

import pytest
import yaml

VARIABLE = "EDGEPLANT_RELEASED"


def releases():
    """Return the folder of each released commit."""
    if not os.environ.get(VARIABLE):
        return []
    return sorted(path.parent for path in Path(os.environ[VARIABLE]).resolve().glob("*/interface.txt"))


def for_each(argument, *patterns):
    """Parametrize a test over the paths that match in every release's folder, or with no pattern, over the folders."""
    cases = []
    for release in releases():
        paths = [release]
        if patterns:
            paths = [path for pattern in patterns for path in sorted(release.glob(pattern))]
        cases += [pytest.param(path, id=path.relative_to(release.parent).as_posix()) for path in paths]
    if not cases:
        skip = pytest.mark.skip(reason=f"set {VARIABLE} to the folder of what released commits wrote")
        cases = [pytest.param(None, marks=skip, id="none")]
    return pytest.mark.parametrize(argument, cases)


def release_of(path):
    """Return the folder of the release that a path lies in."""
    return next(folder for folder in path.parents if (folder / "interface.txt").is_file())


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def read_yaml(path):
    return yaml.safe_load(path.read_text(encoding="utf-8"))


def as_json(value):
    """Return a value as it would be stored, which fails unless it is made of plain dicts and lists."""
    return json.loads(json.dumps(value))


def missing_keys(stored, present, prefix=""):
    """Return the dotted keys of a stored object that a present one lacks. New keys are allowed."""
    missing = []
    for key, value in stored.items():
        if key not in present:
            missing.append(prefix + key)
        elif isinstance(value, dict) and isinstance(present[key], dict):
            missing += missing_keys(value, present[key], f"{prefix}{key}.")
    return missing


def changed_values(stored, present, prefix=""):
    """Return the dotted keys whose stored value a present object lacks or has changed. New keys are allowed."""
    changed = []
    for key, value in stored.items():
        if isinstance(value, dict) and isinstance(present.get(key), dict):
            changed += changed_values(value, present[key], f"{prefix}{key}.")
        elif key not in present or present[key] != value:
            changed.append(prefix + key)
    return changed
