"""`profile`: how fast and how large bundles are on this machine."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path

from edgeplant.devices.local import time_bundles
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.profile import Profile

log = logging.getLogger("edgeplant")


def profile(
    bundles: Sequence[str | Path] | str | Path,
    seconds: float = 10.0,
    threads: int | None = None,
    frame_wh: tuple[int, int] | None = None,
) -> list[Profile]:
    """Time each bundle for `seconds`, interleaved, on frames of `frame_wh` (default: the first one's typical photo)."""
    folders = [Path(bundle).expanduser() for bundle in ([bundles] if isinstance(bundles, str | Path) else bundles)]
    for folder in folders:
        read_manifest(folder)
    profiles = time_bundles(folders, seconds, threads, frame_wh)
    for measured in profiles:
        for warning in measured.warnings:
            log.warning("%s: %s.", measured.bundle, warning)
    return profiles
