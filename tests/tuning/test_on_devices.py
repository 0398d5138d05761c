"""A search for a device: its space, and a link that drops."""

import pytest

from edgeplant import EdgeplantError, workflows
from edgeplant.devices import retry
from edgeplant.devices.device import resolve_device
from edgeplant.devices.survey import Survey
from edgeplant.pipeline.export.device_target import DeviceTarget
from edgeplant.runtime.device_info import MachineInfo, PackageReport, SensorReport
from edgeplant.runtime.errors import DeviceError
from edgeplant.store.recipe import Recipe
from edgeplant.store.study import read_trials
from edgeplant.tuning.graph_cache import GraphCache, GraphKeys
from edgeplant.tuning.narrowing import for_device, with_usable_engines
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.trial_runner import TrialRunner
from edgeplant.tuning.variables import variables_for
from edgeplant.tuning.work_folder import lock_study
from tests.support.sshd import _server, server  # noqa: F401  (fixtures)


def test_the_default_space_follows_the_devices_engines():
    works = PackageReport(version="1", providers=["GPU.0"])
    packages = {"tensorrt": works, "openvino": PackageReport(problem="not installed"), "onnxruntime": works}
    machine = MachineInfo(name="robot", board=None, cpu="A78", cpu_kind="arm64", cores=6, system="Linux aarch64")
    target = DeviceTarget(resolve_device("local"), Survey(machine, packages, SensorReport()))
    recipe = Recipe(task="classify")
    variables = with_usable_engines(for_device(variables_for(recipe, []), recipe, target, Notes()), recipe, Notes())
    assert variables["export.engine"].choices == ["tensorrt", "onnxruntime"]
    assert variables["export.precision"].choices == ["fp32", "fp16", "int8"]
    assert target.settings(None, "int8") == {"export.cpu_kind": "arm64"}


@pytest.mark.usefixtures("guessers_count")
@pytest.mark.long
def test_a_search_rides_out_a_drop_stops_on_an_outage_and_resumes(server, leaves, tiny, tmp_path, monkeypatch):  # noqa: F811
    measure, faults = TrialRunner.measure, [server.stop, server.drop_connections]

    def faulty(runner, folders, seconds):
        if faults:
            faults.pop()()
        return measure(runner, folders, seconds)

    monkeypatch.setattr(TrialRunner, "measure", faulty)
    monkeypatch.setattr(retry, "WAITS_S", (0.1, 0.1))
    settings = {key: value for key, value in tiny.items() if key != "model.imgsz"} | {"train.epochs": 2}
    settings |= {"search.device": server.address, "search.objective": "energy", "search.budget": "200s"}
    settings |= {
        "export.precision": "fp16",
        "search.space": {"model.imgsz": [16, 24], "export.engine": ["tensorrt", "openvino"]},
    }
    with pytest.raises(DeviceError, match="same command resumes"):
        workflows.search(leaves, tmp_path, settings)
    (first,), weights = read_trials(tmp_path), (tmp_path / "work" / "run-2" / "weights.safetensors").stat()
    server.start()
    with lock_study(tmp_path), pytest.raises(EdgeplantError, match="Another search is running"):
        workflows.search(leaves, tmp_path, settings)
    with pytest.raises(EdgeplantError, match="seed was 0 and is now 1"):
        workflows.search(leaves, tmp_path, settings | {"seed": 1})

    def unchanged(runner, folders, seconds):
        assert (tmp_path / "work" / "run-2" / "weights.safetensors").stat().st_mtime_ns == weights.st_mtime_ns
        return measure(runner, folders, seconds)

    monkeypatch.setattr(TrialRunner, "measure", unchanged)
    study = workflows.search(leaves, tmp_path, settings)
    assert [(trial.state, trial.trained_in) for trial in study.trials] == [("complete", 1), ("complete", 2)]
    assert (study.trials[0].seconds, study.provenance["tested_on_device"]) == (first.seconds, True)
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("openvino is left out", "too few to compare", "most frugal", "Stand-in"))


def test_a_failed_build_rules_out_its_model_in_that_precision_unless_another_size_has_run():
    def keys(imgsz, precision):
        changes = {"model.imgsz": imgsz, "export.engine": "tensorrt", "export.precision": precision}
        return GraphKeys.of(Recipe().changed(changes))

    graphs = GraphCache(built={keys(32, "fp16").export})
    graphs.note_failed_build(keys(64, "int8"))
    graphs.note_failed_build(keys(64, "fp16"))
    ruled_out = [graphs.is_known_to_fail(keys(size, precision)) for precision in ("int8", "fp16") for size in (64, 96)]
    assert ruled_out == [True, True, True, False]


def test_a_gpus_memory_is_not_measured_so_it_is_no_objective(server, leaves, tiny, tmp_path):  # noqa: F811
    settings = {"search.device": server.address, "search.objective": "memory", "export.engine": "tensorrt"}
    with pytest.raises(EdgeplantError, match="Use size"):
        workflows.search(leaves, tmp_path, tiny | settings)
