"""`deploy`: install a bundle on a device, or go back to the one before."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from edgeplant.devices.deployment import require_passed_gate
from edgeplant.devices.device import Device, resolve_device
from edgeplant.devices.link import link_to
from edgeplant.workflows._arguments import Location


def deploy(
    bundle: Location, device: str | Path | Device, force: bool = False, service: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Copy a bundle and the runtime, check them there, and switch over. Returns the `folder` and the `release`.

    `service` holds arguments of `edgeplant.field.run`. With it, a systemd unit for that loop is written there too.
    """
    if not force:
        require_passed_gate(Path(bundle))
    with closing(link_to(resolve_device(device))) as link:
        return link.deploy(Path(bundle).expanduser(), service)


def roll_back(device: str | Path | Device) -> dict[str, Any]:
    """Switch to the deployment before the present one, which then takes that one's place."""
    with closing(link_to(resolve_device(device))) as link:
        return link.roll_back()
