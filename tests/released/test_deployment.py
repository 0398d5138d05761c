"""A device that a released commit deployed to goes on working: its service's settings, its folders and its way back."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from edgeplant import workflows
from edgeplant.devices.deployment import require_passed_gate
from edgeplant.runtime.errors import EdgeplantError
from tests.support.released import for_each, read_json
from tests.support.scenes import rows

ROOT = Path(__file__).resolve().parents[2]
RUNTIME = ("edgeplant/__init__.py", "edgeplant/runtime", "edgeplant/field")
OLD_RELEASE = "20260101-000000-abcdefgh"
# Every key of a version 1 field.json, but for the paths.
SERVICE_SETTINGS = {
    "format_version": 1,
    "duration": 60.0,
    "max_fps": None,
    "watch": False,
    "live": False,
    "size_wh": None,
    "stall": None,
    "start": None,
    "time_shift": None,
    "gps": None,
    "max_fix_age": 2.0,
    "min_confidence": 0.5,
    "healthy": ["healthy"],
    "check_quality": False,
    "max_disk_mb": 100.0,
    "mqtt": None,
    "serve": None,
    "token": None,
    "threads": 1,
    "provider": None,
}


def copy_runtime(commit, folder):
    """Copy a commit's own runtime into a folder. A checkout without that history has only its present one to give."""
    archive = subprocess.run(["git", "archive", "--format=zip", commit, *RUNTIME], cwd=ROOT, capture_output=True)
    if archive.returncode == 0:
        zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)
    else:
        shutil.copytree(ROOT / "edgeplant", folder / "edgeplant")


@pytest.fixture
def home(release, tmp_path):
    """The folder that version 1 of `deploy --service` leaves on a device."""
    home = tmp_path / "edgeplant-deployed"
    deployed = home / "releases" / OLD_RELEASE
    bundle = shutil.copytree(release / "study" / "best", deployed / "bundle")
    copy_runtime(release.name, deployed)
    digest = hashlib.sha256((bundle / "manifest.json").read_bytes()).hexdigest()
    record = {"format_version": 1, "manifest_sha256": digest, "runtime": "0" * 16, "provider": None, "threads": 1}
    (deployed / "release.json").write_text(json.dumps(record))
    (home / "current").symlink_to(deployed.relative_to(home))
    paths = {"source": release / "photos", "out": home / "field-log", "bundle": home / "current" / "bundle"}
    (home / "field.json").write_text(json.dumps(SERVICE_SETTINGS | paths, default=str))
    return home


def run_service(home):
    """Run what the installed systemd unit does, and return the labels that it prints."""
    current = home / "current"
    command = [sys.executable, "-m", "edgeplant.field", home / "field.json"]
    environment = os.environ | {"PYTHONPATH": str(current)}
    done = subprocess.run(command, cwd=current, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return {json.loads(line)["label"] for line in done.stdout.splitlines()}


@for_each("release")
def test_a_bundle_that_passed_its_gate_with_an_map_of_0_does_not_deploy_alone_or_in_a_vote(release, tmp_path):
    require_passed_gate(release / "segment")
    workflows.compose(release / "instances", release / "study" / "best", tmp_path / "vote")
    for bundle in (release / "instances", tmp_path / "vote"):
        with pytest.raises(EdgeplantError, match=r"no better than chance, with val mAP50 0\.0%"):
            require_passed_gate(bundle)


@for_each("release")
def test_a_new_deployment_runs_under_the_old_service_and_rolls_back_to_the_old_runtime(release, home, tmp_path):
    device = tmp_path / "device.yaml"
    device.write_text(json.dumps({"format_version": 1, "address": "local", "deploy_to": str(home)}))
    settings = read_json(home / "field.json")

    deployed = workflows.deploy(release / "vote", device)
    assert deployed["previous"] == OLD_RELEASE
    assert (home / "current").resolve() == home.resolve() / "releases" / deployed["release"]
    assert read_json(home / "current" / "bundle" / "manifest.json")["task"] == "lesion-vote"
    assert read_json(home / "field.json") == settings
    assert "rust" in run_service(home)

    assert workflows.roll_back(device)["release"] == OLD_RELEASE
    assert (home / "current").resolve().name == OLD_RELEASE
    assert "rust" in run_service(home)
    assert len(rows(home / "field-log", "sessions")) == 2
