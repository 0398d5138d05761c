"""What a device reports about itself, as typed values with their JSON forms.

The agent builds them, so this module needs the standard library alone.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

BROWSER_TIME = "a browser's time, and not a native app's"


@dataclass(frozen=True)
class MachineInfo:
    """A machine's hardware and system."""

    name: str | None
    board: str | None
    cpu: str
    cpu_kind: str  # which decides the calibration preset
    cores: int
    system: str
    python: str | None = None  # its version; None where the transport runs no Python
    executable: str | None = None  # that Python's path, which only a survey gives
    browser: str | None = None  # its name and version, where models run in a web page

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> MachineInfo:
        """Read the machine's keys, and ignore any others."""
        return cls(**{each.name: values[each.name] for each in fields(cls) if each.name in values})

    def to_dict(self) -> dict[str, Any]:
        values = asdict(self)
        for name in ("executable", "browser"):
            if values[name] is None:
                del values[name]
        return values


@dataclass(frozen=True)
class PackageReport:
    """The state of one package on a device: its version if it works, and otherwise its problem."""

    version: str | None = None
    providers: Sequence[str] | None = None  # the hardware that an engine can use there; None for other packages
    problem: str | None = None
    install: str | None = None  # the command that mends the problem; None if this device cannot have the package
    precisions: Sequence[str] | None = None  # those that an engine runs there; None where that was not asked

    def to_dict(self) -> dict[str, Any]:
        if self.problem is not None:
            return {"problem": self.problem, "install": self.install}
        lists = {"providers": self.providers, "precisions": self.precisions}
        return {"version": self.version, **{key: list(names) for key, names in lists.items() if names is not None}}


@dataclass(frozen=True)
class SensorReport:
    """One reading of a device's sensors. Each value is None where it has no such sensor."""

    temperature_c: float | None = None
    throttling: list[str] | None = None  # the reasons why it runs slower than it could
    power_mode: str | None = None
    energy: str | None = None  # where energy is metered

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class EngineInfo:
    """The engine that ran a model."""

    version: str | None
    provider: str
    float_type: str | None = None  # of the layers that are not quantized


@dataclass(frozen=True)
class Temperatures:
    """The chip's temperature during a measurement, in °C."""

    start: float
    end: float
    max: float


@dataclass(frozen=True)
class Conditions:
    """A device's state during a measurement. Each value is None where it has no such sensor."""

    temperature_c: Temperatures | None = None
    throttling: list[str] | None = None  # every reason that held at some time
    power_mode: str | None = None
    energy_source: str | None = None

    @classmethod
    def of(
        cls, readings: Sequence[SensorReport], power_mode: str | None = None, energy_source: str | None = None
    ) -> Conditions:
        """Sum up the temperature and throttling of readings, which are in order of time."""
        temperatures = None
        degrees = [reading.temperature_c for reading in readings if reading.temperature_c is not None]
        if degrees:
            temperatures = Temperatures(start=degrees[0], end=degrees[-1], max=max(degrees))
        throttling = None
        reasons = [reading.throttling for reading in readings if reading.throttling is not None]
        if reasons:
            throttling = sorted(set().union(*reasons))
        return cls(temperatures, throttling, power_mode, energy_source)

    def warnings(self) -> list[str]:
        """Return the warnings that a profile taken under these conditions carries."""
        if self.throttling:
            return [f"the device was held back: {', '.join(self.throttling)}"]
        return []

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class DeviceInfo:
    """Where, and under which conditions, a profile was measured. Its JSON form is flat, but for `engine`."""

    machine: MachineInfo
    threads: int
    engine: EngineInfo
    conditions: Conditions = field(default_factory=Conditions)
    address: str | None = None  # the host adds it, since a device does not know how it was reached
    latency_ms_by_threads: dict[str, float] | None = None  # where `threads` was chosen by timing

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> DeviceInfo:
        temperatures = values["temperature_c"]
        conditions = Conditions(
            temperature_c=Temperatures(**temperatures) if temperatures else None,
            throttling=values["throttling"],
            power_mode=values["power_mode"],
            energy_source=values["energy_source"],
        )
        return cls(
            machine=MachineInfo.from_dict(values),
            threads=values["threads"],
            engine=EngineInfo(**values["engine"]),
            conditions=conditions,
            address=values.get("address"),
            latency_ms_by_threads=values.get("latency_ms_by_threads"),
        )

    def to_dict(self) -> dict[str, Any]:
        values = {
            **self.machine.to_dict(),
            "threads": self.threads,
            "engine": asdict(self.engine),
            **self.conditions.to_dict(),
        }
        if self.latency_ms_by_threads:
            values["latency_ms_by_threads"] = self.latency_ms_by_threads
        if self.address is None:
            return values
        return {"address": self.address, **values}
