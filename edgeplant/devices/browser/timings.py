"""Turning a page's batches of calls, as web/device/timing.js sends them, into profiles."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeplant.devices.browser.messages import BadMessageError, Fields
from edgeplant.runtime.benchmark import percentiles, warnings_for
from edgeplant.runtime.device_info import BROWSER_TIME, DeviceInfo
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.profile import Profile
from edgeplant.runtime.references import TOLERANCES

_MOST_BATCHES = 25_000
_LEAST_CALL_MS = 1e-4
_CLOCK_SLACK = 1.05  # between the page's clock and the host's


@dataclass(frozen=True)
class Timing:
    """One bundle's batches."""

    calls: np.ndarray  # (batches,)
    whole_ms: np.ndarray  # (batches,): the mean of each one's calls
    engine_ms: np.ndarray
    load_ms: float
    difference: float  # from the reference outputs
    step_ms: float  # of the page's clock

    @property
    def fps(self) -> float:
        return float(1000 * self.calls.sum() / (self.calls @ self.whole_ms))

    def warnings(self) -> list[str]:
        if np.median(self.calls) == 1:
            return warnings_for(self.whole_ms, others_share=0.0)
        batched = (
            f"the browser's clock steps by {self.step_ms:.2g} ms, so each time is the mean of about "
            f"{np.median(self.calls):.0f} calls, and p90 and p99 hide single slow ones"
        )
        return [batched, *warnings_for(self.whole_ms, others_share=0.0, what="batches")]


def read_timings(sent: Fields, bundles: int, took_s: float) -> Sequence[Timing]:
    """`took_s` is how long the job took by the host's clock, which its calls cannot exceed."""
    most_ms = 1000 * _CLOCK_SLACK * took_s
    step_ms = sent.number("step_ms", most_ms)
    timings = [_timing(each, step_ms, most_ms + step_ms) for each in sent.parts("timings", bundles)]
    if len(timings) != bundles:
        raise BadMessageError(f"it has {len(timings)} timings for {bundles} bundles")
    return timings


def profile_of(
    timing: Timing,
    folder: Path,
    manifest: Manifest,
    device: DeviceInfo,
    frame_wh: Sequence[int],
    lesions: int | None,
    checked: bool,
) -> Profile:
    """What a page cannot measure is left out: memory, CPU use, and the stages around the engine."""
    return Profile(
        bundle=str(folder),
        engine=manifest.engine,
        precision=manifest.precision,
        latency_ms=percentiles(timing.whole_ms),
        preprocess_ms={},
        engine_ms=percentiles(timing.engine_ms),
        postprocess_ms={},
        calls=int(timing.calls.sum()),
        frame_wh=list(frame_wh),
        load_ms=timing.load_ms,
        peak_rss_bytes=None,
        cpu_percent=None,
        size_bytes=manifest.size_bytes(folder),
        device=device.to_dict(),
        warnings=[f"this is {BROWSER_TIME}", *timing.warnings()],
        lesions=lesions,
        fps=timing.fps,
        answer_difference=timing.difference if checked else None,
    )


def _timing(sent: Fields, step_ms: float, most_ms: float) -> Timing:
    calls = np.array(sent.counts("calls", _MOST_BATCHES))
    whole_ms = np.array(sent.numbers("whole_ms", _MOST_BATCHES, most_ms))
    engine_ms = np.array(sent.numbers("engine_ms", _MOST_BATCHES, most_ms))
    if not 0 < len(calls) == len(whole_ms) == len(engine_ms) or calls.min() < 1:
        raise BadMessageError("a timing has no calls, or lists of different lengths")
    if whole_ms.sum() > most_ms or (whole_ms / calls).min() < _LEAST_CALL_MS:
        raise BadMessageError("its calls took no time, or longer than the whole job")
    return Timing(
        calls=calls,
        whole_ms=whole_ms / calls,
        engine_ms=engine_ms / calls,
        load_ms=sent.number("load_ms", most_ms),
        difference=sent.number("difference", max(TOLERANCES.values())),
        step_ms=step_ms,
    )
