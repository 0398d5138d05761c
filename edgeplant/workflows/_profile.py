"""`profile`: how fast and how large bundles are on a device."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from edgeplant.devices.device import Device, resolve_device
from edgeplant.devices.link import link_to
from edgeplant.runtime.errors import EdgeplantError, missing_package
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.profile import Profile
from edgeplant.workflows._arguments import Location, paths_of

log = logging.getLogger("edgeplant")


def profile(
    bundles: Location | Iterable[Location],
    seconds: float = 10.0,
    threads: int | None = None,
    frame_wh: tuple[int, int] | None = None,
    device: str | Path | Device | None = None,
    fps: float | None = None,
    plot: str | Path | None = None,
    *,
    overwrite: bool = False,
) -> list[Profile]:
    """Time each bundle for `seconds`, interleaved, on frames of `frame_wh`.

    The frame defaults to the device's camera, or the first bundle's typical photo. `fps` paces one bundle, whose
    latency against heat is then drawn to the file `plot`, which must be new unless `overwrite` is true. Without
    `threads`, or the device's own, each bundle gets the number that is fastest for it there.
    """
    folders = paths_of(bundles)
    save_plot = None if plot is None else _plot_saver(Path(plot).expanduser(), fps, overwrite)
    resolved = resolve_device(device)
    plan = resolved.plan(seconds=seconds, threads=threads, choose_threads=True, frame_wh=frame_wh, fps=fps)
    with closing(link_to(resolved)) as link:
        profiles = link.measure(folders, plan)
    for measured in profiles:
        for warning in measured.warnings:
            log.warning("%s: %s.", measured.bundle, warning)
    if save_plot:
        save_plot(profiles[0])
    return profiles


def _plot_saver(path: Path, fps: float | None, overwrite: bool) -> Callable[[Profile], None]:
    """Return the function that saves the plot. It checks first, since a paced timing can take many minutes."""
    try:
        from edgeplant.report.sustained import sustained_plot
    except ModuleNotFoundError as error:  # the base install has no matplotlib
        raise missing_package(str(error.name)) from error
    taken = path.is_dir() or (path.exists() and not overwrite)
    if fps is None or taken or not path.parent.is_dir():
        raise EdgeplantError(f"--plot takes --fps, and a new file in a folder that exists; got {path}.")
    return lambda measured: write_atomic(path, sustained_plot(measured))
