"""`deploy`, and `devices list` and `check`."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edgeplant.devices.device import Device, resolve_device
from edgeplant.devices.link import link_to
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.manifest import read_manifest
from edgeplant.store.shipped import shipped


def deploy(
    bundle: str | Path, device: str | Path | Device, force: bool = False, service: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Copy a bundle and the runtime, check them there, and switch over. Returns the `folder` and the `release`.

    `service` holds arguments of `edgeplant.field.run`. With it, a systemd unit for that loop is written there too.
    """
    folder = Path(bundle).expanduser()
    if not force and not ((gate := read_manifest(folder).gate) and gate["passed"]):
        raise EdgeplantError(f"{bundle} has not passed its gate against FP32. Export it anew, or deploy with --force.")
    with closing(link_to(resolve_device(device))) as link:
        return link.deploy(folder, None if service is None else json.loads(json.dumps({**service}, default=str)))


def roll_back(device: str | Path | Device) -> dict[str, Any]:
    """Switch to the deployment before the present one, which then takes that one's place."""
    with closing(link_to(resolve_device(device))) as link:
        return link.deploy(None)


def list_devices() -> list[Device]:
    return list(map(resolve_device, shipped("devices").values()))


def check_device(device: str | Path | Device) -> dict[str, Any]:
    """What answers: its `machine`, `packages` and `sensors`, the `engines` that work, and the others' `problems`."""
    with closing(link_to(resolved := resolve_device(device))) as link:
        survey = link.survey()
    wanted = resolved.engines or [name for name in ("onnxruntime", "openvino", "tensorrt") if name in survey.packages]
    problems = {name: problem for name in wanted if (problem := survey.problem(name, resolved))}
    names = {"device": resolved.name, "address": str(resolved.address)}
    return {**names, **asdict(survey), "engines": survey.engines(resolved), "problems": problems}
