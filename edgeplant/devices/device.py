"""A device as the user names it: a file, a shipped name, an address, or a name at an address."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

from edgeplant.runtime.agent.timing import Plan
from edgeplant.runtime.errors import EdgeplantError, require
from edgeplant.store.shipped import find_file

_AT = re.compile(
    r"(?:(?P<name>.+?)@)??(?P<address>(?:ssh://[^?]*|adb://[^?]*|adb|local)(?:\?.*)?)", re.IGNORECASE | re.DOTALL
)
_MEANT_AS_ADDRESS = re.compile(r"://|@[^/]*(?<!\.yaml)(?<!\.yml)$")  # such as pi@robot, as ssh itself takes it
_SSH = re.compile(r"(?:(?P<user>.+)@)?(?P<host>\[[^]]+]|[^:@/]+)(?::(?P<port>\d{1,5}))?/?", re.DOTALL)


@dataclass(frozen=True)
class Address:
    transport: str
    host: str = ""  # or a phone's serial
    user: str | None = None
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Address:
        transport, _, rest = text.strip().partition("://")
        if (transport := transport.lower()) == "adb" or (transport, rest) == ("local", ""):
            return cls(transport, unquote(rest))
        if transport != "ssh" or not (parts := _SSH.fullmatch(rest)) or int(parts["port"] or 22) not in range(1, 2**16):
            raise EdgeplantError("A device's address is local, ssh://USER@HOST:PORT, adb or adb://SERIAL.")
        if ":" in (parts["user"] or ""):
            raise EdgeplantError("A device's address takes no password. Install your key there with ssh-copy-id.")
        user, host = parts["user"] and unquote(parts["user"]), unquote(parts["host"].strip("[]"))
        for name in filter(None, (user, host)):
            # ssh pastes both into the shell commands of the user's configuration.
            if not re.fullmatch(r"\w[\w.:%@-]*", name):
                raise EdgeplantError(f"{name!r} cannot be a host's or user's name. Give it an alias in ~/.ssh/config.")
        return cls("ssh", host, user, int(parts["port"]) if parts["port"] else None)

    def __str__(self) -> str:
        host = f"[{self.host}]" if self.transport == "ssh" and ":" in self.host else self.host
        place = f"{self.user}@" * bool(self.user) + host + f":{self.port}" * bool(self.port)
        return f"{self.transport}://{place}" if place else self.transport


@dataclass(frozen=True)
class Device:
    """docs/devices.md explains each field."""

    name: str = "local"
    description: str | None = None
    address: Address | None = Address("local")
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
    cool_to_c: float = Plan.cool_to_c
    cool_timeout: float = Plan.cool_s
    timeout: float = Plan.patience_s
    build_timeout: float = Plan.build_s
    perf_test: Path | None = None

    def plan(self, **asked: Any) -> Plan:
        """How to measure here. What is asked for, unless it is None, wins over the file."""
        limits = self.cool_to_c, self.cool_timeout, self.timeout, self.build_timeout
        own = Plan(Plan.seconds, self.threads, self.camera, None, self.provider, *limits)
        return replace(own, **{key: value for key, value in asked.items() if value is not None})


def resolve_device(given: str | Path | Device | None) -> Device:
    """A bare address needs only the base install."""
    if given is None or isinstance(given, Device):
        return given or Device()
    parts = None if (is_file := Path(given).expanduser().is_file()) else _AT.fullmatch(str(given).strip())
    if parts is None and not is_file and _MEANT_AS_ADDRESS.search(str(given)):
        raise EdgeplantError(
            "--device takes a file, a shipped name, or an address: ssh://USER@HOST:PORT or adb://SERIAL."
        )
    name, (address, _, query) = (
        (parts["name"], parts["address"].partition("?")) if parts else (str(given), ("", "", ""))
    )
    values: dict[str, Any] = {"address": None}
    if name or query:
        path = find_file(name, "devices", "device") if name else None
        values |= require("edgeplant.store.device_settings").read_device(path, dict(parse_qsl(query)))
        name = path and path.stem
    reached = Address.parse(text) if (text := address or values["address"]) else None
    values.update(name=name or str(reached), address=reached)
    return Device(**values)


def resolve_text(given: str) -> str:
    """The same device from any working folder."""
    parts = None if Path(given).expanduser().is_file() else _AT.fullmatch(given)
    name = parts["name"] if parts else given
    return (
        given.replace(name, str(path.resolve()), 1) if name and (path := Path(name).expanduser()).is_file() else given
    )
