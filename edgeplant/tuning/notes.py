"""What a search left out or cut short."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field

log = logging.getLogger("edgeplant")


@dataclass
class Notes:
    """Sentences that are logged at once, and kept for the report."""

    lines: list[str] = field(default_factory=list)
    interrupted: bool = False  # Ctrl-C cut something short, so the same command has work left to do

    def add(self, *notes: str, interrupted: bool = False) -> None:
        if interrupted:
            self.interrupted = True
        for note in notes:
            log.warning("%s", note.strip())
            self.lines.append(note.strip())
