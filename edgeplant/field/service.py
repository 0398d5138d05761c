"""The loop as a systemd service: a unit that anyone may read, and a private file with every setting."""

from __future__ import annotations

import getpass
import json
import os
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

from edgeplant.field.judging import judge_for
from edgeplant.field.log import LOG
from edgeplant.field.outlets import parse_broker, require_mqtt
from edgeplant.field.positions import open_locator, parse_gps
from edgeplant.field.server import parse_listening
from edgeplant.field.settings import Settings
from edgeplant.field.sources import open_source
from edgeplant.field.state import State
from edgeplant.runtime import deployed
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
    os.chdir(Path.home())
    wanted["out"] = str(Path(wanted["out"]).expanduser().absolute())
    source = open_source(wanted["source"], settings)
    check_out(Path(wanted["out"]), [home / "releases", *source.inputs], LOG)
    if source.inputs:
        wanted["source"] = str(source.inputs[0].absolute())
    if settings.gps:
        open_locator(settings, source, State(source.name)).close()
        gps = parse_gps(settings.gps)
        if gps.kind == "gpx":
            wanted["gps"] = str(Path(gps.place).expanduser().absolute())
    if settings.mqtt:
        parse_broker(settings.mqtt)
        require_mqtt()
    if settings.serve is not None:
        parse_listening(settings.serve, settings.token)
    manifest = read_manifest(bundle)
    judge_for(manifest.classes, manifest.produces, manifest.models[0].postprocess, settings)
    return wanted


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
        user=getpass.getuser(),
        folder=str(home / "current").replace("%", "%%"),
        path=_quoted(f"PYTHONPATH={home / 'current'}"),
        python=_quoted(sys.executable),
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


def _quoted(word: str) -> str:
    """Quote a word for a systemd unit."""
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
