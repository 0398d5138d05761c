"""The loop as a systemd service: a unit that anyone may read, and a private file with every setting."""

from __future__ import annotations

import getpass
import json
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

from edgeplant.field.judging import judge_for
from edgeplant.field.log import LOG
from edgeplant.field.outlets import parse_broker, require_mqtt
from edgeplant.field.positions import open_locator, parse_gps
from edgeplant.field.ros import topic_in
from edgeplant.field.server import parse_listening
from edgeplant.field.settings import Settings
from edgeplant.field.sources import open_source
from edgeplant.field.state import State
from edgeplant.runtime import deployed
from edgeplant.runtime.engines import engine_spec
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.files import read_document, write_atomic
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.outputs import check_out

FORMAT_VERSION = 1
UNIT = "edgeplant-field.service"
SETTINGS = "field.json"
LOG_FOLDER = "field-log"
_UNIT_TEMPLATE = """\
[Unit]
Description=edgeplant field camera loop
After=network.target
StartLimitIntervalSec=0

[Service]
User={user}
WorkingDirectory={folder}
Environment={path}
ExecStart={python} -m edgeplant.field {settings}
Restart=on-failure
RestartSec=3
KillMode=mixed
TimeoutStopSec=20
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
"""


def check(bundle: Path, home: Path, wanted: dict[str, Any]) -> dict[str, Any]:
    """Refuse what the loop would, and return the settings to store. It runs on the device, before a release goes live.

    Paths start at the home folder, where a login does.
    """
    wanted = {"source": "0", "out": str(home / LOG_FOLDER)} | wanted
    settings = Settings(**{key: value for key, value in wanted.items() if key not in ("source", "out")})
    if "\n" in f"{home}{sys.executable}":
        raise EdgeplantError("systemd takes no path with a line break. Change deploy_to in the device file.")
    if settings.ros or topic_in(str(wanted["source"])) or topic_in(settings.gps or ""):
        raise EdgeplantError("The service has no ROS environment. Start `edgeplant field run` from a launch file.")
    os.chdir(Path.home())
    wanted["out"] = str(Path(wanted["out"]).expanduser().absolute())
    source = open_source(wanted["source"], settings)
    check_out(Path(wanted["out"]), [home / "releases", *source.inputs], LOG)
    if source.inputs:
        wanted["source"] = str(source.inputs[0].absolute())
    if locator := open_locator(settings, source, State(source.name)):
        locator.close()
    if settings.gps:
        gps = parse_gps(settings.gps)
        if gps.kind == "gpx":
            wanted["gps"] = str(Path(gps.place).expanduser().absolute())
    if settings.mqtt:
        parse_broker(settings.mqtt)
        require_mqtt()
    if settings.serve is not None:
        parse_listening(settings.serve, settings.token)
    _check_bundle(bundle, settings)
    return wanted


def check_installed(bundle: Path, home: Path) -> None:
    """Refuse a bundle with which the service that is already installed would not start."""
    stored = read_document(home / SETTINGS, FORMAT_VERSION)
    try:
        _check_bundle(bundle, Settings(healthy=tuple(stored.get("healthy", ())), provider=stored.get("provider")))
    except EdgeplantError as error:
        raise EdgeplantError(
            f"The service that {home / SETTINGS} sets up would not start with this bundle, so nothing was changed. "
            f"{error} Deploy it with --service and options that fit it."
        ) from error


def _check_bundle(bundle: Path, settings: Settings) -> None:
    manifest = read_manifest(bundle)
    judge_for(manifest.classes, manifest.produces, manifest.models[0].postprocess, settings)
    if settings.provider and not any(engine_spec(model.engine).takes_provider for model in manifest.models):
        raise EdgeplantError(f"The provider {settings.provider} is not for the bundle's engine.")


def write(home: Path, wanted: dict[str, Any]) -> dict[str, Any]:
    """Write the unit and its settings. Return their paths and the log's, and the commands that start it."""
    document = {"format_version": FORMAT_VERSION, **wanted, "bundle": str(home / "current" / "bundle")}
    with tempfile.NamedTemporaryFile("w", dir=home, delete=False) as file:  # private from its first byte
        try:
            json.dump(document, file, indent=2)
            file.flush()
            os.fsync(file.fileno())
            Path(file.name).replace(home / SETTINGS)
        finally:
            Path(file.name).unlink(missing_ok=True)
    unit = _UNIT_TEMPLATE.format(
        user=_user(),
        folder=str(home / "current").replace("%", "%%"),
        path=_quoted(f"PYTHONPATH={home / 'current'}"),
        python=_program(sys.executable),
        settings=_quoted(str(home / SETTINGS)).replace("$", "$$"),
    )
    write_atomic(home / UNIT, unit)
    service = {
        "unit": str(home / UNIT),
        "settings": str(home / SETTINGS),
        "log": wanted["out"],
        "start": [
            f"sudo cp {shlex.quote(str(home / UNIT))} /etc/systemd/system/",
            "sudo systemctl daemon-reload",
            f"sudo systemctl enable {UNIT}",
            f"sudo systemctl restart {UNIT}",
        ],
    }
    return {"service": service}


def read_settings(path: Path) -> dict[str, Any]:
    """Return the arguments of `run`. Unless the file says otherwise, the engine is set as it was checked."""
    stored = read_document(path, FORMAT_VERSION)
    release = read_document(Path(stored["bundle"]).with_name(deployed.RECORD), deployed.FORMAT_VERSION)
    if deployed.THREAD_TIMINGS in release:
        release["threads"] = None  # the bundle takes them by itself, and the loop may then spare some for its decoder
    settings = {key: release[key] for key in ("threads", "provider")} | stored
    return {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # it has no name, as in a container
        return str(os.getuid())


def _program(path: str) -> str:
    """systemd refuses a program whose path has a quote or a backslash, however that is escaped. A shell takes it."""
    if re.search(r"""['"\\\x00-\x1f]""", path):
        return " ".join(["/bin/sh -c", _quoted('exec "$$@"'), "-", _quoted(path).replace("$", "$$")])
    return _quoted(path)


def _quoted(word: str) -> str:
    """Quote a word for a systemd unit."""
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
