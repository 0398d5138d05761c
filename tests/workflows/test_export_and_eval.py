import csv
import json
import shutil

import cv2
import numpy as np
import pytest
import safetensors.torch
from sklearn.metrics import accuracy_score, f1_score

import edgeplant
from edgeplant import workflows
from edgeplant.compress.converters import onnxruntime as onnxruntime_converter
from edgeplant.data.synthetic import CLASSES, draw_leaf
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.preprocess import Preprocess


def answers(bundle, folder):
    model, photos = edgeplant.load(bundle), sorted(folder.glob("*/*.jpg"))
    return [photo.parent.name for photo in photos], [model.predict(photo).label for photo in photos]


def test_the_manifest_holds_the_scores_of_what_ships(bundle_of, leaves):
    manifest = read_manifest(bundle_of("openvino"))
    (truth, int8), (_, fp32) = (answers(bundle_of("openvino", each), leaves / "val") for each in ("int8", "fp32"))
    assert manifest.scores["val"]["metrics"]["accuracy"] == accuracy_score(truth, int8)
    assert manifest.gate["fp32"] == accuracy_score(truth, fp32)
    assert manifest.gate["agreement"] == accuracy_score(fp32, int8)
    assert str(leaves) not in (bundle_of("openvino") / "manifest.json").read_text()


def test_calibration_reads_train_evenly_and_a_bad_one_fails_the_gate(cli, run, leaves, tmp_path, monkeypatch):
    quantize, used = onnxruntime_converter.quantize, []

    def on_flat_grey(source, target, calibration, inputs, floats):
        used.extend(inputs)
        quantize(source, target, calibration, [np.full_like(inputs[0], (124, 116, 104))], floats)

    monkeypatch.setattr(onnxruntime_converter, "quantize", on_flat_grey)
    out = tmp_path / "bundle"
    result = cli("export", run.folder, "--out", out, "--set", "export.calibration.samples=12", "--json", code=3)
    gate = json.loads(result.stdout)["gate"]
    assert gate["drop_points"] > 1
    assert gate["worst_class"] in CLASSES
    assert read_manifest(out).gate["passed"] is False
    class_of = {Preprocess((32, 32))(cv2.imread(str(p))).tobytes(): p.parent.name for p in leaves.glob("train/*/*")}
    assert sorted(class_of[pixels.tobytes()] for pixels in used) == sorted(CLASSES * 3)
    assert "The drop is over --max-drop 1" in result.stderr


def test_a_model_that_ignores_the_photos_fails_its_gate_in_fp32_and_does_not_deploy(cli, run, tmp_path):
    copy = shutil.copytree(run.folder, tmp_path / "run")
    weights = safetensors.torch.load_file(copy / "weights.safetensors")
    safetensors.torch.save_file({name: 0 * weight for name, weight in weights.items()}, copy / "weights.safetensors")
    out = tmp_path / "bundle"
    said = cli("export", copy, "--out", out, "--precision", "fp32", "--max-drop", 100, code=3).stderr
    assert "it scores 25.0%, no better than chance" in said
    assert "no better than chance" in cli("deploy", out, "--device", f"local?deploy_to={tmp_path}/home", code=1).stderr
    assert not (tmp_path / "home").exists()


def test_export_at_another_size_from_a_dataset_that_has_moved(cli, run, leaves, tmp_path):
    copy = shutil.copytree(run.folder, tmp_path / "run")
    (copy / "recipe.yaml").write_text((copy / "recipe.yaml").read_text().replace(str(leaves), str(tmp_path / "gone")))
    command = ["export", copy, "--out", tmp_path / "bundle", "--precision", "fp32", "--imgsz", "48x32"]
    assert "--data" in cli(*command, code=1).stderr
    assert not (tmp_path / "bundle").exists()
    assert "not the change of size" in cli(*command, "--data", leaves).stderr
    manifest = json.loads((tmp_path / "bundle" / "manifest.json").read_text())
    assert manifest["models"][0]["input"] == {"size_wh": [48, 32], "dtype": "uint8", "layout": "NHWC"}


def test_eval_scores_what_predict_answers(cli, bundle_of, leaves, tmp_path):
    result = json.loads(cli("eval", bundle_of(), leaves, "--json", "--out", tmp_path / "eval").stdout)
    truth, said = answers(bundle_of(), leaves / "test")
    assert (result["task"], result["images"], result["exported"]) == ("classify", 40, True)
    expected = {"accuracy": accuracy_score(truth, said), "macro_f1": f1_score(truth, said, average="macro")}
    assert result["metrics"] == pytest.approx(expected)
    assert cv2.imread(str(tmp_path / "eval" / "confusion.png")).std() > 0
    with (tmp_path / "eval" / "predictions.csv").open() as file:
        assert [row["predicted"] for row in csv.DictReader(file)] == said


def test_a_runs_score_is_called_unexported_and_train_photos_are_warned_of(cli, run, leaves):
    result = cli("eval", run.folder, leaves, "--split", "all")
    assert "unexported" in result.stdout
    assert "trained on 120 of these 200 photos" in result.stderr


def test_eval_matches_classes_by_name(cli, bundle_of, leaves, tmp_path):
    data = tmp_path / "other"
    for ours, theirs in (("rust", "Rust"), ("mildew", "a powdery one"), ("blight", "=$x^$ <b>")):
        shutil.copytree(leaves / "test" / ours, data / "test" / theirs)
    truth, said = map(np.array, answers(bundle_of(), leaves / "test"))

    result = json.loads(cli("eval", bundle_of(), data, "--json").stdout)
    assert (result["images"], result["dropped"]) == (10, {"a powdery one": 10, "=$x^$ <b>": 10})
    assert result["metrics"]["accuracy"] == np.mean(said[truth == "rust"] == "rust")

    (tmp_path / "map.yaml").write_text("Rust: rust\na powdery one: mildew\n")
    mapped = json.loads(cli("eval", bundle_of(), data, "--label-map", tmp_path / "map.yaml", "--json").stdout)
    assert mapped["metrics"]["accuracy"] == np.mean((said == truth)[np.isin(truth, ["rust", "mildew"])])
    assert "no val photos" in cli("eval", bundle_of(), data, "--split", "val", code=1).stderr
    shutil.rmtree(data / "test" / "Rust")
    assert "--label-map" in cli("eval", bundle_of(), data, code=1).stderr


def test_multi_label_data_trains_exports_and_scores_as_multi_label(tiny, tmp_path):
    rng, names = np.random.default_rng(0), ("mildew", "rust")
    for split, count in (("train", 120), ("valid", 40), ("test", 40)):
        folder = tmp_path / "data" / split
        folder.mkdir(parents=True)
        rows = ["filename, mildew, rust"]
        for number in range(count):
            has = number % 2, number // 2 % 2
            pair = [draw_leaf(name if on else "healthy", rng, 64) for name, on in zip(names, has, strict=True)]
            cv2.imwrite(str(folder / f"{number}.png"), np.hstack(pair))
            rows.append(f"{number}.png, {has[0]}, {has[1]}")
        (folder / "_classes.csv").write_text("\n".join(rows))
    run = workflows.train(tmp_path / "data", tmp_path / "run", tiny | {"model.imgsz": "64x32", "train.epochs": 12})
    manifest = workflows.export(run.folder, tmp_path / "bundle")
    assert manifest.models[0].postprocess.thresholds == pytest.approx(run.postprocess.thresholds, abs=1e-4)
    assert 0.5 not in run.postprocess.thresholds
    assert manifest.gate["metric"] == "macro_f1"
    evaluation = workflows.evaluate(tmp_path / "bundle", tmp_path / "data", out=tmp_path / "eval")
    assert evaluation.score.images == 40
    assert evaluation.score.metrics["map"] > 0.8
    assert {len(result.labels) for _, result in evaluation.rows} == {0, 1, 2}


@pytest.mark.slow
def test_pretrained_resnet_on_real_photos(real_data, tmp_path):
    data = real_data / "coffee-symptoms"
    run = workflows.train(data, tmp_path / "run", {"model.stages": 2, "model.imgsz": 32, "train.epochs": 4})
    workflows.export(run.folder, tmp_path / "bundle")
    score = workflows.evaluate(tmp_path / "bundle", data).score
    assert score.images == 242
    assert score.metrics["accuracy"] > 0.85


def test_boxes_train_as_photo_level_labels_only_when_asked(cli, real_data, tmp_path):
    command = ["train", real_data / "plantdoc", "--out", tmp_path / "run", "--no-pretrained", "--stages", 1]
    assert "Task: detect" in cli(*command, code=1).stderr
    result = cli(*command, "--imgsz", 16, "--epochs", 1, "--limit", 60, "--task", "classify", "--json")
    assert json.loads(result.stdout)["postprocess"]["kind"] == "sigmoid"
