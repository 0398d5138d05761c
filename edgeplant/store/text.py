"""Reading the YAML and JSON that people type."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from edgeplant.runtime.errors import EdgeplantError


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise EdgeplantError(f"{path} is not valid YAML: {error}") from error


def parse_yaml(text: str, source: str) -> Any:
    """Parse YAML that did not come from a file, such as the value of `--set`. `source` names it in errors."""
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError as error:
        raise EdgeplantError(f"{source} is not valid YAML: {error}") from error
