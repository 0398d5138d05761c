"""Every setting of the loop. docs/field.md explains each."""

from __future__ import annotations

import math
from dataclasses import dataclass

from edgeplant.runtime.errors import EdgeplantError

MOST_SECONDS = 1e9
_RANGES = {
    "duration": (1e-3, MOST_SECONDS),
    "max_fps": (1e-5, math.inf),
    "fps": (1e-3, 1000),
    "stall": (0.1, 3600),
    "time_shift": (-MOST_SECONDS, MOST_SECONDS),
    "max_fix_age": (0.01, 3600),
    "min_confidence": (0, 1),
    "max_disk_mb": (0, math.inf),
}


@dataclass(frozen=True, repr=False)  # it holds passwords
class Settings:
    """The keyword arguments of `run`, most of which are flags of `field run`. Times are in seconds."""

    duration: float | None = None
    max_fps: float | None = None
    watch: bool = False
    live: bool = False  # of an iterator: skip the frames that came while the model was busy
    size_wh: tuple[int, int] | None = None
    stall: float | None = None
    start: float | None = None
    time_shift: float | None = None
    gps: str | None = None
    max_fix_age: float = 2.0
    min_confidence: float | None = None
    healthy: tuple[str, ...] = ()
    check_quality: bool = True
    max_disk_mb: float = 1000.0
    mqtt: str | None = None
    serve: str | None = None
    token: str | None = None
    threads: int | None = None
    provider: str | None = None
    fps: float | None = None
    topic: str | None = None
    ros: bool = False

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not least <= value <= most:
                raise EdgeplantError(f"{flag(name)} must be from {least:g} to {most:g}, got {value}.")

    def refuse(self, names: tuple[str, ...], subject: str) -> None:
        """Raise an error if any of these settings is given, since it does not apply to `subject`."""
        for name in names:
            value = getattr(self, name)
            if value is not None and value is not False:
                raise EdgeplantError(f"{flag(name)} does not apply to {subject}. Leave it out.")


def flag(name: str) -> str:
    """Return the command-line flag of a setting."""
    return "--" + name.removesuffix("_wh").replace("_", "-")
