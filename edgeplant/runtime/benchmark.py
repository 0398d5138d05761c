"""The benchmark runner: one bundle in a fresh process, timed in windows that its caller opens.

Each line on stdin is a JSON request, answered by a line on stdout. The first has the `method` `load`, and the rest
name `Stopwatch.handlers`. The caller can thereby interleave several runners, each with memory of its own. A first
request to `build` only builds the bundle's models for this device.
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
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import cv2
import numpy as np

from edgeplant.runtime import machine
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.child import Handlers, Message, dispatch, error_answer, take_stdout
from edgeplant.runtime.device_info import DeviceInfo, EngineInfo
from edgeplant.runtime.engines import NotBuiltError, Options
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.references import replay
from edgeplant.runtime.wire import pack

WARM_UP_SECONDS = 0.2
WARM_UP_CALLS = 3  # at least
CLOCK_UP_SECONDS = 1.5  # an accelerator's governor starts at its lowest clock
REWARM_SECONDS = 0.02  # before each window, since another runner has had the caches
BUSY_SHARE = 0.15  # of the usable cores, taken by other processes
DRIFT = 0.10  # between the medians of the first and last third of the calls
KEPT_UP = 0.95  # of a pace
CALLS_FOR_P99 = 100
_MARKS_PER_CALL = 4  # in ns: its start, that plus preprocessing, that plus the engine, and its end


class Stopwatch:
    """Times a bundle's public `predict`, and the stages inside each call. Without `frame_wh` it can only `answer`."""

    def __init__(
        self, bundle: str, threads: int | None, frame_wh: Sequence[int] | None, provider: str | None, check: bool
    ) -> None:
        start = time.perf_counter()
        self._open = partial(Bundle, bundle, options=Options(provider=provider, build="never"))
        self.bundle = self._open(threads)
        self.load_ms = (time.perf_counter() - start) * 1000
        self.difference = replay(self.bundle) if check else None
        self.marks = array("q")
        self.wall_s = 0.0
        self.own_cpu_s = 0.0
        self.all_cpu_s = 0.0
        self.fps: float | None = None
        if frame_wh:
            self.frame, self.lesions = typical_frame(self.bundle, frame_wh)
        self.handlers: Handlers = {
            "thread_counts": self.thread_counts,
            "try_threads": self.try_threads,
            "warm_up": self.warm_up,
            "window": self.window,
            "answer": self.answer,
            "summary": self.summary,
        }

    def thread_counts(self) -> Message:
        """List the numbers of threads to try. There are none where an accelerator does all the work."""
        return {"counts": machine.thread_counts() if any(self._on_cpu()) else []}

    def try_threads(self, threads: int, seconds: float) -> Message:
        """Return the latency on so many threads. Loading again spoils the peak memory, so no `summary` may follow."""
        if threads != self.bundle.threads:
            del self.bundle  # first, or a small device would hold it twice
            self.bundle = self._open(threads)
        return self.window(seconds, fps=None)

    def warm_up(self) -> Message:
        seconds = WARM_UP_SECONDS if all(self._on_cpu()) else CLOCK_UP_SECONDS
        self._call_for(seconds, array("q"), least_calls=WARM_UP_CALLS)
        return {}

    def _on_cpu(self) -> list[bool]:
        return [engine.details["provider"].startswith("CPU") for engine in self.bundle.engines]

    def window(self, seconds: float, fps: float | None) -> Message:
        """Call for so long, at that pace or flat out, and return this window's own latency."""
        if fps is None:
            self._call_for(REWARM_SECONDS, array("q"))
        self.fps = fps
        first_mark = len(self.marks)
        all_cpu_start = machine.busy_seconds()
        own_cpu_start = time.process_time()
        wall_start = time.perf_counter()
        self._call_for(seconds, self.marks, period_s=1 / fps if fps else 0.0)
        self.wall_s += time.perf_counter() - wall_start
        self.own_cpu_s += time.process_time() - own_cpu_start
        self.all_cpu_s += machine.busy_seconds() - all_cpu_start
        marks = np.array(self.marks[first_mark:]).reshape(-1, _MARKS_PER_CALL)
        return {"latency_ms": float(np.median(marks[:, -1] - marks[:, 0])) / 1e6}

    def _call_for(self, seconds: float, marks: array[int], least_calls: int = 1, period_s: float = 0.0) -> None:
        # Locals, so that no look-up is timed with the call.
        bundle = self.bundle
        frame = self.frame
        now = time.perf_counter_ns
        due = now()
        deadline = due + (seconds - period_s / 2) * 1e9
        calls = 0
        while due < deadline or calls < least_calls:
            start = now()
            bundle.predict(frame)
            end = now()
            entered, spent = bundle.last_engine_ns
            marks.extend((start, entered, entered + spent, end))
            calls += 1
            due = max(end, due + round(period_s * 1e9))  # a late frame is not made up for, as a camera's is not
            if period_s:
                time.sleep((due - end) / 1e9)

    def answer(self, photo: str, photo_wh: Sequence[int] | None = None) -> Message:
        """Return the whole result for an encoded photo, with the unsure boxes that a score needs.

        `photo_wh` is the photo's own size, where the host has decoded it smaller.
        """
        bgr = cv2.imdecode(np.frombuffer(base64.b64decode(photo), np.uint8), cv2.IMREAD_COLOR)
        if bgr is None:
            return {"unreadable": "the device's OpenCV cannot decode it"}
        if self.bundle.manifest.vote:
            return {"result": pack(self.bundle.predict_frame(bgr))}
        stage = self.bundle.stages[0]
        scoring_stage = replace(stage, postprocess=stage.postprocess.for_scoring())
        size_wh = (photo_wh[0], photo_wh[1]) if photo_wh else None
        return {"result": pack(scoring_stage(bgr, None, size_wh))}

    def summary(self) -> Message:
        """Sum up all the windows, under a Profile's keys. The caller adds what the sensors read."""
        peak_rss_bytes = machine.peak_rss_bytes()  # before the statistics below add to it
        stages_ms = np.diff(np.frombuffer(self.marks, np.int64).reshape(-1, _MARKS_PER_CALL)) / 1e6
        whole_ms = stages_ms.sum(axis=1)
        others_share = max(0.0, self.all_cpu_s - self.own_cpu_s) / self.wall_s / len(machine.usable_cpus())
        warnings = warnings_for(whole_ms, others_share)
        reached_fps = len(whole_ms) / self.wall_s
        if self.fps and reached_fps < KEPT_UP * self.fps:
            warnings.append(f"it kept up with only {reached_fps:.3g} of {self.fps:g} frames a second")
        manifest = self.bundle.manifest
        device = DeviceInfo(machine.machine_info(), self.bundle.threads, EngineInfo(**self.bundle.engine.details))
        return {
            "latency_ms": percentiles(whole_ms),
            "preprocess_ms": percentiles(stages_ms[:, 0]),
            "engine_ms": percentiles(stages_ms[:, 1]),
            "postprocess_ms": percentiles(stages_ms[:, 2]),
            "calls": len(whole_ms),
            "frame_wh": self.frame.shape[1::-1],
            "load_ms": self.load_ms,
            "peak_rss_bytes": peak_rss_bytes,
            "cpu_percent": 100 * self.own_cpu_s / self.wall_s,
            "size_bytes": manifest.size_bytes(self.bundle.folder),
            "engine": manifest.engine,
            "precision": manifest.precision,
            "lesions": self.lesions,
            "device": device.to_dict(),
            "fps": reached_fps,
            "answer_difference": self.difference,
            "warnings": warnings,
        }


def typical_frame(bundle: Bundle, frame_wh: Sequence[int]) -> tuple[np.ndarray, int | None]:
    """Return the frame to time and, for a vote, the number of lesions in it.

    A vote's time grows with its lesions, so its frame is the median of the references that have any.
    """
    with np.load(bundle.folder / bundle.model.references) as references:
        inputs = references["inputs"]
    if bundle.manifest.vote is None:
        return _frame(inputs[0], bundle, frame_wh), None
    counts = [_count_lesions(bundle, _frame(pixels, bundle, frame_wh)) for pixels in inputs]
    diseased = [count for count in counts if count]
    lesions = statistics.median_high(diseased) if diseased else 0
    return _frame(inputs[counts.index(lesions)], bundle, frame_wh), lesions


def _count_lesions(bundle: Bundle, frame: np.ndarray) -> int:
    boxes = bundle.predict_frame(frame).boxes
    return 0 if boxes is None else len(boxes)


def _frame(reference: np.ndarray, bundle: Bundle, frame_wh: Sequence[int]) -> np.ndarray:
    """Make a frame with a reference input in every tile, since decoding takes longer the more there is to find."""
    preprocess = bundle.model.preprocess
    width, height = frame_wh
    window = preprocess.layout(bundle.manifest.photo_size_wh).windows[0]
    left, top = window.corner_xy
    unpadded = reference[top : top + window.size_wh[1], left : left + window.size_wh[0]]
    tile_wh = preprocess.tile_wh if preprocess.tile_wh else (width, height)
    tile = cv2.resize(cv2.cvtColor(unpadded, cv2.COLOR_RGB2BGR), tile_wh)[:height, :width]
    return cv2.copyMakeBorder(tile, 0, height - tile.shape[0], 0, width - tile.shape[1], cv2.BORDER_WRAP)


def percentiles(times_ms: np.ndarray) -> dict[str, float]:
    """Return the `p50`, `p90` and `p99` of some timings."""
    return {f"p{rank}": round(float(np.percentile(times_ms, rank)), 5) for rank in (50, 90, 99)}


def warnings_for(times_ms: np.ndarray, others_share: float, what: str = "calls") -> list[str]:
    """List the reasons to distrust a timing, given its calls in order and the share of the CPU that others took."""
    warnings = []
    if others_share > BUSY_SHARE:
        warnings.append(f"the machine was busy: other processes took {others_share:.0%} of its CPU")
    if third := len(times_ms) // 3:
        first = np.median(times_ms[:third])
        last = np.median(times_ms[-third:])
        if abs(last / first - 1) > DRIFT:
            warnings.append(f"timings drifted from {first:.3g} ms to {last:.3g} ms; heat or other work can do that")
    if len(times_ms) < CALLS_FOR_P99:
        warnings.append(f"only {len(times_ms)} {what} were timed, too few for p99; time for longer")
    return warnings


def _build(bundle: str, keep: bool) -> Message:
    def end_with_the_caller() -> None:
        os.read(0, 1)
        os._exit(0)  # or it would build on for minutes, beside the next measurement

    threading.Thread(target=end_with_the_caller, daemon=True).start()
    Bundle(bundle, options=Options(build="keep" if keep else "cache"))
    return {}


def main() -> None:
    send = take_stdout()
    handlers: dict[str, Callable[..., Message]] = {}

    def load(**arguments: Any) -> Message:
        handlers.update(Stopwatch(**arguments).handlers)
        return {"built": True}

    handlers.update(load=load, build=_build)
    try:
        for line in sys.stdin:
            send(dispatch(handlers, json.loads(line)))
    except NotBuiltError:
        send({"built": False})
    except EdgeplantError as error:
        send(error_answer(error))


if __name__ == "__main__":
    main()
