"""Deployments that meet a dropped link, an installed service or an odd path."""

import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from edgeplant import EdgeplantError
from edgeplant.devices.device import resolve_device
from edgeplant.devices.link import LinkError, link_to
from edgeplant.field import service
from edgeplant.runtime.child import Child
from tests.support import servers


@pytest.fixture
def home(tmp_path):
    return tmp_path / "deployed"


@pytest.fixture
def link(home, tmp_path):
    (tmp_path / "device.yaml").write_text(f"{{format_version: 1, address: local, threads: 1, deploy_to: {home}}}")
    with closing(link_to(resolve_device(tmp_path / "device.yaml"))) as opened:
        yield opened


def drop_once(monkeypatch, method, after):
    """Have the agent end just before it gets such a request, or just after it has done that."""
    ask = Child.ask

    def ask_and_drop(child, request, *more):
        if request["method"] != method:
            return ask(child, request, *more)
        monkeypatch.setattr(Child, "ask", ask)
        if after:
            ask(child, request, *more)
        return ask(child, {"method": "put", "digest": None}, *more)  # which it dies of

    monkeypatch.setattr(Child, "ask", ask_and_drop)


def test_after_a_dropped_link_deploy_says_what_the_device_has(link, home, bundle_of, monkeypatch):
    drop_once(monkeypatch, "deploy", after=True)
    first = link.deploy(bundle_of())
    assert first["release"] == (home / "current").resolve().name
    drop_once(monkeypatch, "deploy", after=False)
    with pytest.raises(LinkError, match=f"Nothing was switched, and it still has release {first['release']}"):
        link.deploy(bundle_of())


def test_no_switch_goes_to_a_bundle_that_the_installed_service_refuses(link, home, bundle_of, tmp_path):
    other = shutil.copytree(bundle_of(), tmp_path / "other", copy_function=shutil.copyfile)
    manifest = other / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"healthy"', '"sound"'))
    link.deploy(bundle_of())
    current = link.deploy(other, {"healthy": ["sound"]})["release"]
    for switch in (lambda: link.deploy(bundle_of()), link.roll_back):
        with pytest.raises(EdgeplantError, match=r"would not start with this bundle.*no class 'sound'"):
            switch()
        assert (home / "current").resolve().name == current


@pytest.mark.parametrize("name", ["o'brien's", 'a "b" 100% $HOME', "back\\slash"])
def test_systemd_takes_the_unit_whatever_its_paths_hold(tmp_path, monkeypatch, name):
    home = tmp_path / name
    (home / "current").mkdir(parents=True)
    python = home / "python"
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$0" "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    unit = Path(shutil.copy(service.write(home, {"out": "log"})["service"]["unit"], tmp_path))
    verified = subprocess.run([servers.program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert (verified.returncode, verified.stderr) == (0, "")
    command = unit.read_text().partition("ExecStart=")[2].partition("\n")[0].replace("%%", "%").replace("$$", "$")
    words = subprocess.check_output(shlex.split(command), text=True).splitlines()
    assert words == [str(python), "-m", "edgeplant.field", str(home / "field.json")]
