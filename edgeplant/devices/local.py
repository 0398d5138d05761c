"""Timing bundles on this machine."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from edgeplant.devices.child import Child
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.profile import Profile
from edgeplant.runtime.progress import progress

WINDOW_SECONDS = 0.25
PATIENCE_SECONDS = 300.0  # for loading, or for a window's last call


def time_bundles(
    bundles: Sequence[Path], seconds: float, threads: int | None = None, frame_wh: tuple[int, int] | None = None
) -> list[Profile]:
    """Time each bundle for `seconds`, in a fresh process of its own, on frames of one size.

    The bundles take short turns, in an order that rotates, so a change in the machine's state falls on all alike.
    """
    frame_wh = frame_wh or read_manifest(bundles[0]).photo_size_wh
    rounds = max(1, round(seconds / WINDOW_SECONDS))
    with ExitStack() as stack:
        runners = []
        for bundle in bundles:
            runner = Child("edgeplant.runtime.benchmark", f"benchmark runner of {bundle}")
            runners.append(stack.enter_context(closing(runner)))
            runner.ask({"bundle": str(bundle), "threads": threads, "frame_wh": frame_wh}, PATIENCE_SECONDS)
        with progress("Timing", rounds) as advance:
            for turn in range(rounds):
                first = turn % len(runners)
                for runner in runners[first:] + runners[:first]:
                    runner.ask({"seconds": seconds / rounds}, PATIENCE_SECONDS)
                advance(1)
        summaries = [runner.ask({}, PATIENCE_SECONDS) for runner in runners]
    return [Profile(str(bundle), **summary) for bundle, summary in zip(bundles, summaries, strict=True)]
