"""The wheel, and its install outside the checkout, with no extras and the lowest version of each dependency."""

import json
import os
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pillow_heif
import pytest
from PIL import Image

from tests.support.pages import engine_or_skip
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


def in_each_format(classes, folder):
    """Save a photo of each class as a JPEG, a HEIC and an AVIF."""
    pillow_heif.register_heif_opener()
    folder.mkdir()
    for source in classes.iterdir():
        for suffix in ("jpg", "heic", "avif"):
            Image.open(min(source.iterdir())).save(folder / f"{source.name}.{suffix}", quality=90)
    return folder


def lowest_versions(wheel):
    """Each requirement of the base install, such as `rich>=13`, as `rich==13`."""
    (metadata,) = (path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info"))
    base = [each for each in PathDistribution(metadata).requires if "extra ==" not in each]
    assert all(">=" in each for each in base), base
    return [each.replace(">=", "==") for each in base]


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
    pip = sys.executable, "-m", "pip", "--python", "env"
    output_of(*pip, "install", "--no-compile", "--only-binary", ":all:", wheel, *lowest_versions(wheel), cwd=folder)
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
def test_the_install_makes_a_phone_app(installed, bundle_of, tmp_path):
    engine_or_skip()
    built = json.loads(installed("edgeplant", "app", bundle_of(), "--out", tmp_path / "app", "--json"))
    assert Path(built["single_file"]).stat().st_size == built["single_file_bytes"] > built["model_bytes"]


@downloads
def test_the_install_predicts_profiles_and_runs_the_field_loop(installed, bundle_of, leaves, cli, tmp_path):
    def labels(lines):
        return [json.loads(line)["label"] for line in lines.splitlines()]

    bundle = bundle_of()
    log = tmp_path / "log"
    predict = "predict", bundle, in_each_format(leaves / "test", tmp_path / "photos"), "--json"
    expected = labels(cli(*predict).stdout)
    assert len(expected) == 12 and len(set(expected)) > 1
    assert labels(installed("edgeplant", *predict)) == expected
    profile = json.loads(installed("edgeplant", "profile", bundle, "--duration", "0.2s", "--json"))
    assert profile["latency_ms"]["p50"] > 0
    video = write_video(tmp_path / "rust.avi", held(leaf("rust"), 20))
    assert labels(installed("edgeplant", "field", "run", bundle, "--source", video, "--out", log, *TRUSTING))
    assert len(rows(log, "frames")) == 20
    installed("edgeplant", "field", "report", log)
    assert (log / "report.html").is_file()
