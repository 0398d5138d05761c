"""`devices selftest`, on each kind of device and install."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from edgeplant import workflows
from edgeplant.devices import selftest
from edgeplant.devices.device import Device, resolve_device
from edgeplant.devices.link import link_to
from edgeplant.runtime.agent.releases import runtime_files
from edgeplant.runtime.device_info import PackageReport
from edgeplant.runtime.errors import optional_packages
from edgeplant.runtime.selftest import running
from edgeplant.runtime.selftest.report import Report
from tests.support.base_install import base_install
from tests.support.stand_ins import plug_in_phone

TASKS = ("classify", "detect", "instances", "segment", "lesion-vote")


def outcomes(path):
    return {check["name"]: check["outcome"] for check in json.loads(path.read_text())["checks"]}


def check_engines(device, tmp_path):
    report = Report.at(tmp_path / "report.json")
    link = link_to(device)
    try:
        selftest.check_engines(report, link)
    finally:
        link.close()
    return outcomes(report.path)


def test_over_ssh_every_task_is_answered_and_the_file_does_not_name_the_device(server, tmp_path, monkeypatch):
    monkeypatch.setattr(selftest, "variants", lambda *_: [("onnxruntime", "int8")])
    found = check_engines(replace(resolve_device(server.address), engines=("onnxruntime",)), tmp_path)
    assert {found[f"{task} on onnxruntime in int8"] for task in TASKS} == {"passed"}
    assert resolve_device(server.address).address.host not in (tmp_path / "report.json").read_text()


def test_over_adb_the_models_run_and_their_answers_are_unchecked(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "CASES", running.CASES[::4])
    found = check_engines(resolve_device(plug_in_phone(tmp_path, monkeypatch)), tmp_path)
    assert found["classify on onnxruntime in int8"] == "unchecked"
    assert found["lesion-vote on onnxruntime in int8"] == "skipped"


def test_a_device_that_cannot_start_fails_with_a_report_from_the_base_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # which has no adb
    done = base_install("devices", "selftest", "--device", "adb", "--out", tmp_path / "report.json")
    assert done.returncode == 1 and f"attach {tmp_path / 'report.json'}" in done.stderr
    assert outcomes(tmp_path / "report.json") == {
        "reach the device": "failed",
        "import the training libraries": "skipped",
    }


@pytest.mark.parametrize(
    ("problem", "wanted", "outcome"),
    [("not installed", None, "skipped"), ("not installed", ["tensorrt"], "failed"), ("no libnvdla", None, "failed")],
)
def test_an_engine_may_be_absent_unless_it_is_wanted_but_never_broken(problem, wanted, outcome, tmp_path):
    report = Report.at(tmp_path / "report.json")
    running.check_packages(report, {"tensorrt": PackageReport(problem=problem)}, wanted)
    assert outcomes(report.path) == {"start tensorrt": outcome}


@pytest.mark.slow
def test_the_runtime_alone_tests_itself(tmp_path):
    for name, path in runtime_files():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(path.read_bytes())
    absent = [*optional_packages(), "click", "rich", "psutil", "PIL"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    command = [sys.executable, "-m", "edgeplant.runtime.selftest"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True)
    found = outcomes(tmp_path / "edgeplant-selftest.json")
    assert {found[f"{task} on onnxruntime in {each}"] for task in TASKS for each in ("fp32", "int8")} == {"passed"}


@pytest.mark.slow
def test_with_torch_it_trains_and_checks_real_exports(tmp_path):
    report = workflows.selftest(Device(engines=("onnxruntime",)), tmp_path / "report.json")
    found = outcomes(report.path)
    assert report.passed and set(found.values()) == {"passed"}
    assert {"train a step of instances", "train a classifier", "export it to onnxruntime in int8"} <= set(found)
