"""What a device says of itself, and which engines can therefore be used on it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from edgeplant.devices.device import Device
from edgeplant.runtime.device_info import MachineInfo, PackageReport, SensorReport
from edgeplant.runtime.engines.table import ENGINES


@dataclass(frozen=True)
class Survey:
    """A device's machine, packages and sensors."""

    machine: MachineInfo
    packages: dict[str, PackageReport]  # those that the runtime itself needs, and the engines, the preferred first
    sensors: SensorReport

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Survey:
        return cls(
            machine=MachineInfo.from_dict(values["machine"]),
            packages={name: PackageReport(**report) for name, report in values["packages"].items()},
            sensors=SensorReport(**values["sensors"]),
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "machine": self.machine.to_dict(),
            "packages": {name: report.to_dict() for name, report in self.packages.items()},
            "sensors": self.sensors.to_dict(),
        }

    def engines(self, device: Device) -> list[str]:
        """Return the engines that work there and that the device's file allows, the preferred first."""
        names: Sequence[str] = [name for name in self.packages if name in ENGINES]
        if device.engines:
            names = device.engines
        return [name for name in names if not self.problem(name, device)]

    def problems(self, device: Device) -> dict[str, str]:
        """Return the problem of each engine that the device's file allows, but that cannot be used."""
        names: Sequence[str] = [name for name in ENGINES if name in self.packages]
        if device.engines:
            names = device.engines
        problems = {name: self.problem(name, device) for name in names}
        return {name: problem for name, problem in problems.items() if problem}

    def problem(self, engine: str, device: Device) -> str | None:
        """Say why an engine cannot be used there, with the remedy. Returns None if it can."""
        if device.engines and (engine not in device.engines or engine not in self.packages):
            return f"{device.name} takes only {', '.join(device.engines)}."
        if engine not in self.packages:
            return f"{device.name} takes only {', '.join(self.engines(device))}."

        runtime_packages = [name for name in self.packages if name not in ENGINES]
        for name in (*runtime_packages, engine):
            package = self.packages[name]
            if package.problem is not None:
                remedy = f" There, run: {package.install}" if package.install else ""
                return f"On {device.name}, {name}: {package.problem.rstrip('.')}.{remedy}"

        providers = self.packages[engine].providers or ()
        if device.provider and not _has_provider(providers, device.provider):
            found = ", ".join(providers)
            return f"On {device.name}, {engine} has no {device.provider}, only {found}. Is its driver there?"
        return None


def _has_provider(providers: Sequence[str], wanted: str) -> bool:
    """Match in any letter case, and take `GPU` for a numbered one such as `GPU.0`."""
    names = [provider.upper() for provider in providers]
    return any(wanted.upper() in (name, name.partition(".")[0]) for name in names)
