"""Everything that derives from the table of engines agrees with it."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from edgeplant import EdgeplantError, workflows
from edgeplant.runtime.agent import survey
from edgeplant.runtime.engines.spec import BASE_INSTALL, Precision
from edgeplant.runtime.engines.table import BASE_PACKAGES, ENGINES, by_preference, engine_packages, fp16_pays
from edgeplant.runtime.errors import missing_package
from edgeplant.store.model_settings import ExportSettings
from edgeplant.store.section import validate

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # which pytest brings

ROOT = Path(__file__).resolve().parents[3]
RELEASED = ("onnxruntime", "openvino", "tensorrt")


@pytest.mark.parametrize("spec", ENGINES.values(), ids=ENGINES)
def test_a_row_names_things_that_exist(spec):
    assert spec.name == spec.name.lower()
    assert importlib.util.find_spec(spec.runtime_module)
    assert importlib.util.find_spec(spec.converter_module)
    assert set(spec.precisions) <= set(get_args(Precision))
    if spec.host_stand_in:
        assert ENGINES[spec.host_stand_in].host_stand_in is None


@pytest.mark.parametrize("package", [*BASE_PACKAGES, *engine_packages().values()], ids=lambda each: each.import_name)
def test_the_line_that_a_missing_package_gives_installs_it(package):
    assert str(missing_package(package.import_name)).endswith(f'pip install "{package.requirement}"')
    if package.extra is None:
        return
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = {BASE_INSTALL: project["dependencies"], **project["optional-dependencies"]}
    assert package.pip_name in [re.match(r"[\w.-]+", line)[0] for line in extras[package.extra]]


def test_recipes_take_the_tables_engines_and_list_them_when_given_another():
    for name in ENGINES:
        assert ExportSettings(engine=name.upper()).engine == name
    *others, last = map(repr, ENGINES)
    with pytest.raises(EdgeplantError, match=f"engine: Input should be {', '.join(others)} or {last}, got 'abacus'"):
        validate(ExportSettings, {"engine": "abacus"}, "recipe")


def test_a_survey_covers_every_engine_in_order_of_preference():
    preferred = [spec.name for spec in by_preference()]
    assert list(workflows.check_device("local")["packages"]) == ["numpy", "cv2", *preferred]
    assert [name for name in preferred if name in RELEASED] == ["tensorrt", "openvino", "onnxruntime"]


def test_a_device_without_numpy_can_be_surveyed():
    code = "import sys; sys.modules.update(numpy=None, cv2=None); import edgeplant.runtime.agent.survey"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_jetpack_and_termux_get_their_own_packages(monkeypatch, tmp_path):
    monkeypatch.setattr(survey, "_JETPACK_RELEASE", tmp_path)
    assert survey.install_line(ENGINES["tensorrt"].package) == "sudo apt install python3-libnvinfer"
    assert "pip install onnxruntime" in survey.install_line(ENGINES["onnxruntime"].package)
    monkeypatch.setattr(sys, "prefix", "/data/data/com.termux/files/usr")
    assert survey.install_line(ENGINES["onnxruntime"].package) == "pkg install python-onnxruntime"
    assert survey.install_line(ENGINES["openvino"].package) is None


@pytest.mark.parametrize(
    ("engine", "provider", "pays"),
    [("tensorrt", None, True), ("openvino", "gpu.1", True), ("openvino", "NPU", True), ("openvino", None, False)],
)
def test_fp16_pays_only_on_an_accelerator(engine, provider, pays):
    assert fp16_pays(["onnxruntime", engine], provider) == pays
