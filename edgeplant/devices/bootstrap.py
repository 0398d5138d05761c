"""Starting the agent in a Python that has no edgeplant: our runtime is sent to it once, and kept by its hash."""

from __future__ import annotations

import base64
import io
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from edgeplant.devices.device import Device
from edgeplant.runtime.agent.releases import runtime_digest, runtime_files
from edgeplant.runtime.child import Child, ChildDiedError, ChildTimeoutError
from edgeplant.runtime.errors import DeviceError

START_S = 30.0  # the time limit on each step of starting


def python_of(device: Device) -> str:
    """Return the command that starts the device's Python."""
    if device.python:
        return device.python
    return "python3"


def _no_python(device: Device, error: ChildDiedError | ChildTimeoutError) -> DeviceError:
    cause = str(error).rstrip(".")
    return DeviceError(f"{device.name} cannot run {python_of(device)}. {cause}. Set python in the device file.")


def start_agent(
    device: Device,
    command: Callable[[str, str], Sequence[str]],
    explain: Callable[[Device, ChildDiedError | ChildTimeoutError], DeviceError] = _no_python,
) -> Child:
    """Start the agent on a device, and send it our runtime if it lacks this version.

    `command` takes a Python and a line of code, and returns the host's command that runs the code there. Nothing in
    the code is special to a shell. `explain` turns a failure to start into the error that the user sees.
    """
    stub = base64.b64encode(Path(__file__).with_name("stub.py").read_bytes()).decode()
    arguments = command(python_of(device), f'import base64; exec(base64.b64decode("{stub}"))')
    try:
        agent = Child(arguments, "connection")
    except OSError as error:
        problem = f"{arguments[0]} cannot be started: {error.strerror}"
        raise DeviceError(f"{problem}. Install it, or correct its path.") from error
    try:
        answer = agent.ask({"folder": device.folder, "runtime": runtime_digest()}, START_S)
        if answer["missing"]:
            agent.ask({"zip": base64.b64encode(_zipped_runtime()).decode()}, START_S)
    except (ChildDiedError, ChildTimeoutError) as error:
        raise explain(device, error) from error
    except DeviceError as error:
        agent.close()
        raise DeviceError(f"{device.name}: {error}") from error
    return agent


def _zipped_runtime() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, path in runtime_files():
            archive.writestr(name, path.read_bytes())
    return buffer.getvalue()
