"""Timing bundles on this machine: alone on it, once it has cooled, and with its sensors read throughout."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from edgeplant.runtime import machine
from edgeplant.runtime.agent.lock import device_lock
from edgeplant.runtime.agent.survey import require_packages
from edgeplant.runtime.child import Child, Message, OnNews, module_command
from edgeplant.runtime.deployed import THREAD_TIMINGS
from edgeplant.runtime.device_info import Conditions, SensorReport
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document
from edgeplant.runtime.progress import clock
from edgeplant.runtime.sensors import Energy, Sensors

MANIFEST = "manifest.json"  # runtime.manifest needs numpy, which the agent may not import
WINDOW_SECONDS = 0.25
LAGGING_WINDOW_SECONDS = 2.0  # or a slow power sensor would blend the bundles
MOST_POINTS = 240  # in a paced timeline
THREAD_SLACK = 1.03  # fewer threads win unless they are slower by more than this, since they leave cores for other work
_SENSE_S = 1.0  # between readings of the sensors
_STEADY_S = 15.0  # a device whose temperature has not fallen by _FALL_C for this long has stopped cooling
_FALL_C = 1.0
_NOTE_S = 30.0  # between notes on a build
_ANY_VERSION = 2**31
# A roll-back starts this module in an earlier release's runtime, so its name and its `load` and `build` requests stay.
_RUNNER = "edgeplant.runtime.benchmark"


@dataclass(frozen=True)
class TimingPlan:
    """How to time bundles on a device, and how long to wait for each thing."""

    seconds: float = 10.0  # for each bundle
    threads: int | None = None
    choose_threads: bool = False  # without `threads`, time each number of them and take the best, not the default
    frame_wh: Sequence[int] | None = None  # None: the first bundle's typical photo
    fps: float | None = None  # None: as fast as it goes
    provider: str | None = None
    cool_to_c: float = 70.0
    cool_s: float = 300.0  # the longest wait for that temperature
    patience_s: float = 120.0  # for a silent runner
    build_s: float = 1800.0  # for a build
    wait_s: float = 3600.0  # for the device's lock, or for its page
    check: bool = True  # whether to check the answers; an untrained network has none that matter


@dataclass(frozen=True)
class _Point:
    """The sensors at one moment of a measurement, and the latency in the window that ended then."""

    seconds: float
    reading: SensorReport
    latency_ms: float | None = None

    def to_dict(self) -> Message:
        return {
            "seconds": self.seconds,
            "temperature_c": self.reading.temperature_c,
            "throttling": self.reading.throttling,
            "latency_ms": self.latency_ms,
        }


def measure(bundles: Sequence[str | Path], plan: TimingPlan, on_news: OnNews) -> list[Message]:
    """Time each bundle in a fresh process of its own, and return their summaries, which have a Profile's keys."""
    if plan.fps is not None and (len(bundles) > 1 or plan.fps <= 0):
        raise EdgeplantError("--fps takes a rate above 0 and one bundle, since the heat must be that bundle's own.")
    if not plan.frame_wh:
        plan = replace(plan, frame_wh=read_raw_manifest(Path(bundles[0]))["photo_size_wh"])
    sensors = Sensors()

    with device_lock(on_news, plan.wait_s), ExitStack() as stack:
        thread_timings = [time_threads(Path(bundle), plan, on_news) for bundle in bundles]
        runners = []
        for bundle, timings in zip(bundles, thread_timings, strict=True):
            own_plan = replace(plan, threads=best_threads(timings)) if timings else plan
            runners.append(stack.enter_context(closing(start_runner(Path(bundle), own_plan, on_news))))
        heat_warnings = cool_down(sensors.temperature_c, plan, on_news)
        for runner in runners:
            runner.ask({"method": "warm_up"}, plan.patience_s, on_news)
        energies, points = _time_in_turns(runners, sensors, plan, on_news)
        summaries = [runner.ask({"method": "summary"}, plan.patience_s, on_news) for runner in runners]

    conditions = Conditions.of([point.reading for point in points], sensors.power_mode(), sensors.energy_source)
    for summary, energy, timings in zip(summaries, energies, thread_timings, strict=True):
        if timings:
            summary["device"][THREAD_TIMINGS] = timings
        summary["device"].update(conditions.to_dict())
        summary["warnings"] += heat_warnings + conditions.warnings()
        summary["energy_mj"] = 1000 * energy.joules / energy.seconds / summary["fps"] if energy.seconds else None
        summary["timeline"] = [point.to_dict() for point in points[1:]] if plan.fps else None
    return summaries


def time_threads(bundle: Path, plan: TimingPlan, on_news: OnNews) -> dict[str, float]:
    """Return the latency on each number of threads, or nothing where there is no choice to make.

    Each is timed twice, on the way down and on the way up, and its better time counts.
    """
    if not plan.choose_threads or plan.threads or len(machine.thread_counts()) == 1 or _builder_title(bundle):
        return {}
    plan = replace(plan, frame_wh=plan.frame_wh or read_raw_manifest(bundle)["photo_size_wh"], check=False)
    seconds = min(WINDOW_SECONDS, plan.seconds / 10)
    timings: dict[str, float] = {}
    with closing(start_runner(bundle, plan, on_news)) as runner:
        counts = runner.ask({"method": "thread_counts"}, plan.patience_s, on_news)["counts"]
        for count in (*reversed(counts), *counts):
            request = {"method": "try_threads", "threads": count, "seconds": seconds}
            latency_ms = runner.ask(request, plan.patience_s, on_news)["latency_ms"]
            timings[str(count)] = min(latency_ms, timings.get(str(count), math.inf))
            on_news({})
    return {str(count): round(timings[str(count)], 5) for count in counts}


def best_threads(timings: Mapping[str, float]) -> int:
    """Return the fewest threads that are about as fast as any."""
    allowed_ms = THREAD_SLACK * min(timings.values())
    return min(int(count) for count, latency_ms in timings.items() if latency_ms <= allowed_ms)


def _time_in_turns(
    runners: Sequence[Child], sensors: Sensors, plan: TimingPlan, on_news: OnNews
) -> tuple[list[Energy], list[_Point]]:
    """Give the runners short windows in turn. Returns the energy of each, and the sensors' readings.

    The order rotates, so a change in the machine's state falls on all alike.
    """
    rounds, window_s = _divide_into_windows(plan, sensor_lags=sensors.lags and len(runners) > 1)
    request = {"method": "window", "seconds": window_s, "fps": plan.fps}
    energies = [Energy() for _ in runners]
    points = [_Point(0.0, sensors.heat())]
    start = time.monotonic()
    for turn in range(rounds):
        for offset in range(len(runners)):
            index = (turn + offset) % len(runners)
            with sensors.metering(energies[index]):
                window = runners[index].ask(request, plan.patience_s + window_s, on_news)
        elapsed_s = time.monotonic() - start
        if plan.fps or turn == rounds - 1 or elapsed_s - points[-1].seconds > _SENSE_S:
            points.append(_Point(elapsed_s, sensors.heat(), window["latency_ms"]))
        on_news({"done": 1 / rounds})
    return energies, points


def _divide_into_windows(plan: TimingPlan, sensor_lags: bool) -> tuple[int, float]:
    """Return the number of windows that each bundle gets, and the seconds of one."""
    if plan.fps:  # a window holds whole frames
        frames = math.ceil(plan.fps * max(WINDOW_SECONDS, plan.seconds / MOST_POINTS))
        window_s = frames / plan.fps
        return max(1, round(plan.seconds / window_s)), window_s
    ideal_s = LAGGING_WINDOW_SECONDS if sensor_lags else WINDOW_SECONDS
    rounds = max(1, round(plan.seconds / ideal_s))
    return rounds, plan.seconds / rounds


def start_runner(bundle: Path, plan: TimingPlan, on_news: OnNews, root: Path | None = None) -> Child:
    """Start a process that has loaded the bundle and checked its answers, with our runtime or the copy in `root`."""
    require_packages(_engines_of(bundle))
    if root and _builder_title(bundle):
        build(bundle, plan, on_news, root)
    runner = _load(bundle, plan, on_news, root)
    if runner is None:
        build(bundle, plan, on_news, root)  # in a process of its own, whose memory is not the model's
        runner = _load(bundle, plan, on_news, root)
    if runner is None:
        raise EdgeplantError(f"The {_builder_title(bundle)} plan was built, but did not stay in the cache.")
    return runner


def _load(bundle: Path, plan: TimingPlan, on_news: OnNews, root: Path | None) -> Child | None:
    """Start a runner on the bundle, or return None if the bundle has first to be built for this device."""
    request = {
        "method": "load",
        "bundle": str(bundle),
        "threads": plan.threads,
        "frame_wh": plan.frame_wh,
        "provider": plan.provider,
        "check": plan.check,
    }
    with ExitStack() as stack:
        runner = stack.enter_context(closing(Child(module_command(_RUNNER, root), "benchmark runner")))
        if not runner.ask(request, plan.patience_s, on_news)["built"]:
            return None
        stack.pop_all()
        return runner


def build(bundle: Path, plan: TimingPlan, on_news: OnNews, root: Path | None = None) -> None:
    """Build the bundle's models for this device, unless they are cached. With `root`, keep the builds in the bundle."""
    title = _builder_title(bundle)
    start = time.monotonic()
    notes_sent = 0

    def report(_: Message) -> None:
        nonlocal notes_sent
        spent_s = time.monotonic() - start
        if spent_s < notes_sent * _NOTE_S:
            on_news({})
            return
        on_news({"note": f"Building the {title} plan: {clock(spent_s)} of at most {clock(plan.build_s)}."})
        notes_sent += 1

    report({})
    with closing(Child(module_command(_RUNNER, root), f"{title} build")) as builder:
        builder.ask({"method": "build", "bundle": str(bundle), "keep": root is not None}, plan.build_s, report)


def cool_down(read_temperature_c: Callable[[], float | None], plan: TimingPlan, on_news: OnNews) -> list[str]:
    """Wait while the device is hot and still cooling. Returns a warning if it stays hot."""
    start = last_fall = time.monotonic()
    lowest_c = None
    while True:
        degrees = read_temperature_c()
        if degrees is None or degrees <= plan.cool_to_c:
            return []
        if lowest_c is None:
            on_news({"note": f"The device is at {degrees:.0f} °C. Waiting for {plan.cool_to_c:.0f} °C."})
        else:
            on_news({})
        if lowest_c is None or degrees <= lowest_c - _FALL_C:
            lowest_c = degrees
            last_fall = time.monotonic()
        if time.monotonic() > min(start + plan.cool_s, last_fall + _STEADY_S):
            return [f"the device started at {degrees:.0f} °C, and did not cool to {plan.cool_to_c:.0f} °C"]
        time.sleep(min(_SENSE_S, plan.cool_s / 4))


def read_raw_manifest(bundle: Path) -> Message:
    """Read a manifest unchecked, since checking needs numpy. The runner checks it."""
    return read_document(bundle / MANIFEST, _ANY_VERSION)


def _engines_of(bundle: Path) -> list[str]:
    return list(dict.fromkeys(model["engine"] for model in read_raw_manifest(bundle)["models"]))


def _builder_title(bundle: Path) -> str:
    """Name those of the bundle's engines that build on the device. The text is empty if none does."""
    specs = [ENGINES[name] for name in _engines_of(bundle) if name in ENGINES]
    return " and ".join(spec.title for spec in specs if spec.builds_on_device)
