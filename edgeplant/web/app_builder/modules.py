"""Puts ES modules into a page, since a browser loads none from beside a file on disk. Each stays a module."""

from __future__ import annotations

import base64
import re
from pathlib import Path

_RELATIVE_IMPORT = re.compile(r'^((?:import|export)\b[^;"]*?")(\.\.?/[^"]+)(?=";)', re.MULTILINE)


def inlined_modules(root: Path, entry: str) -> dict[str, str]:
    """Return the `imports` of an import map with a module and all that it imports, by their paths under `root`."""
    imports: dict[str, str] = {}
    waiting = [entry]
    while waiting:
        name = waiting.pop()
        if name not in imports:
            source, imported = _with_mapped_imports(root.resolve(), name)
            imports[name] = data_address(source.encode(), "text/javascript")
            waiting += imported
    return imports


def data_address(contents: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(contents).decode()}"


def _with_mapped_imports(root: Path, name: str) -> tuple[str, list[str]]:
    """Return a module's text with each relative import as a name of the map, and those names."""
    path = root / name
    imported = []

    def mapped(match: re.Match[str]) -> str:
        imported.append((path.parent / match[2]).resolve().relative_to(root).as_posix())
        return match[1] + imported[-1]

    source = _RELATIVE_IMPORT.sub(mapped, path.read_text(encoding="utf-8"))
    return f"{source}\n//# sourceURL={name}\n", imported
