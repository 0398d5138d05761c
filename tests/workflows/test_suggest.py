"""The loop of `suggest` and `retrain`."""

import csv
import json
import shutil

import cv2
import numpy as np
import pytest

import edgeplant
from edgeplant import workflows
from edgeplant.data.load import load_dataset
from edgeplant.data.synthetic import draw_leaf
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.run import read_run
from tests.support.pictures import save


def read(root):
    return load_dataset(DataSettings(root=root), make_split=False)


@pytest.fixture(scope="module")
def pool(leaves, dusk, tmp_path_factory):
    """Photos named for their class: 12 that `run` finds easy, 12 at dusk, and 3 that nobody should label."""
    folder = tmp_path_factory.mktemp("pool")
    rng = np.random.default_rng(7)
    for number, path in enumerate(sorted(dusk.glob("train/*/*.jpg"))[::5][:12]):
        label = path.parent.name
        shutil.copy(path, folder / f"{label}-dusk-{number}.jpg")
        save(folder / f"{label}-day-{number}.jpg", draw_leaf(label, rng))
    save(folder / "black.png", np.zeros((64, 64, 3), np.uint8))
    save(folder / f"{label}-mirrored.png", cv2.imread(str(path))[:, ::-1].copy())
    shutil.copy(next(leaves.glob("train/rust/*.jpg")), folder / "known.jpg")
    return folder


def test_it_chooses_doubtful_photos_and_passes_over_useless_ones(cli, bundle_of, pool, tmp_path):
    bundle = bundle_of(precision="fp32")
    found = json.loads(cli("suggest", bundle, pool, "--count", 6, "--out", tmp_path / "first", "--json").stdout)
    assert found["candidates"] == 24 and sorted(found["passed_over"].values()) == [1, 1, 1]
    model = edgeplant.load(bundle)
    confidence = {path.name: model.predict(path).confidence for path in pool.glob("*-*")}
    chosen = [each["source"] for each in found["chosen"]]
    assert np.mean([confidence.pop(name) for name in chosen]) < np.mean(list(confidence.values())) - 0.05
    samples = read(tmp_path / "first").samples
    assert [sample.labels for sample in samples] == [model.predict(pool / name).labels for name in chosen]

    rest = workflows.suggest(bundle, pool, 100, tmp_path / "second", skip=tmp_path / "first")
    assert len(rest.chosen) == 18 and {each.source for each in rest.chosen}.isdisjoint(chosen)
    assert (
        "finds none"
        in cli("suggest", bundle, pool, "--count", 1, "--format", "yolo", "--out", tmp_path / "x", code=1).stderr
    )


def test_a_field_log_gives_its_unsure_frames(cli, bundle_of, pool, tmp_path):
    bundle = bundle_of(precision="fp32")
    cli("field", "run", bundle, "--source", pool, "--min-confidence", 0.9, "--out", tmp_path / "log")
    chosen = workflows.suggest(bundle, tmp_path / "log", 3, tmp_path / "out").chosen
    assert [each.source.partition("/")[0] for each in chosen] == ["unsure"] * 3


def test_retraining_keeps_the_old_photos_and_the_old_val_and_test(cli, run, bundle_of, leaves, pool, tmp_path):
    batch = workflows.suggest(bundle_of(precision="fp32"), pool, 12, tmp_path / "batch")
    checked = [
        (f"images/{each.stem}.jpg", each.source.partition("-")[0]) for each in batch.chosen if "jpg" in each.source
    ][:5]
    shutil.copy(next(leaves.glob("test/rust/*.jpg")), batch.folder / "images/leak.jpg")
    with (batch.folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("filename", "label"), *checked, ("images/leak.jpg", "rust")])

    result = cli("retrain", run.folder, "--add", batch.folder, "--epochs", 2, "--out", tmp_path / "new")
    assert "copy of a val or test photo" in result.stderr and "own guesses" not in result.stderr
    assert "suggestions.json" not in result.stderr and "label.html" not in result.stderr
    old, new = run.splits(), read_run(tmp_path / "new").splits()
    assert (new["val"], new["test"]) == (old["val"], old["test"])
    assert old["train"].items() < new["train"].items() and len(new["train"]) == len(old["train"]) + 5

    with pytest.raises(EdgeplantError, match="labels have been edited"):
        workflows.suggest(bundle_of(precision="fp32"), pool, 12, batch.folder, overwrite=True)

    before, after = (
        workflows.evaluate(each, leaves).score.metrics["accuracy"] for each in (run.folder, tmp_path / "new")
    )
    record = json.loads((tmp_path / "new" / "retraining.json").read_text())
    assert record["test"]["difference"]["value"] == pytest.approx(after - before)
    assert f"accuracy {100 * (after - before):+.1f} points" in result.stdout
    assert workflows.export(tmp_path / "new", tmp_path / "bundle", {"export.precision": "fp32"}).classes == run.classes

    assert str(tmp_path) not in (tmp_path / "bundle" / "manifest.json").read_text()
    second = workflows.suggest(tmp_path / "bundle", pool, 4, tmp_path / "second")
    assert second.candidates == 24 - 5
    result = cli(
        "retrain", tmp_path / "new", "--add", second.folder, "--epochs", 1, "--out", tmp_path / "third", "--json"
    )
    assert "own guesses" in result.stderr
    assert json.loads(result.stdout)["photos"]["train"] == len(old["train"]) + 5 + 4


def test_continuing_on_new_photos_alone_names_retrain(cli, run, dusk, tmp_path):
    result = cli("train", dusk, "--init", run.folder, "--epochs", 1, "--out", tmp_path / "forgetful")
    assert f"edgeplant retrain {run.folder} --add" in result.stderr
