"""The benchmark runner: one bundle in a fresh process, timed in windows that its caller opens.

Each line on stdin is a JSON request, answered by a line on stdout. The first has the `method` `load`, and the rest
name methods of `Stopwatch`. The caller can thereby interleave several runners, each with memory of its own. A first
request to `build` only builds TensorRT's plans.
"""

from __future__ import annotations

import base64
import json
import os
import statistics
import sys
import threading
import time
from array import array
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from edgeplant.runtime import machine
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.child import error_answer, take_stdout
from edgeplant.runtime.engines import NotBuiltError, Options
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.references import replay
from edgeplant.runtime.wire import packed

WARM_UP_SECONDS = 0.2
CLOCK_UP_SECONDS = 1.5  # an accelerator's governor starts at its lowest clock
REWARM_SECONDS = 0.02  # before each window, since another runner has had the caches
BUSY_SHARE = 0.15  # of the usable cores, taken by other processes
DRIFT = 0.10  # between the medians of the first and last third of the calls
KEPT_UP = 0.95  # of a pace


class Stopwatch:
    """Times a bundle's public `predict`, and the stages inside each call."""

    def __init__(
        self, bundle: str, threads: int | None, frame_wh: Sequence[int] | None, provider: str | None, check: bool
    ) -> None:
        start = time.perf_counter()
        self.bundle = Bundle(bundle, threads, Options(provider=provider, build="never"))
        self.load_ms = (time.perf_counter() - start) * 1000
        self.difference = replay(self.bundle) if check else None
        self.marks = array("q")  # per call, running totals: its start, with preprocessing, with the engine, its end
        self.wall_s = self.own_cpu_s = self.all_cpu_s = 0.0
        self.fps: float | None = None
        if frame_wh:
            self.frame, self.lesions = _typical_frame(self.bundle, frame_wh)

    def warm_up(self) -> dict[str, float]:
        on_cpu = all(engine.details["provider"].startswith("CPU") for engine in self.bundle.engines)
        self._call_for(WARM_UP_SECONDS if on_cpu else CLOCK_UP_SECONDS, array("q"), least_calls=3)
        return {}

    def window(self, seconds: float, fps: float | None) -> dict[str, float]:
        """Call for so long, at that pace or flat out, and return this window's own latency."""
        if fps is None:
            self._call_for(REWARM_SECONDS, array("q"))
        all_cpu, own_cpu, wall = machine.busy_seconds(), time.process_time(), time.perf_counter()
        known, self.fps = len(self.marks), fps
        self._call_for(seconds, self.marks, period_s=1 / fps if fps else 0.0)
        self.wall_s += time.perf_counter() - wall
        self.own_cpu_s += time.process_time() - own_cpu
        self.all_cpu_s += machine.busy_seconds() - all_cpu
        marks = np.array(self.marks[known:]).reshape(-1, 4)
        return {"latency_ms": float(np.median(marks[:, 3] - marks[:, 0])) / 1e6}

    def _call_for(self, seconds: float, marks: array[int], least_calls: int = 1, period_s: float = 0.0) -> None:
        bundle, frame, now = self.bundle, self.frame, time.perf_counter_ns
        deadline, due = now() + (seconds - period_s / 2) * 1e9, now()
        while due < deadline or least_calls > 0:
            start = now()
            bundle.predict(frame)
            end = now()
            entered, spent = bundle.last_engine_ns
            marks.extend((start, entered, entered + spent, end))
            least_calls -= 1
            due = max(end, due + round(period_s * 1e9))  # a late frame is not made up for, as a camera's is not
            if period_s:
                time.sleep((due - end) / 1e9)

    def answer(self, photo: str, photo_wh: Sequence[int] | None = None) -> dict[str, Any]:
        """The whole result for an encoded photo, with the unsure boxes that a score needs.

        `photo_wh` is its own size, where the host has decoded it smaller.
        """
        bgr, stage = (
            cv2.imdecode(np.frombuffer(base64.b64decode(photo), np.uint8), cv2.IMREAD_COLOR),
            self.bundle.stages[0],
        )
        if bgr is None:
            return {"unreadable": "the device's OpenCV cannot decode it"}
        if self.bundle.manifest.vote:
            return {"result": packed(self.bundle.predict(bgr))}
        scoring = replace(stage, postprocess=stage.postprocess.for_scoring())
        return {"result": packed(scoring(bgr, None, (photo_wh[0], photo_wh[1]) if photo_wh else None))}

    def summary(self) -> dict[str, Any]:
        peak = machine.peak_rss_bytes()  # before the statistics below add to it
        stages_ms = np.diff(np.frombuffer(self.marks, np.int64).reshape(-1, 4)) / 1e6
        whole_ms = stages_ms.sum(axis=1)
        bundle = self.bundle
        others = max(0.0, self.all_cpu_s - self.own_cpu_s) / self.wall_s / len(machine.usable_cpus())
        warnings, reached = warnings_for(whole_ms, others), len(whole_ms) / self.wall_s
        if self.fps and reached < KEPT_UP * self.fps:
            warnings.append(f"it kept up with only {reached:.3g} of {self.fps:g} frames a second")
        return {
            "latency_ms": percentiles(whole_ms),
            "preprocess_ms": percentiles(stages_ms[:, 0]),
            "engine_ms": percentiles(stages_ms[:, 1]),
            "postprocess_ms": percentiles(stages_ms[:, 2]),
            "calls": len(whole_ms),
            "frame_wh": self.frame.shape[1::-1],
            "load_ms": self.load_ms,
            "peak_rss_bytes": peak,
            "cpu_percent": 100 * self.own_cpu_s / self.wall_s,
            "size_bytes": bundle.manifest.size_bytes(bundle.folder),
            "engine": bundle.manifest.engine,
            "precision": bundle.manifest.precision,
            "lesions": self.lesions,
            "device": {**machine.describe(), "threads": bundle.threads, "engine": bundle.engine.details},
            "fps": reached,
            "answer_difference": self.difference,
            "warnings": warnings,
        }


def _typical_frame(bundle: Bundle, frame_wh: Sequence[int]) -> tuple[np.ndarray, int | None]:
    """The frame to time, and for a vote, whose time grows with them, its lesions: the median of diseased references."""
    with np.load(bundle.folder / bundle.model.references) as references:
        inputs = references["inputs"]
    if bundle.manifest.vote is None:
        return _frame(inputs[0], bundle, frame_wh), None
    counts = [len(bundle.predict(_frame(pixels, bundle, frame_wh)).boxes or ()) for pixels in inputs]
    lesions = statistics.median_high([count for count in counts if count] or [0])
    return _frame(inputs[counts.index(lesions)], bundle, frame_wh), lesions


def _frame(reference: np.ndarray, bundle: Bundle, frame_wh: Sequence[int]) -> np.ndarray:
    """A frame that shows a reference input in every tile, since decoding takes longer the more there is to find."""
    preprocess, (width, height) = bundle.model.preprocess, frame_wh
    window = preprocess.layout(bundle.manifest.photo_size_wh).windows[0]
    shown = reference[window.corner_xy[1] :, window.corner_xy[0] :][: window.size_wh[1], : window.size_wh[0]]
    tile = cv2.resize(cv2.cvtColor(shown, cv2.COLOR_RGB2BGR), preprocess.tile_wh or (width, height))[:height, :width]
    return cv2.copyMakeBorder(tile, 0, height - tile.shape[0], 0, width - tile.shape[1], cv2.BORDER_WRAP)


def percentiles(times_ms: np.ndarray) -> dict[str, float]:
    return {f"p{rank}": round(float(np.percentile(times_ms, rank)), 5) for rank in (50, 90, 99)}


def warnings_for(times_ms: np.ndarray, others_share: float) -> list[str]:
    """Reasons to distrust a measurement, given its calls in order and the share of the CPU that others took."""
    warnings = []
    if others_share > BUSY_SHARE:
        warnings.append(f"the machine was busy: other processes took {others_share:.0%} of its CPU")
    if third := len(times_ms) // 3:
        first, last = np.median(times_ms[:third]), np.median(times_ms[-third:])
        if abs(last / first - 1) > DRIFT:
            warnings.append(f"timings drifted from {first:.3g} ms to {last:.3g} ms; heat or other work can do that")
    if len(times_ms) < 100:
        warnings.append(f"only {len(times_ms)} calls were timed, too few for p99; time for longer")
    return warnings


def _build(bundle: str, keep: bool) -> None:
    def end_with_the_caller() -> None:
        os.read(0, 1)
        os._exit(0)  # or it would build on for minutes, beside the next measurement

    threading.Thread(target=end_with_the_caller, daemon=True).start()
    Bundle(bundle, options=Options(build="keep" if keep else "cache"))


def main() -> None:
    say, requests = take_stdout(), map(json.loads, sys.stdin)
    try:
        if (first := next(requests)).pop("method") == "build":
            _build(**first)
            return say({})
        stopwatch = Stopwatch(**first)
        say({"built": True})
        for request in requests:
            say(getattr(stopwatch, request.pop("method"))(**request))
    except NotBuiltError:
        say({"built": False})
    except EdgeplantError as error:
        say(error_answer(error))


if __name__ == "__main__":
    main()
