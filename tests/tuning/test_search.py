import csv
import json
import re
import shutil
from dataclasses import replace

import psutil
import pytest

import edgeplant
from edgeplant import EdgeplantError, workflows
from edgeplant.runtime.manifest import read_manifest
from edgeplant.store.recipe import read_recipe
from edgeplant.store.study import read_study
from edgeplant.tuning.executors import messages
from edgeplant.tuning.executors.client import WorkerClient
from edgeplant.tuning.scheduling.scheduler import Scheduler
from edgeplant.tuning.trial_runner import TrialRunner
from tests.support.guessers import counting_guessers
from tests.support.recipes import write_recipe

pytestmark = pytest.mark.long

ODD_CLASS = "=<img src=x> $a^$"


@pytest.fixture(scope="module")
def study(leaves, tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    data = shutil.copytree(leaves, folder / "data")
    for split in data.iterdir():
        (split / "rust").rename(split / ODD_CLASS)
    space = {
        "model.imgsz": [24, 32],
        "export.engine": ["onnxruntime", "openvino"],
        "export.precision": ["fp32", "INT8"],
    }
    with counting_guessers():
        return workflows.search(write_recipe(folder, data, space), folder / "study", {"search.budget": "10m"})


def test_weights_are_trained_once_and_shared(study):
    assert [trial.state for trial in study.trials] == ["complete"] * 8
    assert len({(trial.settings["model.imgsz"], trial.trained_in) for trial in study.trials}) == 2
    assert "every candidate" in study.notes[0]


def test_the_study_holds_the_winner_the_front_and_the_table(study):
    kept = {
        "best",
        "run",
        "front",
        "reference",
        "fastest",
        "most-accurate",
        "work",
        "best.yaml",
        "search.yaml",
        "study.json",
        "trials.jsonl",
        "trials.csv",
        "report.html",
        "mistakes.png",
    }
    assert study.test.metrics["accuracy"] < 1
    assert {path.name for path in study.folder.iterdir()} == kept
    with (study.folder / "trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {"iteration", "particle", "model.imgsz", "val_accuracy", "latency_ms", "size_mb"} < rows[0].keys()
    on_front = [row for row in rows if row["on_front"] == "True"]
    assert len(on_front) == len(list((study.folder / "front").iterdir())) > 0
    for row in on_front:
        folder = study.folder / "front" / f"trial-{int(row['trial']):03}"
        bundle = edgeplant.load(folder)
        assert (bundle.model.engine, bundle.model.precision) == (row["export.engine"], row["export.precision"])
        expected = json.loads((folder / "reference.json").read_text())["result"]
        assert bundle.predict(folder / "reference.jpg").label == expected["label"]
    (winner,) = (row for row in rows if row["winner"] == "True")
    assert float(winner["val_accuracy"]) >= max(float(row["val_accuracy"]) for row in rows) - 0.01
    assert float(winner["final_latency_ms"]) == min(float(r["final_latency_ms"]) for r in rows if r["final_latency_ms"])
    assert json.dumps(read_study(study.folder).summary()) == json.dumps(study.summary())


def test_the_reference_and_the_fastest_usable_model_ship_as_they_were_scored(study):
    stored = json.loads((study.folder / "study.json").read_text())["reference"]
    assert stored.keys() >= {"trial", "val", "test", "latency_ms", "size_bytes"}
    assert stored["val"] == max(trial.value for trial in study.trials)
    for role in study.roles():
        manifest = read_manifest(study.folder / role.folder)
        assert manifest.scores["test"]["metrics"]["accuracy"] == role.model.test
        assert manifest.size_bytes(study.folder / role.folder) == role.model.size_bytes
        assert role.model.timed_with_winner
    assert len(study.roles()) == 3
    with (study.folder / "trials.csv").open() as file:
        assert all(bool(row["why_lost"]) != (row["winner"] == "True") for row in csv.DictReader(file))


def test_the_winners_recipe_makes_the_same_model(study, tmp_path):
    run = workflows.train(study.folder / "best.yaml", tmp_path / "run")
    workflows.export(run.folder, tmp_path / "bundle")
    score = workflows.evaluate(tmp_path / "bundle", study.folder / "best.yaml").score
    assert (score.metrics, score.loss) == (study.test.metrics, study.test.loss)


def test_the_winners_run_exports_to_either_engine(study, tmp_path):
    run = shutil.copytree(study.folder / "run", tmp_path / "run")
    as_openvino = {"export": {"engine": "openvino", "calibration": {"bias_correction": "full"}}}
    read_recipe(run / "recipe.yaml", as_openvino).save(run / "recipe.yaml")
    assert workflows.export(run, tmp_path / "bundle", {"export.engine": "onnxruntime"}).models[0].precision == "int8"


def test_the_report_stands_alone_and_keeps_names_as_text(study):
    page = (study.folder / "report.html").read_text()
    assert [source[:15] for source in re.findall(r'(?:src|href)="([^"#]*)"', page)] == ["data:image/png;"] * 5
    assert "=&lt;img src=x&gt; $a^$" in page
    assert study.test.describe() in page
    assert str(study.folder.parent) not in page
    assert "The most accurate on val" in page
    assert study.trial(study.winner).profile.device["cpu"] in page


def test_with_nothing_feasible_nothing_is_trained_and_the_nearest_miss_is_shown(cli, leaves, tmp_path):
    recipe = write_recipe(tmp_path, leaves, {"model.stages": [1, 2]})
    result = cli("search", recipe, "--out", tmp_path / "study", "--max-size-mb", 0.01, "--json", code=3)
    study, nearest = read_study(tmp_path / "study"), json.loads(result.stdout)["trial"]
    assert [(trial.state, trial.trained_in) for trial in study.trials] == [("dropped", None)] * 2
    assert nearest["settings"] == {"model.stages": 1}
    assert "is over 0.01 MB" in result.stderr
    assert not (study.folder / "best").exists()
    assert "No winner" in (study.folder / "report.html").read_text()


def test_with_no_winner_the_reference_is_still_tested_and_shown(cli, leaves, tmp_path):
    recipe = write_recipe(tmp_path, leaves, {"model.imgsz": [16], "export.precision": ["fp32"]}, epochs=1)
    recalls = [word for folder in (leaves / "val").iterdir() for word in ("--min-recall", f"{folder.name}=1")]
    printed = cli("search", recipe, "--out", tmp_path / "study", *recalls, code=3).stdout
    study = read_study(tmp_path / "study")
    assert (study.winner, study.test, study.speed_cost, study.reference.test_images) == (None, None, None, 40)
    assert "Reference (reference/): resnet18 to stage 1" in printed
    assert "resnet18 cut after layer group 1 at 16 px" in (study.folder / "report.html").read_text()


@pytest.mark.usefixtures("guessers_count")
def test_a_trial_that_fails_its_gate_does_not_win_and_one_that_is_hopeless_is_stopped(leaves, tmp_path, monkeypatch):
    call, order_for = WorkerClient.call, Scheduler.order_for

    def with_a_failing_gate(worker, request, *timeout_s):
        answer = call(worker, request, *timeout_s)
        if isinstance(request, messages.Export) and request.settings["export.precision"] == "int8":
            manifest = read_manifest(request.folder)
            gate = replace(manifest.gate_result, passed=False, drop_points=101.0)
            replace(manifest, gate=gate.to_dict()).save(request.folder)
        return answer

    def the_second_cannot_learn(scheduler, job):
        order = order_for(scheduler, job)
        if not order.rivals:
            return order
        rivals = tuple(replace(rival, errors=[0.0] * 10, parameters=0, flops=0) for rival in order.rivals)
        return replace(order, settings=order.settings | {"train.lr": 1e-9}, rivals=rivals)

    monkeypatch.setattr(WorkerClient, "call", with_a_failing_gate)
    monkeypatch.setattr(Scheduler, "order_for", the_second_cannot_learn)
    recipe = write_recipe(tmp_path, leaves, {"model.imgsz": [16, 20], "export.precision": ["fp32", "int8"]}, epochs=10)
    asked = {
        "search.warm_start": False,
        "search.objective": "size",
        "search.tolerance": 100,
        "search.loss_tolerance": 9,
    }
    study = workflows.search(recipe, tmp_path / "study", asked)
    assert [trial.state for trial in study.trials] == ["complete", "complete", "stopped"]
    assert "after 4 of 10 epochs" in study.trials[2].reason
    assert study.trial(study.winner).settings["export.precision"] == "fp32"
    assert "it lost 101.0 points against FP32" in (study.folder / "report.html").read_text()


@pytest.mark.usefixtures("guessers_count")
def test_a_killed_or_hung_worker_costs_one_trial_and_no_late_failure_costs_the_winner(leaves, tmp_path, monkeypatch):
    call, run, measure = WorkerClient.call, TrialRunner.run, TrialRunner.measure
    faults = [psutil.Process.suspend, psutil.Process.kill]

    def faulty(worker, request, *timeout_s):
        if isinstance(request, messages.Train) and faults:
            worker.start()
            faults.pop()(next(child for child in psutil.Process().children() if "worker" in " ".join(child.cmdline())))
            return worker._ask(request, 2)
        return call(worker, request, *timeout_s)

    def interrupted(runner, number, *others):
        if number == 4:
            raise KeyboardInterrupt
        return run(runner, number, *others)

    def broken(runner, folders, seconds):
        if seconds > 1:  # the finalists' timing
            raise EdgeplantError("The runner crashed.")
        return measure(runner, folders, seconds)

    monkeypatch.setattr(WorkerClient, "call", faulty)
    monkeypatch.setattr(TrialRunner, "run", interrupted)
    monkeypatch.setattr(TrialRunner, "measure", broken)
    data = shutil.copytree(leaves, tmp_path / "data")
    shutil.copy(next(data.glob("train/rust/*")), data / "test" / "rust" / "leaked.jpg")
    study = workflows.search(write_recipe(tmp_path, data, {"model.imgsz": [16, 20, 24, 32]}, 1), tmp_path / "study")
    assert [trial.state for trial in study.trials] == ["failed", "failed", "complete"]
    assert "killed by signal 9" in study.trials[0].reason
    assert "without an answer" in study.trials[1].reason
    assert study.winner == 3
    page = (study.folder / "report.html").read_text()
    assert all(text in page for text in ("interrupted", "not timed again", "1 of these 41 test photos"))
    assert (study.test.images, study.reference.test_without_copies_images) == (41, 40)


@pytest.mark.slow
@pytest.mark.usefixtures("guessers_count")
def test_a_family_without_weights_is_dropped_and_with_none_the_search_stops(cli, leaves, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "empty"))
    assert "--no-pretrained" in cli("search", leaves, "--out", tmp_path / "study", code=1).stderr
    assert not (tmp_path / "study").exists()

    call = WorkerClient.call

    def resnet_only(worker, request, *timeout_s):
        if isinstance(request, messages.CheckWeights):
            return request.settings["model.name"] == "resnet18"
        if hasattr(request, "settings"):
            request = replace(request, settings=request.settings | {"model.pretrained": False})
        return call(worker, request, *timeout_s)

    monkeypatch.setattr(WorkerClient, "call", resnet_only)
    fixed = ["--stages", 1, "--imgsz", 16, "--epochs", 1, "--engine", "onnxruntime", "--precision", "fp32"]
    result = cli("search", leaves, "--out", tmp_path / "study", "--trials", 1, *fixed)
    assert "mobilenetv2_100 is left out" in result.stderr
    assert "Winner: trial 1 of 1 (name resnet18" in result.stdout


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"search.space.model.imgz": [32]}, "Did you mean 'model.imgsz'"),
        ({"search.space.export.engine": ["tflite"]}, "export.engine.*tflite"),
        ({"search.space.train.lr": {"low": 1, "high": 0}}, "low below high"),
        ({"export.precision": "fp32", "export.calibration.samples": 9}, "applies to int8"),
        ({"search.limits.min_recall.rusts": 0.9}, "Did you mean 'rust'"),
        ({"search.device": "local?engines=onnxruntime", "export.engine": "openvino"}, "takes only onnxruntime"),
    ],
)
def test_a_mistake_is_refused_before_any_work(overrides, message, leaves, tmp_path):
    with pytest.raises(EdgeplantError, match=message):
        workflows.search(leaves, tmp_path / "study", overrides)
    assert not (tmp_path / "study").exists()
