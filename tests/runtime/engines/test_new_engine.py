"""A new engine is two modules, one row and, for INT8, one preset. They are added to a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import edgeplant

ROOT = Path(__file__).resolve().parents[3]
DUMMY = Path(__file__).with_name("dummy")
# Its name, its package's names and its modules' names all differ.
ROW = """
    EngineSpec(
        name="dummy",
        title="Dummy",
        package=Package("abacus_interpreter", pip_name="abacus-runtime"),
        runtime_module="edgeplant.runtime.engines.counting_frame",
        converter_module="edgeplant.compress.converters.beads",
        precisions={"fp32": (), "int8": ()},
        input_format=InputFormat(dtype="float32", layout="NCHW"),
    ),"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    for folder in ("edgeplant", "calibration", "recipes", "devices"):
        shutil.copytree(ROOT / folder, root / folder)
    shutil.copy(DUMMY / "runtime_module.py", root / "edgeplant/runtime/engines/counting_frame.py")
    shutil.copy(DUMMY / "converter_module.py", root / "edgeplant/compress/converters/beads.py")
    table = root / "edgeplant/runtime/engines/table.py"
    table.write_text(table.read_text().replace("_ROWS = (", f"_ROWS = ({ROW}"))
    preset = (ROOT / "calibration/onnxruntime-x86-avx2.yaml").read_text()
    (root / "calibration/dummy.yaml").write_text(preset.replace("onnxruntime", "dummy"))
    (root / "site-packages").mkdir()
    shutil.copy(DUMMY / "abacus_interpreter.py", root / "site-packages")
    return root


def command(project, *arguments, installed=True, code=0):
    paths = [project, project / "site-packages"] if installed else [project]
    done = subprocess.run(
        [sys.executable, "-m", "edgeplant", *map(str, arguments)],
        cwd=project,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stderr
    return done


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_it_exports_predicts_and_is_timed(precision, project, run, bundle_of, leaves, tmp_path):
    folder = tmp_path / "bundle"
    flags = ["--engine", "dummy", "--precision", precision, "--max-drop", 10]
    command(project, "export", run.folder, "--out", folder, *flags)
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["models"][0]["input"] == {"size_wh": [32, 32], "dtype": "float32", "layout": "NCHW"}
    assert manifest["format_version"] == 2  # which a reader that ignores dtype and layout refuses
    assert manifest["provenance"]["stand_in"] is None

    photos = sorted(leaves.glob("test/*/*.jpg"))[::5]
    reference = edgeplant.load(bundle_of(precision="fp32"))
    lines = command(project, "predict", folder, *photos, "--json").stdout.splitlines()
    for photo, line in zip(photos, lines, strict=True):
        expected = reference.predict(photo)
        assert json.loads(line)["label"] == expected.label
        if precision == "fp32":
            assert json.loads(line)["confidence"] == pytest.approx(expected.confidence, abs=1e-3)

    profile = json.loads(command(project, "profile", folder, "--duration", "0.2s", "--json").stdout)
    assert (profile["engine"], profile["device"]["engine"]["version"]) == ("dummy", "7.0")
    assert profile["answer_difference"] < 1e-3
    refused = command(project, "predict", folder, photos[0], installed=False, code=1)
    assert 'pip install "abacus-runtime"' in refused.stderr


def test_a_device_reports_it_or_how_to_install_it(project):
    report = json.loads(command(project, "devices", "check", "local", "--json").stdout)
    assert report["packages"]["dummy"] == {"version": "7.0", "providers": ["CPU"], "precisions": ["fp32", "int8"]}
    assert report["engines"][-1] == "dummy"
    report = json.loads(command(project, "devices", "check", "local", "--json", installed=False).stdout)
    assert "pip install abacus-runtime" in report["problems"]["dummy"]
