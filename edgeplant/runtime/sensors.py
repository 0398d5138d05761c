"""A device's temperature, throttling, power mode and power, from whichever sources it has."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from edgeplant.runtime.device_info import SensorReport

_CHIP_ZONE = re.compile("cpu|gpu|soc|pkg|tj|npu", re.IGNORECASE)
_CPU_MONITORS = ("coretemp", "k10temp")  # Intel's and AMD's
_COLDEST_C, _HOTTEST_C = -50, 150  # a reading outside these is no temperature
_PI_BITS = ("under-voltage", "frequency capped", "throttled", "soft temperature limit")  # its bits for "now"
# The rails that together carry all that a Jetson module draws: one on an Orin Nano or NX, and three on an AGX Orin.
_INPUT_RAILS = (("VDD_IN",), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))
_THERMAL_EVENTS = "devices/system/cpu/cpu*/thermal_throttle/*_throttle_count"  # Intel's
_OVER_CURRENT_EVENTS = "class/hwmon/*/oc*_event_cnt"  # a Jetson's, whose hardware then lowers its clocks
_SAMPLE_S = 0.02
_LAGGING_SAMPLES = 10  # the power sensor averages, so its first readings are of what ran before
_PROGRAM_TIMEOUT_S = 5


@dataclass
class Energy:
    """A running total of the energy that was metered, and of the time that it took."""

    joules: float = 0.0
    seconds: float = 0.0


@dataclass(frozen=True)
class _Rail:
    """The files of a power monitor's channel."""

    millivolts: Path
    milliamps: Path

    def watts(self) -> float | None:
        millivolts = _number(self.millivolts)
        milliamps = _number(self.milliamps)
        if millivolts is None or milliamps is None:
            return None
        return millivolts * milliamps / 1e6


class Sensors:
    """This machine's sensors. Each reading is None where it has no such sensor.

    EDGEPLANT_SYSFS moves /sys, as a container needs.
    """

    def __init__(self) -> None:
        self._sys = Path(os.environ.get("EDGEPLANT_SYSFS", "/sys"))
        self._thermometers = _find_thermometers(self._sys)
        self._rails = _find_input_rails(self._sys)
        self._energy_counters = _find_energy_counters(self._sys)
        self._events = {pattern: self._count(pattern) for pattern in (_THERMAL_EVENTS, _OVER_CURRENT_EVENTS)}

    @property
    def energy_source(self) -> str | None:
        """Where energy is metered, in words."""
        if self._watts() is not None:
            return "the board's input"
        if self._energy_counters:
            return "the CPU package"
        return None

    @property
    def lags(self) -> bool:
        """Whether the power sensor averages over time, so that a short window blends with the one before."""
        return bool(self._rails)

    def report(self) -> SensorReport:
        """Read every sensor."""
        return SensorReport(self.temperature_c(), self.throttling(), self.power_mode(), self.energy_source)

    def heat(self) -> SensorReport:
        """Read only the temperature and the throttling, which change during a measurement."""
        return SensorReport(self.temperature_c(), self.throttling())

    def temperature_c(self) -> float | None:
        """Return the temperature of the hottest part of the chip."""
        readings = [_number(thermometer) for thermometer in self._thermometers]
        degrees = [millidegrees / 1000 for millidegrees in readings if millidegrees is not None]
        return max((each for each in degrees if _COLDEST_C < each < _HOTTEST_C), default=None)

    def throttling(self) -> list[str] | None:
        """List the reasons why the device runs slower than it could, now or, by a counter, since the last call."""
        if pi_flags := re.search("0x[0-9a-fA-F]+", _output("vcgencmd", "get_throttled")):
            bits = int(pi_flags[0], 16)
            return [reason for bit, reason in enumerate(_PI_BITS) if bits & (1 << bit)]
        if self._events[_THERMAL_EVENTS] is not None:
            return ["thermal throttling"] if self._has_new_events(_THERMAL_EVENTS) else []
        coolers = {_text(each / "type"): each for each in _listed(self._sys, "class/thermal/cooling_device*")}
        caps = {kind: _number(cooler / "cur_state") for kind, cooler in coolers.items() if "freq" in kind}
        if not caps and self._events[_OVER_CURRENT_EVENTS] is None:
            return None
        reasons = [f"{kind} capped" for kind, state in caps.items() if state]
        if self._has_new_events(_OVER_CURRENT_EVENTS):
            reasons.append("over-current throttling")
        return reasons

    def power_mode(self) -> str | None:
        """Return a Jetson's power mode, or else the CPU's frequency governor."""
        if jetson := re.search("Power Mode: *(.+)", _output("nvpmodel", "-q")):
            return jetson[1].strip()
        if governor := _text(self._sys / "devices/system/cpu/cpu0/cpufreq/scaling_governor"):
            return governor
        return None

    @contextmanager
    def metering(self, total: Energy) -> Iterator[None]:
        """Add to `total` what the device draws meanwhile, idle power included."""
        start = time.monotonic()
        counts = [_microjoules(counter) for counter in self._energy_counters]
        with self._sampling_watts() as samples:
            yield
        seconds = time.monotonic() - start
        settled = samples[_LAGGING_SAMPLES:] if len(samples) > _LAGGING_SAMPLES else samples[-1:]
        watts = [sample for sample in settled if sample is not None]
        if watts:
            total.joules += seconds * sum(watts) / len(watts)
            total.seconds += seconds
        elif counts:
            total.joules += sum(map(_joules_since, self._energy_counters, counts))
            total.seconds += seconds

    @contextmanager
    def _sampling_watts(self) -> Iterator[list[float | None]]:
        """Yield a list to which a thread adds the board's power, if that can be read."""
        samples = [self._watts()]
        finished = threading.Event()

        def sample() -> None:
            while samples[0] is not None and not finished.wait(_SAMPLE_S):
                samples.append(self._watts())

        sampler = threading.Thread(target=sample, daemon=True)
        sampler.start()
        try:
            yield samples
        finally:
            finished.set()
            sampler.join()

    def _watts(self) -> float | None:
        readings = [watts for rail in self._rails if (watts := rail.watts()) is not None]
        if not readings or len(readings) < len(self._rails):
            return None
        return sum(readings)

    def _count(self, pattern: str) -> int | None:
        """Return the sum of these counters, which run from boot, or None if there is none."""
        counters = _listed(self._sys, pattern)
        if not counters:
            return None
        return sum(_number(counter) or 0 for counter in counters)

    def _has_new_events(self, pattern: str) -> bool:
        before = self._events[pattern]
        self._events[pattern] = self._count(pattern)
        return self._events[pattern] != before


def _find_thermometers(root: Path) -> list[Path]:
    """Return the files with the chip's temperatures, or with any others if none is named as the chip's."""
    kinds = {zone / "temp": _text(zone / "type") for zone in _listed(root, "class/thermal/thermal_zone*")}
    for monitor in _listed(root, "class/hwmon/*"):
        if _text(monitor / "name") in _CPU_MONITORS:
            kinds[monitor / "temp1_input"] = "cpu"
    # A Jetson's PMIC zone is a constant, and a phone has dozens for its battery, modem and case.
    if on_chip := [file for file, kind in kinds.items() if _CHIP_ZONE.search(kind)]:
        return on_chip
    return [file for file, kind in kinds.items() if "pmic" not in kind.lower()]


def _find_input_rails(root: Path) -> list[_Rail]:
    """Find the channels that together meter all that a Jetson draws."""
    rails: dict[str, _Rail] = {}
    for label in _listed(root, "class/hwmon/*/in*_label"):
        channel = label.name.removeprefix("in").removesuffix("_label")
        rail = _Rail(label.with_name(f"in{channel}_input"), label.with_name(f"curr{channel}_input"))
        rails.setdefault(_text(label), rail)
    for names in _INPUT_RAILS:
        if all(name in rails for name in names):
            return [rails[name] for name in names]
    return []


def _find_energy_counters(root: Path) -> list[Path]:
    """Return the folders of the CPU packages' RAPL counters that this user can read."""
    domains = _listed(root, "class/powercap/intel-rapl:[0-9]")
    return [domain for domain in domains if _text(domain / "name").startswith("package") and _microjoules(domain)]


def _microjoules(counter: Path) -> int:
    return _number(counter / "energy_uj") or 0


def _joules_since(counter: Path, before: int) -> float:
    microjoules = _microjoules(counter) - before
    if microjoules < 0:  # the counter has wrapped around
        microjoules += _number(counter / "max_energy_range_uj") or 0
    return microjoules / 1e6


def _listed(root: Path, pattern: str) -> list[Path]:
    try:
        return sorted(root.glob(pattern))
    except OSError:  # Android hides much of /sys
        return []


def _text(path: Path) -> str:
    try:
        return (path.read_bytes() or b"").decode(errors="replace").strip()
    except OSError:  # a sensor that is switched off fails to read, or reads as None
        return ""


def _number(path: Path) -> int | None:
    text = _text(path)
    return int(text) if text.removeprefix("-").isdecimal() else None


def _output(program: str, *arguments: str) -> str:
    """Return what a program prints, or nothing if it is absent or fails to run."""
    found = shutil.which(program)
    if found is None:
        found = shutil.which(program, path="/usr/sbin")
    if found is None:
        return ""
    try:
        return subprocess.run([found, *arguments], capture_output=True, text=True, timeout=_PROGRAM_TIMEOUT_S).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
