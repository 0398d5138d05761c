"""A device as the user names it: a file, a shipped name, an address, or a name at an address."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from edgeplant.devices.transports import DEFAULT_SCHEME, TRANSPORTS, address_forms, url_forms
from edgeplant.runtime.agent.timing import TimingPlan
from edgeplant.runtime.errors import EdgeplantError, missing_package
from edgeplant.store.shipped import find_file

_MEANT_AS_ADDRESS = re.compile(r"://|@[^/]*(?<!\.yaml)(?<!\.yml)$")  # such as pi@robot, as ssh itself takes it


@dataclass(frozen=True)
class Address:
    """Where a device is: the scheme of a transport, and the place that follows it."""

    transport: str
    host: str = ""  # or whatever else names a device on this transport, such as a phone's serial
    user: str | None = None
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Address:
        scheme, _, place = text.strip().partition("://")
        spec = TRANSPORTS.get(scheme.lower())
        address = None
        if spec and spec.bare and not place:
            address = cls(spec.scheme)
        elif spec and spec.place and place:
            address = spec.link_class().parse_place(spec.scheme, place)
        if address is None:
            raise EdgeplantError(f"A device's address is {address_forms()}.")
        return address

    @property
    def place(self) -> str:
        """The text after `scheme://`, which is empty for a bare scheme."""
        return TRANSPORTS[self.transport].link_class().format_place(self)

    def __str__(self) -> str:
        if place := self.place:
            return f"{self.transport}://{place}"
        return self.transport


@dataclass(frozen=True)
class Device:
    """A device's settings. Every field but `name` is a key of a device file, which docs/devices.md explains."""

    name: str = DEFAULT_SCHEME
    description: str | None = None
    address: Address | None = Address(DEFAULT_SCHEME)
    python: str | None = None
    engines: tuple[str, ...] | None = None
    provider: str | None = None
    threads: int | None = None
    camera: tuple[int, int] | None = None
    cpu_kind: str | None = None
    calibration: str | None = None
    folder: str | None = None
    cache_mb: float = 1024
    deploy_to: str = "~/edgeplant-deployed"
    cool_to_c: float = TimingPlan.cool_to_c
    cool_timeout: float = TimingPlan.cool_s
    timeout: float = TimingPlan.patience_s
    build_timeout: float = TimingPlan.build_s
    wait_timeout: float = TimingPlan.wait_s
    perf_test: Path | None = None

    @property
    def short_name(self) -> str:
        """The name, without the scheme if it is only the address of a host."""
        if self.address and self.name == str(self.address) and not TRANSPORTS[self.address.transport].bare:
            return self.address.place
        return self.name

    def plan(self, **asked: Any) -> TimingPlan:
        """Return the plan for timing on this device. A field that is asked for, unless as None, wins over the file."""
        own = TimingPlan(
            threads=self.threads,
            frame_wh=self.camera,
            provider=self.provider,
            cool_to_c=self.cool_to_c,
            cool_s=self.cool_timeout,
            patience_s=self.timeout,
            build_s=self.build_timeout,
            wait_s=self.wait_timeout,
        )
        return replace(own, **{key: value for key, value in asked.items() if value is not None})


@dataclass(frozen=True)
class _Parts:
    """The parts of `NAME@ADDRESS?QUERY`. Those that were not typed are empty."""

    name: str
    address: str = ""
    query: str = ""


def resolve_device(given: str | Path | Device | None) -> Device:
    """Return the device that `--device` names, or this machine for None. A bare address needs only the base install."""
    if given is None:
        return Device()
    if isinstance(given, Device):
        return given
    parts = _split(str(given))
    if not parts.address and not _is_file(parts.name) and _MEANT_AS_ADDRESS.search(parts.name):
        raise EdgeplantError(f"--device takes a file, a shipped name, or an address: {url_forms()}.")

    path = find_file(parts.name, "devices", "device") if parts.name else None
    settings = {}
    if path or parts.query:
        settings = _read_settings(path, dict(parse_qsl(parts.query)))
    address_text = settings.pop("address", None)
    if parts.address:
        address_text = parts.address
    address = Address.parse(address_text) if address_text else None
    return Device(name=path.stem if path else str(address), address=address, **settings)


def resolve_text(given: str) -> str:
    """Make the file in a `--device` text absolute, so that it names the same device from any working folder."""
    name = _split(given).name
    if not _is_file(name):
        return given
    return given.replace(name, str(Path(name).expanduser().resolve()), 1)


def _split(given: str) -> _Parts:
    if _is_file(given):
        return _Parts(given)
    forms = [f"{re.escape(spec.scheme)}://[^?]*" for spec in TRANSPORTS.values() if spec.place]
    forms += [re.escape(spec.scheme) for spec in TRANSPORTS.values() if spec.bare]
    pattern = rf"(?:(?P<name>.+?)@)??(?P<address>{'|'.join(forms)})(?:\?(?P<query>.*))?"
    if found := re.fullmatch(pattern, given.strip(), re.IGNORECASE | re.DOTALL):
        return _Parts(**found.groupdict(default=""))
    return _Parts(given)


def _is_file(name: str) -> bool:
    return Path(name).expanduser().is_file()


def _read_settings(path: Path | None, changes: dict[str, str]) -> dict[str, Any]:
    try:
        from edgeplant.devices.device_file import read_device_file
    except ModuleNotFoundError as error:  # the base install has neither pydantic nor YAML
        raise missing_package(str(error.name)) from error
    return read_device_file(path, changes)
