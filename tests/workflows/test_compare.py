"""`compare` leaves out the photos that a model was trained on, and pairs the rest."""

import csv
import json
import shutil

from edgeplant import workflows


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_train_photos_are_left_out_and_marked(bundle_of, leaves, tmp_path, cli):
    data = shutil.copytree(leaves, tmp_path / "data")
    shutil.move(next(data.glob("train/rust/*")), data / "test/rust/leaked.jpg")
    models = bundle_of("onnxruntime", "fp32"), bundle_of()
    result = cli("compare", *models, "--data", data, "--out", tmp_path / "out", "--duration", "0.1s", "--json")
    document = json.loads(result.stdout)
    first, second = document["models"]
    assert (document["left_out"], first["images"], second["difference_images"]) == (1, 40, 40)
    assert first["difference"] is None
    assert abs(second["difference"] - (second["accuracy"] - first["accuracy"])) < 1e-9
    assert second["difference_low"] < second["difference"] < second["difference_high"]
    assert "accuracy difference" in (tmp_path / "out/comparison.md").read_text()

    workflows.evaluate(models[0], data, out=tmp_path / "eval")
    for folder in ("out", "eval"):
        rows = table(tmp_path / folder / "predictions.csv")
        assert len(rows) == 41
        assert [row["image"] for row in rows if row["trained_on"] == "True"] == ["test/rust/leaked.jpg"]
