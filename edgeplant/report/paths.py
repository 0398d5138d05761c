"""Text for a page that is passed around, without the paths of the machine that wrote it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from edgeplant.store.recipe import Recipe

# The folders of an absolute path, up to its last name. A slash in a word, a URL or a relative path starts none.
_FOLDERS = re.compile(r"""(?<![^\s'"(\[=,`])(?:/|[A-Za-z]:\\)(?:[^\s/\\'"]+[/\\])*(?=[^\s/\\])""")


def paths_in(recipe: Recipe) -> list[Path]:
    """The absolute paths among a recipe's settings."""
    return [Path(text) for text in _texts(recipe.model_dump(mode="json")) if Path(text).is_absolute()]


def without_paths(text: str, known: Iterable[Path]) -> str:
    """Cut each absolute path in a text down to its end.

    A `known` path keeps its last name and what follows, and is found even if it has spaces. Any other keeps its last.
    """
    for path in sorted(known, key=lambda each: len(str(each)), reverse=True):
        if path.name:
            text = re.sub(rf"(?<![\w./-]){re.escape(str(path))}", path.name.replace("\\", r"\\"), text)
    return _FOLDERS.sub("", text)


def recipe_without_paths(recipe: Recipe) -> str:
    """A recipe as YAML, with each absolute path cut down to its last name."""
    known = paths_in(recipe)

    def cut(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: cut(each) for key, each in value.items()}
        if isinstance(value, list):
            return [cut(each) for each in value]
        return without_paths(value, known) if isinstance(value, str) else value

    return yaml.safe_dump(cut(recipe.model_dump(mode="json")), sort_keys=False, allow_unicode=True)


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for each in value for text in _texts(each)]
    return [value] if isinstance(value, str) else []
