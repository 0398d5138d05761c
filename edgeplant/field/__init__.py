"""The camera loop, its log and its pages. Like the runtime, it loads with numpy and OpenCV alone."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgeplant.field.frames import Frame as Frame
    from edgeplant.field.frames import Position as Position
    from edgeplant.field.records import Observation as Observation
    from edgeplant.field.records import Outage as Outage
    from edgeplant.field.report import write_report as write_report
    from edgeplant.field.running import run as run

_MODULE_OF = {
    "Frame": "frames",
    "Observation": "records",
    "Outage": "records",
    "Position": "frames",
    "run": "running",
    "write_report": "report",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    """Import a name on first use, since a camera's process starts in this package, and must start quickly."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
