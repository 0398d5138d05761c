"""`profile`: how fast and how large bundles are on a device."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from edgeplant.devices.device import Device, resolve_device
from edgeplant.devices.link import link_to
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.profile import Profile

log = logging.getLogger("edgeplant")


def profile(
    bundles: Sequence[str | Path] | str | Path,
    seconds: float = 10.0,
    threads: int | None = None,
    frame_wh: tuple[int, int] | None = None,
    device: str | Path | Device | None = None,
    fps: float | None = None,
    plot: str | Path | None = None,
) -> list[Profile]:
    """Time each bundle for `seconds`, interleaved, on frames of `frame_wh`.

    The frame defaults to the device's camera, or the first bundle's typical photo. `fps` paces one bundle, whose
    latency against heat is then drawn to the new file `plot`.
    """
    folders = [Path(bundle).expanduser() for bundle in ([bundles] if isinstance(bundles, str | Path) else bundles)]
    if plot is not None:
        draw, plot = require("edgeplant.report.sustained").sustained_plot, Path(plot).expanduser()
        if fps is None or plot.exists() or not plot.parent.is_dir():
            raise EdgeplantError(f"--plot takes --fps, and a new file in a folder that exists; got {plot}.")
    with closing(link_to(resolved := resolve_device(device))) as link:
        profiles = link.measure(folders, resolved.plan(seconds=seconds, threads=threads, frame_wh=frame_wh, fps=fps))
    for measured in profiles:
        for warning in measured.warnings:
            log.warning("%s: %s.", measured.bundle, warning)
    if plot is not None:
        write_atomic(Path(plot), draw(profiles[0]))
    return profiles
