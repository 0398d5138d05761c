"""A note of what a full disk kept out of the log.

The file is made at its full size while there is room, and from then on is overwritten in place, which needs none.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

NOTE = "unlogged.json"
_FORMAT_VERSION = 1
_BYTES = 4096  # one block, so that a power cut leaves the old text or the new


class Unlogged(NamedTuple):
    """A stretch of frames that the log lacks. It is also a row of the table `unlogged`."""

    session: int
    frame: int  # the number of the first
    time: float
    ended: float
    lost: str | None  # JSON: the counts that its session's own row lacks


def read_note(folder: Path) -> list[Unlogged]:
    try:
        return [Unlogged(**stretch) for stretch in json.loads((folder / NOTE).read_bytes())["stretches"]]
    except (OSError, ValueError, LookupError, TypeError):  # there was never room to write it
        return []


def write_note(folder: Path, stretches: Sequence[Unlogged]) -> None:
    """Write the note, if that can be done at all. Where it would not fit, the oldest stretches are joined."""
    document = {"format_version": _FORMAT_VERSION, "stretches": [stretch._asdict() for stretch in stretches]}
    text = json.dumps(document).encode()
    if len(text) > _BYTES:
        return write_note(folder, [_joined(*stretches[:2]), *stretches[2:]])
    with contextlib.suppress(OSError):
        descriptor = os.open(folder / NOTE, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            os.write(descriptor, text.ljust(_BYTES))
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _joined(first: Unlogged, second: Unlogged) -> Unlogged:
    lost = Counter(json.loads(first.lost or "{}")) + Counter(json.loads(second.lost or "{}"))
    return first._replace(ended=max(first.ended, second.ended), lost=json.dumps(lost))
