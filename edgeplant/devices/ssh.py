"""A device behind the system's `ssh`, with the user's own configuration, keys and known hosts.

One connection carries everything: the agent at its far end takes the files and starts the runners.
"""

from __future__ import annotations

import re
import shlex
from urllib.parse import unquote

from edgeplant.devices.agent_link import AgentLink
from edgeplant.devices.bootstrap import START_S, python_of, start_agent
from edgeplant.devices.device import Address, Device
from edgeplant.devices.link import LinkError
from edgeplant.runtime.child import Child, ChildDiedError, ChildTimeoutError
from edgeplant.runtime.errors import DeviceError, EdgeplantError

# Nobody answers a prompt in mid-search, and a dead link must show within half a minute.
_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=6",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
)
_SSH_FAILED = 255  # any other code is the remote command's
_PLACE = re.compile(r"(?:(?P<user>.+)@)?(?P<host>\[[^]]+]|[^:@/]+)(?::(?P<port>\d{1,5}))?/?", re.DOTALL)
_PORTS = range(1, 2**16)


class SshLink(AgentLink):
    """An agent at the far end of one `ssh` connection."""

    @staticmethod
    def parse_place(scheme: str, place: str) -> Address | None:
        parts = _PLACE.fullmatch(place)
        if parts is None:
            return None
        port = int(parts["port"]) if parts["port"] else None
        if port is not None and port not in _PORTS:
            return None
        user = None
        if parts["user"]:
            if ":" in parts["user"]:
                raise EdgeplantError("A device's address takes no password. Install your key there with ssh-copy-id.")
            user = unquote(parts["user"])
        host = unquote(parts["host"].strip("[]"))
        for name in (user, host):
            # ssh pastes both into the shell commands of the user's configuration.
            if name and not re.fullmatch(r"\w[\w.:%@-]*", name):
                raise EdgeplantError(f"{name!r} cannot be a host's or user's name. Give it an alias in ~/.ssh/config.")
        return Address(scheme, host, user, port)

    @staticmethod
    def format_place(address: Address) -> str:
        place = address.host
        if ":" in place:  # IPv6
            place = f"[{place}]"
        if address.user:
            place = f"{address.user}@{place}"
        if address.port:
            place = f"{place}:{address.port}"
        return place

    def start(self) -> Child:
        return start_agent(self.device, self._command, _explain)

    def _command(self, python: str, code: str) -> list[str]:
        flags = [f"-o{option}" for option in _OPTIONS]
        if self.address.user:
            flags.append(f"-l{self.address.user}")
        if self.address.port:
            flags.append(f"-p{self.address.port}")
        return ["ssh", "-T", *flags, "--", self.address.host, f"{_quote_program(python)} -c {shlex.quote(code)}"]


def _quote_program(path: str) -> str:
    """Quote a program's path for the remote shell, which is to expand a leading `~/` and nothing else."""
    if path.startswith("~/"):
        return "~/" + shlex.quote(path.removeprefix("~/"))
    if path.startswith("-"):  # or the shell would take it for an option
        return shlex.quote(f"./{path}")
    return shlex.quote(path)


def _explain(device: Device, error: ChildDiedError | ChildTimeoutError) -> DeviceError:
    """Turn the way in which `ssh` failed into a message with its remedy."""
    where = device.address
    if isinstance(error, ChildTimeoutError):
        return LinkError(f"{where} did not answer within {START_S:.0f} s. Check that it is on, and not overloaded.")
    said = error.last_line.rstrip(".")
    if error.code != _SSH_FAILED:
        return DeviceError(f"{where} cannot run {python_of(device)} ({said}). Set python in the device file.")
    if "IDENTIFICATION HAS CHANGED" in error.stderr:
        return DeviceError(f"The host key of {where} has changed. Connect with ssh by hand, and read its warning.")
    if "Host key verification failed" in error.stderr:
        return DeviceError(
            f"The host key of {where} is not known. Connect once with ssh by hand, to check and accept it."
        )
    if "Permission denied (" in error.stderr or "authentication failures" in error.stderr:
        return DeviceError(f"{where} refused your key. Install it with ssh-copy-id, or unlock it with ssh-add.")
    return LinkError(f"{where} cannot be reached ({said}). Check the address, and that it is on and runs sshd.")
