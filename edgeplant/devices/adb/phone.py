"""An Android phone as `adb` shows it: its shell, its properties and its temperature."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

from edgeplant.devices.link import LinkError
from edgeplant.runtime.device_info import MachineInfo, SensorReport
from edgeplant.runtime.errors import DeviceError, EdgeplantError

QUICK_S = 20.0  # the time limit on a command that does no real work
_THERMAL_STATES = ("none", "light", "moderate", "severe", "critical", "emergency", "shutdown")
# Android's types of temperature.
_CHIP_TYPES = ("0", "1", "9", "13")  # CPU, GPU, NPU and SoC
_CASE_TYPES = ("2", "3")  # battery and skin
_UNUSABLE_PROGRAM = re.compile("CANNOT LINK|not executable|Exec format|is not supported|Permission denied")


class Phone:
    """Runs `adb` for the phone with this `serial`, or else the only one. `name` and `folder` are for messages."""

    def __init__(self, name: str, serial: str, folder: str) -> None:
        self._name = name
        self._serial = serial
        self._folder = folder

    def serial_number(self) -> str:
        return self._adb("get-serialno")

    def shell(self, command: str, timeout_s: float = QUICK_S) -> str:
        """Run a command and return its output. The phone's shell parses it, so quote in it all that users chose."""
        return self._adb("shell", command, timeout_s=timeout_s)

    def push(self, file: Path, target: str, timeout_s: float) -> None:
        self._adb("push", str(file), target, timeout_s=timeout_s)

    def machine(self) -> MachineInfo:
        properties = dict(re.findall(r"^\[(.+?)]: \[(.*)]\s*$", self.shell("getprop"), re.MULTILINE))
        abi = properties.get("ro.product.cpu.abi", "")
        cpu_names = (properties.get("ro.soc.model"), properties.get("ro.hardware"))
        return MachineInfo(
            name=properties.get("ro.product.model"),
            board=properties.get("ro.product.device"),
            cpu=next(filter(None, cpu_names), abi),
            cpu_kind="arm64" if abi.startswith("arm") else "x86-avx2",
            cores=int(self.shell("nproc")),
            system=f"Android {properties.get('ro.build.version.release')} {abi}",
        )

    def sensors(self) -> SensorReport:
        text = self.shell("dumpsys thermalservice || true")  # before Android 10 there is none
        return SensorReport(temperature_c=_temperature_c(text), throttling=_throttling(text))

    def _adb(self, command: str, *arguments: str, timeout_s: float = QUICK_S) -> str:
        flags = ["-s", self._serial] if self._serial else []
        try:
            done = subprocess.run(
                ["adb", *flags, command, *arguments], input=b"", capture_output=True, timeout=timeout_s
            )
        except FileNotFoundError as error:
            raise DeviceError("adb is not installed. It comes with Android's platform tools.") from error
        except subprocess.TimeoutExpired as error:
            raise LinkError(f"{self._name} did not answer within {timeout_s:.0f} s. Check the cable.") from error
        if done.returncode:
            raise self._explain(command, done)
        return done.stdout.decode(errors="replace").strip()

    def _explain(self, command: str, failed: subprocess.CompletedProcess[bytes]) -> EdgeplantError:
        """Turn the way in which `adb` failed into a message with its remedy."""
        output = failed.stderr if failed.stderr else failed.stdout
        said = output.decode(errors="replace").strip()
        last_line = said.rpartition("\n")[2] if said else f"exit code {failed.returncode}"
        if "unauthorized" in said:
            return DeviceError(f"{self._name} has not allowed USB debugging. Confirm the question on its screen.")
        if "more than one" in said:
            return DeviceError("Several phones are connected. Name one with adb://SERIAL; `adb devices` lists them.")
        if command == "get-state" or self._adb("get-state") != "device":  # a pulled cable has no words of its own
            return LinkError(f"{self._name} cannot be reached ({last_line}). Check the cable, and USB debugging.")
        if command == "push" or "No space left" in said:
            return DeviceError(f"Cannot write to {self._folder} on {self._name} ({last_line}). Free some space.")
        if _UNUSABLE_PROGRAM.search(said):
            return DeviceError(f"perf_test cannot run so on {self._name} ({last_line}). Build it for this phone.")
        return EdgeplantError(last_line)


def _temperature_c(thermal_dump: str) -> float | None:
    """Return the temperature of the hottest part of the chip, or else of the case."""
    # The values listed before these are old ones.
    current = thermal_dump.partition("Current temperatures from HAL:")[2]
    current = re.split(r"\n(?=\S)", current)[0]
    readings = re.findall(r"mValue=(-?[\d.]+), mType=(-?\d+)", current)
    for types in (_CHIP_TYPES, _CASE_TYPES):
        degrees = [float(value) for value, kind in readings if kind in types]
        if degrees:
            return max(degrees)
    return None


def _throttling(thermal_dump: str) -> list[str] | None:
    found = re.search(r"Thermal Status: ([0-6])", thermal_dump)
    if found is None:
        return None
    status = int(found[1])
    if status == 0:
        return []
    return [f"thermal status {_THERMAL_STATES[status]}"]
