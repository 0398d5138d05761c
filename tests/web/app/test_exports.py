"""The very file that the browser downloads, through the commands that read it."""

import csv
import io
import json
import zipfile

import cv2
import numpy as np
import pytest
from PIL import Image

from edgeplant import workflows
from edgeplant.data.load import load_dataset
from edgeplant.data.masks import shape_mask
from edgeplant.data.synthetic import draw_dataset
from edgeplant.store.data_settings import DataSettings
from tests.support.phone_app import colour_bundle
from tests.support.spotted_leaves import write_leaves

# As the self-test draws them, from the top down.
MILDEW, RUST_1, RUST_2, LEAF = (160, 32, 192, 64), (64, 64, 96, 96), (128, 128, 160, 160), (32, 16, 224, 176)
NETWORKS = {
    "detect": "yolo-resnet10t",
    "instances": "yolo-resnet10t-seg",
    "segment": "unet-resnet10t",
    "lesion-vote": "unet-resnet10t",
}


@pytest.fixture(autouse=True)
def own_cache(engine, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("EDGEPLANT_WEB_ENGINE", str(engine))
    monkeypatch.setenv("EDGEPLANT_CACHE", str(tmp_path_factory.getbasetemp() / "app-cache"))


def samples_in(export):
    return load_dataset(DataSettings(root=export), make_split=False).samples


@pytest.mark.long
def test_retrain_learns_from_checked_photos_alone_and_the_report_counts_all(open_app, cli, run, bundle_of, tmp_path):
    draw_dataset(tmp_path / "new", {"train": 2}, seed=7)
    healthy, *diseases = sorted(run.classes, key=lambda name: name != "healthy")
    sick = sorted((tmp_path / "new" / "train" / diseases[0]).iterdir())
    clean = sorted((tmp_path / "new" / "train" / healthy).iterdir())
    app = open_app(bundle_of(), min_confidence=0)
    app.diagnose(sick[0])
    app.confirm()
    app.diagnose(sick[1])
    app.diagnose(clean[0])
    app.correct(diseases[1])
    app.diagnose(clean[1])
    app.correct("#other")
    app.go_back("home")
    export = app.export(tmp_path / "downloads")

    report = json.loads(cli("field", "report", export, "--json").stdout)
    assert {name: row["findings"] for name, row in report["diseases"].items()} == {diseases[0]: 2, diseases[1]: 1}
    assert report["observations"]["unsure"] == 1
    arguments = ("--out", tmp_path / "run", "--set", "train.epochs=1", "--json")
    assert json.loads(cli("retrain", run.folder, "--add", export, *arguments).stdout)["added"] == 2
    assert [sample.labels for sample in samples_in(export)] == [(diseases[0],), (diseases[1],)]


def test_awkward_class_names_and_notes_come_back_as_they_were(open_app, cli, photos, tmp_path):
    classes = ("healthy", '=rust; "leaf", b', "\u00e9 rust|mildew")
    app = open_app(colour_bundle(tmp_path / "bundle", "classify", classes=classes))
    app.diagnose(photos.spotted)
    app.confirm()
    app.diagnose(photos.rusty)
    app.correct(classes[2], note="@SUM(A1)\nplot 4")
    app.diagnose(photos.faint)
    app.diagnose(photos.black)
    app.go_back("home")
    export = app.export(tmp_path / "downloads")
    with zipfile.ZipFile(export) as archive:
        assert archive.testzip() is None
        rows = list(csv.DictReader(io.StringIO(archive.read("history.csv").decode("utf-8-sig"))))
        archive.extractall(tmp_path / "unpacked")
    assert (rows[0]["labels"], rows[1]["note"]) == (f"'{classes[1]}", "'@SUM(A1)\nplot 4")

    report = json.loads(cli("field", "report", tmp_path / "unpacked", "--json").stdout)
    assert report["observations"] == {"finding": 2, "healthy": 0, "nothing": 0, "unsure": 1, "unusable": 1}
    assert set(report["diseases"]) == set(classes[1:])
    for data in (export, tmp_path / "unpacked"):  # which now holds a report's table of guesses too
        assert [sample.labels for sample in samples_in(data)] == [(classes[1],), (classes[2],)]


def export_regions(app, task, photos, folder):
    """Of five photos, one is confirmed, one renamed, one called clean, one named but not marked, and one left."""
    for number in range(5):
        cv2.imwrite(str(folder / f"{number}.png"), np.add(cv2.imread(str(photos.spotted)), number, dtype=np.uint8))
    assert app.diagnose(folder / "0.png")[0] == ("Rust" if task == "lesion-vote" else "Rust + Mildew")
    if task in ("segment", "lesion-vote"):
        assert "Grade: 2/4" in app.text(".severity")
    if task != "segment":
        assert sorted(app.text(".counts").split()) == sorted(["Rust", "Mildew", "\u00d7", "\u00d7", "2", "1"])
    app.confirm()
    app.diagnose(folder / "1.png")
    app.correct("mildew", marks=True)
    app.diagnose(folder / "2.png")
    app.correct("healthy" if task == "lesion-vote" else "#none", marks=task in ("segment", "lesion-vote"))
    app.diagnose(folder / "3.png")
    app.correct("mildew")
    app.diagnose(folder / "4.png")
    app.go_back("home")
    return app.export(folder / "downloads")


def drawn(sample, label):
    """The pixels that a sample gives to a class."""
    pixels = np.zeros(sample.size_wh[::-1], bool)
    for shape in sample.shapes:
        if shape.label == label:
            pixels |= (
                shape_mask(shape, sample.size_wh) if shape.has_outline else filled(np.round(shape.xyxy).astype(int))
            )
    return pixels


def filled(*boxes):
    pixels = np.zeros((192, 256), bool)
    for left, top, right, bottom in boxes:
        pixels[top:bottom, left:right] = True
    return pixels


@pytest.mark.parametrize(
    "task",
    [
        "segment",
        pytest.param("detect", marks=pytest.mark.long),
        pytest.param("instances", marks=pytest.mark.slow),
        pytest.param("lesion-vote", marks=pytest.mark.slow),
    ],
)
def test_regions_are_labels_only_where_a_person_vouches_for_them(task, open_app, cli, photos, tmp_path):
    export = export_regions(open_app(task), task, photos, tmp_path)
    confirmed, renamed, clean = samples_in(export)
    leaf = [LEAF] if task in ("segment", "lesion-vote") else []
    expected = (
        (confirmed, {"rust": [RUST_1, RUST_2], "mildew": [MILDEW], "leaf": leaf}),
        (renamed, {"rust": [], "mildew": [MILDEW, RUST_1, RUST_2], "leaf": leaf}),
        (clean, {"rust": [], "mildew": [], "leaf": leaf}),
    )
    for sample, boxes_by_class in expected:
        assert all(shape.has_outline == (task != "detect") for shape in sample.shapes)
        for label, boxes in boxes_by_class.items():
            assert (drawn(sample, label) ^ filled(*boxes)).sum() <= 0.15 * filled(*boxes).sum(), label

    report = json.loads(cli("field", "report", export, "--out", tmp_path / "report", "--json").stdout)
    assert (report["observations"]["finding"], report["observations"]["healthy"]) == (4, 1)
    assert len(list((tmp_path / "report" / "findings").iterdir())) == 4


@pytest.mark.slow
@pytest.mark.parametrize("task", NETWORKS)
def test_every_task_retrains_on_its_export(task, open_app, cli, photos, tmp_path):
    export = export_regions(open_app(task), task, photos, tmp_path)
    settings = {"task": task, "model.name": NETWORKS[task], "model.pretrained": False, "model.stages": 1}
    settings |= {"model.imgsz": 64, "train.epochs": 1}
    if task == "lesion-vote":
        settings |= {"classifier.name": "resnet10t", "classifier.stages": 1, "classifier.imgsz": 16}
        settings |= {"classifier.pretrained": False, "classifier.epochs": 1}
    data = write_leaves(tmp_path / "leaves")
    if task == "segment":
        cli("data", "convert", data, "--to", "masks", "--out", tmp_path / "masks")
        data = tmp_path / "masks"
    run = workflows.train(data, tmp_path / "run", settings)
    done = cli("retrain", run.folder, "--add", export, "--out", tmp_path / "again", "--json")
    assert json.loads(done.stdout)["added"] == 3


@pytest.mark.slow
def test_a_large_photo_on_its_side_is_kept_upright_and_smaller_with_its_boxes(open_app, photos, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    large = Image.open(photos.rusty).resize((4000, 3000), Image.Resampling.NEAREST)
    large.rotate(90, expand=True).save(tmp_path / "large.jpg", exif=exif, quality=95)
    app = open_app("detect")
    assert app.diagnose(tmp_path / "large.jpg")[0] == "Rust"
    app.confirm()
    app.go_back("home")
    (sample,) = samples_in(app.export(tmp_path / "downloads"))
    assert sample.size_wh == (1600, 1200)
    boxes = np.array(sorted(shape.xyxy for shape in sample.shapes))
    assert np.abs(boxes - 1600 / 256 * np.array([RUST_1, RUST_2])).max() < 10
    assert np.abs(cv2.imread(str(sample.path))[500, 500].astype(int) - (20, 120, 230)).max() < 10
