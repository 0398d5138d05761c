"""What the page is given to show. web/device/screen.js draws it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from edgeplant.devices.search_status import SearchStatus
from edgeplant.runtime.profile import Profile


class Screen:
    """The link's thread sets it, and the server's threads read it."""

    def __init__(self, paused_s: Callable[[], float]) -> None:
        self.scored = 0  # photos, with the present bundle
        self._paused_s = paused_s
        self._search: tuple[SearchStatus, float] | None = None  # with the time at which it held
        self._timings: list[dict[str, Any]] = []

    def show_search(self, status: SearchStatus) -> None:
        self._search = (status, self._unpaused_s())
        self.scored = 0

    def show_profiles(self, profiles: Sequence[Profile]) -> None:
        self._timings = [
            {"name": Path(each.bundle).absolute().name, "size_mb": each.size_bytes / 1e6, **each.latency_ms}
            for each in profiles
        ]

    def view(self) -> dict[str, Any]:
        search = None
        if self._search:
            status, since = self._search
            if not status.finished:
                status = replace(status, elapsed_s=status.elapsed_s + self._unpaused_s() - since)
            search = asdict(status)
        return {"search": search, "timings": self._timings, "scored": self.scored}

    def _unpaused_s(self) -> float:
        return time.monotonic() - self._paused_s()
