"""Runs the commands of the tutorial and the guides, as they stand on their pages but for the substitutions here.

Two tests really search. In the others one small run stands in for the search, which tests/tuning/ tries on each kind of
device. Drawn leaves take the place of photos, and a video or an sshd on loopback that of a camera or a robot.
"""

import csv
import json
import shutil
from pathlib import Path

import cv2
import pytest

from edgeplant import field
from edgeplant.data.synthetic import CLASSES, draw_dataset, draw_masked_dataset
from edgeplant.tuning import demo
from tests.support.bags import write_bag
from tests.support.manual import DOCS, Guide, code_in
from tests.support.pages import engine_or_skip
from tests.support.phone_app import phone, static_host
from tests.support.scenes import held, leaf, rows, write_video
from tests.support.servers import free_port
from tests.support.spots import write_spots
from tests.support.sshd import _server, server  # noqa: F401  (fixtures)

# A search that ends by its work and not by the clock, downloads nothing, and learns enough to pass the gate.
BRIEF = {
    "search.trials": 1,
    "model.pretrained": False,
    "model.name": "resnet18",
    "model.stages": 1,
    "model.imgsz": 32,
    "export.precision": "fp32",
    "train.epochs": 25,
    "train.lr": 0.004,
    "train.batch_size": 16,
}
PASSED_OR_NOT = (0, 3)  # the gate of a model that has hardly been trained


@pytest.fixture(autouse=True)
def _working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("new-photos").mkdir()
    for seed, label in enumerate(CLASSES * 3):
        cv2.imwrite(f"new-photos/{seed}.jpg", leaf(label, seed))
    write_video(tmp_path / "walk.avi", held(leaf("rust"), 20))


@pytest.fixture
def _study(_working_folder, leaves, run, bundle_of):
    """`leaves`, and what a search on them leaves in `study`."""
    Path("leaves").symlink_to(leaves)
    shutil.copytree(run.folder, "study/run")
    shutil.copytree(bundle_of(precision="fp32"), "study/best")
    Path("study/report.html").touch()


def table_in(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_deployed_then_survey(robot):
    """The service itself needs systemd, so the log that it would write is made here."""
    deployed = robot.home / "edgeplant-deployed"
    assert (deployed / "current" / "bundle" / "manifest.json").is_file()
    settings = (deployed / "field.json").read_text()
    assert "walk.avi" in settings
    assert json.loads(settings)["out"] == str(deployed / "field-log")
    field.run("study/best", "walk.avi", "monday")


def test_every_guide_has_its_test():
    for page in (DOCS / "guides").glob("*.md"):
        assert f"test_{page.stem.replace('-', '_')}" in globals()


@pytest.mark.long
def test_tutorial(cli, monkeypatch, capsys):
    monkeypatch.setattr(demo, "SETTINGS", demo.SETTINGS | BRIEF)
    monkeypatch.setattr(demo, "draw_dataset", lambda folder: draw_dataset(folder, {"train": 16, "val": 4, "test": 2}))
    guide = Guide("tutorial.md", cli, {"--out demo": "--out demo --budget 20m"})
    guide.run("demo", "predict", "field run", "field report")
    guide.assert_followed("demo", "results.csv", "marked", "monday")
    assert len(table_in("results.csv")) == len(rows("monday", "observations")) == 8
    (program,) = code_in(guide.text, "python")
    exec(program, {})
    assert capsys.readouterr().out.split()[-2] in CLASSES


@pytest.mark.long
def test_own_photos(cli, tmp_path):
    draw_dataset(tmp_path, {"leaves": 20})
    substitutions = {
        "--budget 20m": "--budget 20m " + " ".join(f"--set {key}={value}" for key, value in BRIEF.items()),
        "data audit": "data audit --no-label-check",
        "--source 0": "--source walk.avi",
        "--serve 8080": f"--serve {free_port()}",
    }
    guide = Guide("guides/own-photos.md", cli, substitutions)
    guide.run("data inspect", "data audit", "search", "predict", "field run", "field report")
    guide.assert_followed("overview", "audit", "study", "results.csv", "marked", "monday")
    assert len(table_in("results.csv")) == 12
    assert len(rows("monday", "frames")) == 20


@pytest.mark.long
def test_own_model(cli, tmp_path):
    from tests.tasks.objects.test_peers import write_checkpoint

    write_spots(tmp_path / "spots", [(120, 72)], photos=(8, 2, 2))
    write_checkpoint(tmp_path / "best.pt", "yolov8n")
    substitutions = {"data.yaml": "spots/data.yaml", "--out table": "--out table --duration 0.2s"}
    guide = Guide("guides/own-model.md", cli, substitutions)
    guide.run("export", code=PASSED_OR_NOT)
    guide.run("eval")
    guide.skip("search")
    shutil.copytree("original", "study/best")
    guide.run("compare", "predict")
    for other_file in ("export", "search", "export"):  # tests/pipeline/foreign/ has these
        guide.skip(other_file)
    guide.assert_followed("original", "scores", "table", "marked")
    assert float(table_in("table/comparison.csv")[1]["difference"]) == 0


@pytest.mark.long
@pytest.mark.usefixtures("_study")
def test_phone(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEPLANT_WEB_ENGINE", str(engine_or_skip()))
    monkeypatch.setenv("EDGEPLANT_CACHE", str(tmp_path / "cache"))
    substitutions = {
        "phone-study": "study",
        "--serve 0.0.0.0:8000": "--min-confidence 0",
        "--out run2": "--out run2 --epochs 1",
        "--out bundle2": "--out bundle2 --precision fp32",  # as a search's winner may be
    }
    guide = Guide("guides/phone.md", cli, substitutions)
    guide.skip("search")
    guide.run("app")
    assert {"rust", "app.take_photo"} < {row["key"] for row in table_in("words.csv")}
    guide.write_files()
    guide.run("app")
    cv2.imwrite("rust.png", leaf("rust"))
    with static_host(tmp_path / "app") as host, phone(tmp_path / "profile") as app:
        app.visit(host.url)
        assert "Ferrugem" in app.diagnose(tmp_path / "rust.png")
        app.confirm()
        app.go_back("home")
        app.export(tmp_path / "downloads").rename("leaves.zip")
    guide.run("field report", "retrain")
    guide.run("export", code=PASSED_OR_NOT)
    guide.assert_followed("app", "survey", "bundle2")


@pytest.mark.long
@pytest.mark.usefixtures("_study")
def test_raspberry_pi(cli, server, tmp_path):  # noqa: F811
    substitutions = {
        "pi-study": "study",
        "ssh://pi@robot": server.address,
        "~/edgeplant-env": "~/env",
        "--duration 10m": "--duration 1s",
        "--source csi:0": f"--source {tmp_path}/walk.avi",
    }
    guide = Guide("guides/raspberry-pi.md", cli, substitutions)
    guide.write_files()
    guide.run("devices check")
    guide.skip("devices selftest")
    guide.skip("search")
    guide.run("profile")
    assert "sudo systemctl enable" in guide.run("deploy").output
    assert_deployed_then_survey(server)
    guide.run("field report")
    guide.assert_followed("sustained.png", "monday")


@pytest.mark.long
@pytest.mark.usefixtures("_study")
def test_jetson(cli, server, tmp_path):  # noqa: F811
    substitutions = {
        "ssh://me@rover": f"{server.address}?python=~/env/bin/python",
        "--out bundle": "--out bundle --max-drop 10",
        "--duration 10s": "--duration 0.2s",
        "--source csi:0": f"--source {tmp_path}/walk.avi",
    }
    guide = Guide("guides/jetson.md", cli, substitutions)
    guide.run("devices check")
    guide.skip("devices selftest")
    guide.skip("search")
    assert "tensorrt, int8" in guide.run("export").stdout
    guide.run("eval", "profile", "deploy")
    assert_deployed_then_survey(server)
    guide.run("field report")
    guide.assert_followed("bundle", "monday")


@pytest.mark.long
@pytest.mark.usefixtures("_study")
def test_ros(cli, tmp_path):
    write_bag(tmp_path / "row-1")
    guide = Guide("guides/ros.md", cli, {"robot-study": "study"})
    guide.skip("search")
    guide.run("field run", "field report")
    guide.skip("field run")  # tests/field/test_ros.py runs the node, on real ROS
    guide.assert_followed("trial", "trial.mp4")
    assert rows("trial", "frames")[0]["latitude"] == 50


@pytest.mark.long
def test_severity(cli, tmp_path):
    draw_masked_dataset(tmp_path / "outlined", {"train": 6, "val": 1, "test": 1}, side=64)
    Path("new-photos").rename("experiment")
    small = "--imgsz 32 --model unet-resnet10t --no-pretrained --stages 1 --epochs 8 --batch-size 4 --lr 0.01"
    guide = Guide("guides/severity.md", cli, {"--imgsz 512": small})
    guide.write_files()
    guide.run("data inspect", "train")
    guide.run("export", code=PASSED_OR_NOT)
    guide.run("eval", "predict")
    guide.assert_followed("outlines", "run", "bundle", "scores", "tinted")
    score = Path("scores/score.json").read_text()
    assert all(f'"{figure}"' in score for figure in ("severity_mae", "grade_accuracy", "lesion_iou"))
    assert sum("severity" in column for column in table_in("scores/predictions.csv")[0]) == 2
    measured = table_in("severity.csv")
    assert len(measured) == 12
    assert all(0 <= float(row["severity_percent"]) <= 100 and row["grade"] for row in measured)


@pytest.mark.long
@pytest.mark.usefixtures("_study")
def test_fewer_labels(cli):
    substitutions = {
        "--count 40": "--count 4",
        "--out run2": "--out run2 --epochs 1",
        "--out adapted\n": "--out adapted --method bn\n",
        "--out table": "--out table --duration 0.2s",
    }
    guide = Guide("guides/fewer-labels.md", cli, substitutions)
    guide.skip("search")
    guide.run("suggest", "retrain")
    guide.run("export", code=PASSED_OR_NOT)
    guide.run("compare", "adapt")
    guide.run("export", code=PASSED_OR_NOT)
    guide.assert_followed("batch1", "run2", "bundle2", "table")
    assert json.loads(Path("run2/retraining.json").read_text())["added"] == 4
