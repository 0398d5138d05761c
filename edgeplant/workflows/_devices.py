"""`devices list` and `devices check`."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Any

from edgeplant.devices.device import Device, resolve_device
from edgeplant.devices.link import link_to
from edgeplant.store.shipped import shipped


def list_devices() -> list[Device]:
    """Return the devices of the shipped device files."""
    return [resolve_device(path) for path in shipped("devices").values()]


def check_device(device: str | Path | Device) -> dict[str, Any]:
    """Survey a device: its `machine`, `packages` and `sensors`, the `engines` that work, and the others' `problems`."""
    resolved = resolve_device(device)
    with closing(link_to(resolved)) as link:
        survey = link.survey()
    return {
        "device": resolved.name,
        "address": str(resolved.address),
        **survey.to_dict(),
        "engines": survey.engines(resolved),
        "problems": survey.problems(resolved),
    }
