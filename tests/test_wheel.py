"""The wheel, and its install with no extras in a clean environment outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.scenes import TRUSTING, held, leaf, rows, write_video

ROOT = Path(__file__).resolve().parents[1]
SHIPPED = ("recipes", "devices", "calibration")
PYTHON = os.environ.get("EDGEPLANT_WHEEL_PYTHON")
downloads = pytest.mark.skipif(not PYTHON, reason="it downloads: set EDGEPLANT_WHEEL_PYTHON to a Python to install for")


def output_of(*command, cwd):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=clean, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_in(folder):
    files = (path for path in (ROOT / folder).rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(ROOT).as_posix() for path in files if not path.name.startswith(".")}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    output_of(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel):
    """Runs a program of a new environment that has the wheel."""
    folder = wheel.parent
    output_of(PYTHON, "-m", "venv", "--without-pip", "env", cwd=folder)
    output_of(sys.executable, "-m", "pip", "--python", "env", "install", "--no-compile", wheel, cwd=folder)
    return lambda program, *arguments: output_of(folder / "env" / "bin" / program, *arguments, cwd=folder)


def test_the_wheel_holds_every_module_page_and_shipped_file(wheel):
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    shipped = {f"edgeplant/shipped/{name}" for folder in SHIPPED for name in files_in(folder)}
    assert packed == files_in("edgeplant") | shipped
    assert "edgeplant/web/runtime/index.js" in packed


@downloads
def test_the_install_finds_its_shipped_files_and_brings_no_torch(installed):
    probe = f"""
import importlib.util
from edgeplant.store.shipped import shipped
assert importlib.util.find_spec("torch") is None
for folder in {SHIPPED}:
    print(*(path.name for path in shipped(folder).values() if "site-packages" in path.parts))
"""
    found = [set(line.split()) for line in installed("python", "-c", probe).splitlines()]
    assert found == [{path.name for path in (ROOT / folder).glob("*.yaml")} for folder in SHIPPED]


@downloads
def test_the_install_has_what_a_browser_needs(installed):
    probe = """
import edgeplant.web.engine_files, edgeplant.web.support
print(*(path.name for path in edgeplant.web.RUNTIME_FOLDER.iterdir() if "site-packages" in path.parts))
"""
    modules = {Path(name).name for name in files_in("edgeplant/web/runtime")}
    assert set(installed("python", "-c", probe).split()) == modules


@downloads
def test_the_install_predicts_profiles_and_runs_the_field_loop(installed, bundle_of, leaves, cli, tmp_path):
    def labels(lines):
        return [json.loads(line)["label"] for line in lines.splitlines()]

    bundle = bundle_of()
    log = tmp_path / "log"
    predict = "predict", bundle, leaves / "test", "--json"
    assert labels(installed("edgeplant", *predict)) == labels(cli(*predict).stdout)
    profile = json.loads(installed("edgeplant", "profile", bundle, "--duration", "0.2s", "--json"))
    assert profile["latency_ms"]["p50"] > 0
    video = write_video(tmp_path / "rust.avi", held(leaf("rust"), 20))
    assert labels(installed("edgeplant", "field", "run", bundle, "--source", video, "--out", log, *TRUSTING))
    assert len(rows(log, "frames")) == 20
    installed("edgeplant", "field", "report", log)
    assert (log / "report.html").is_file()
