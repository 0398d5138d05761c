"""This machine as a device."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from edgeplant.devices.agent_link import AgentLink
from edgeplant.devices.bootstrap import start_agent
from edgeplant.devices.device import Device
from edgeplant.devices.link import link_to
from edgeplant.runtime.child import Child, module_command
from edgeplant.runtime.profile import Profile


class LocalLink(AgentLink):
    """An agent in a child process: of this very edgeplant, unless the device names another Python or folder."""

    def start(self) -> Child:
        if self.device.python is None and self.device.folder is None:
            return Child(module_command("edgeplant.runtime.agent"), "agent")
        return start_agent(self.device, _command)


def _command(python: str, code: str) -> list[str]:
    return [str(Path(python).expanduser()), "-c", code]


def time_bundles(
    bundles: Sequence[Path], seconds: float, threads: int | None = None, frame_wh: tuple[int, int] | None = None
) -> list[Profile]:
    """Time each bundle on this machine for `seconds`, in turns, on frames of one size."""
    device = Device()
    with closing(link_to(device)) as link:
        return link.measure(bundles, device.plan(seconds=seconds, threads=threads, frame_wh=frame_wh))
