"""`detect` and `instances` through every command."""

import csv
import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import safetensors.torch
import torch

import edgeplant
from edgeplant import field, workflows
from edgeplant.data.load import load_dataset
from edgeplant.pipeline.model_io import new_network
from edgeplant.runtime.decode.tiles import once_each
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.run import read_run
from edgeplant.tasks import get_task
from edgeplant.tuning.narrowing import shaped_like_photos
from edgeplant.tuning.variables import variables_for
from tests.support.spots import COLORS, draw_spots, write_spots

pytestmark = pytest.mark.long

TASKS = ("detect", "instances")


def flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_finds(result, spots, tolerance):
    assert len(result.boxes) == len(spots)
    for class_id, polygon in spots:
        apart = np.abs(result.boxes.xyxy - [*polygon.min(axis=0), *polygon.max(axis=0)]).max(axis=1)
        assert apart.min() < tolerance
        assert result.boxes.class_id[apart.argmin()] == class_id


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("engine", ["onnxruntime", "openvino", "litert"])
@pytest.mark.parametrize("task", TASKS)
def test_a_bundle_scores_as_its_run_does(task, engine, precision, finder_of, run_of, spots):
    folder = finder_of(task, engine, precision)
    unexported = run_of(task).unexported_val.metrics
    manifest = read_manifest(folder)
    val = workflows.evaluate(folder, spots, "val").score
    assert val.metrics["map50"] > 0.8
    assert val.metrics["map50_95"] == pytest.approx(unexported["map50_95"], abs=0.005 if precision == "fp32" else 0.1)
    assert val.metrics == pytest.approx(manifest.scores["val"]["metrics"])
    assert val.confidence == manifest.models[0].postprocess.confidence != 0.25
    assert (manifest.gate["metric"], manifest.gate["small_objects"]) == ("map50", 0)
    assert manifest.gate["agreement"] > 0.7


@pytest.mark.parametrize("task", TASKS)
def test_predict_gives_what_was_scored_and_imports_no_torch(task, finder_of, spots, tmp_path):
    code = "import sys; from edgeplant.cli import main; main(standalone_mode=False); assert 'torch' not in sys.modules"
    command = ["predict", finder_of(task), spots / "images/test", "--json", "--overlays", tmp_path / "overlays"]
    lines = subprocess.check_output([sys.executable, "-c", code, *command], text=True).splitlines()
    printed = {document["image"]: document for document in map(json.loads, lines)}
    for sample, scored in workflows.evaluate(finder_of(task), spots).rows:
        assert printed[str(sample.path)]["boxes"] == scored.to_dict()["boxes"]
        assert bool(scored.boxes) == bool(sample.shapes)
        assert all(("polygons" in box) == (task == "instances") for box in scored.to_dict()["boxes"])
    assert len(list((tmp_path / "overlays").iterdir())) == 12


@pytest.mark.parametrize("times", [1, 7])  # the larger is decoded at half its size
def test_boxes_are_in_the_upright_photos_pixels(times, finder_of, tmp_path):
    from PIL import Image

    photo, spots = draw_spots(np.random.default_rng(3), (360, 216), 3, (33, 42))
    photo = cv2.resize(photo, None, fx=times, fy=times)
    spots = [(kind, times * polygon) for kind, polygon in spots]
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(photo[..., ::-1])).save(tmp_path / "turned.jpg", exif=exif, quality=95)
    assert_finds(edgeplant.load(finder_of("detect")).predict(tmp_path / "turned.jpg"), spots, 15 * times)


def test_the_input_takes_the_cameras_shape_unless_a_size_is_given(run_of, spots, tmp_path, cli):
    (tmp_path / "cart.yaml").write_text("engines: onnxruntime\ncpu_kind: arm64\ncamera: 720x1280\n")
    export = "export", run_of("detect").folder, "--device", tmp_path / "cart.yaml", "--precision", "fp32"
    assert "The input is 64x64" in cli(*export, "--out", tmp_path / "shaped").stderr
    cli(*export, "--out", tmp_path / "told", "--imgsz", 96)
    sizes = [read_manifest(tmp_path / name).models[0].preprocess.size_wh for name in ("shaped", "told")]
    assert sizes == [(64, 64), (96, 96)]
    assert Preprocess((640, 640), "letterbox").fitted_to((1280, 720)) == (640, 384)

    recipe = resolve_recipe(spots, {"task": "detect"})
    variables = shaped_like_photos(variables_for(recipe, []), recipe, load_dataset(recipe.data), (1280, 720))
    assert variables["model.imgsz"].choices[-1] == "640x384"


def test_eval_and_export_report_and_obey_conf(run_of, spots, tmp_path, cli):
    said = cli("export", run_of("detect").folder, "--out", tmp_path / "b", "--precision", "fp32", "--conf", 0.99).stdout
    assert "Confidence threshold: 0.99. No val object is small." in said
    score = json.loads(cli("eval", tmp_path / "b", spots, "--json", "--out", tmp_path / "scores").stdout)
    assert score["metrics"]["recall"] == 0 < score["metrics"]["map50"]
    assert (score["task"], score["images"]) == ("detect", 12)
    assert cv2.imread(str(tmp_path / "scores/pr-curves.png")) is not None
    assert "AP50-95" in cli("eval", run_of("detect").folder, spots).stdout


@pytest.mark.parametrize("format", ["yolo", "labelme"])
@pytest.mark.parametrize("task", TASKS)
def test_pre_labels_read_back_as_a_dataset(task, format, finder_of, spots, tmp_path, cli):
    photos = [spots / "images/test", spots / "images/val/0.png"]
    before = files_of(spots)
    cli("predict", finder_of(task), *photos, "--save-labels", format, "--out", tmp_path / "new")
    dataset = load_dataset(resolve_recipe(tmp_path / "new").data)
    bundle = edgeplant.load(finder_of(task))
    assert len(dataset.samples) == 13
    for sample in dataset.samples:
        boxes = bundle.predict(sample.path).boxes
        assert [shape.label for shape in sample.shapes] == [bundle.classes[index] for index in boxes.class_id]
        read = np.reshape([shape.xyxy for shape in sample.shapes], (-1, 4))
        np.testing.assert_allclose(read, boxes.xyxy, atol=0.02 if task == "detect" else 6)
        assert all(shape.has_outline == (task == "instances") for shape in sample.shapes)
    assert files_of(spots) == before


@pytest.mark.slow
def test_tiles_find_what_resizing_loses(small, tmp_path, cli):
    data = write_spots(tmp_path / "large", [(400, 300)], photos=(5, 3, 3), most=14)
    before = files_of(data)
    settings = [*flags(small), "--task", "detect"]
    assert "below 8 px" in cli("train", data, "--out", tmp_path / "whole", *settings, "--epochs", 1).stderr
    tiled = cli("train", data, "--out", tmp_path / "run", *settings, "--tile", "120x80", "--epochs", 12)
    assert "below 8 px" not in tiled.stderr
    cli("export", tmp_path / "run", "--out", tmp_path / "bundle", "--max-drop", 10)
    evaluation = workflows.evaluate(tmp_path / "bundle", data)
    bundle = edgeplant.load(tmp_path / "bundle")
    assert evaluation.score.metrics["f1"] > 0.85
    for sample, scored in evaluation.rows:
        assert bundle.predict(sample.path).to_dict()["boxes"] == scored.to_dict()["boxes"]
    one, many = (workflows.profile(tmp_path / "bundle", 0.2, frame_wh=size)[0] for size in ((120, 80), (1200, 800)))
    assert many.engine_ms["p50"] > 10 * one.engine_ms["p50"]  # 169 tiles
    assert files_of(data) == before


def test_init_keeps_what_was_learned_and_takes_new_classes(run_of, tmp_path, cli):
    first = run_of("detect")
    recipe = first.recipe.changed({"train.init": first.folder})
    ours = new_network(get_task("detect"), recipe, ["blight", "Mildew", "rust"]).state_dict()
    for key, theirs in safetensors.torch.load_file(first.folder / "weights.safetensors").items():
        torch.testing.assert_close(ours[key][[2, 1]] if key.startswith("classes.") else ours[key], theirs)

    data = write_spots(tmp_path / "more", [(120, 72)], photos=(16, 6, 0), names=("rust", "powder"))
    result = cli("train", data, "--out", tmp_path / "run", "--init", first.folder, "--epochs", 3, "--batch-size", 4)
    assert "New classes: powder" in result.stderr
    second = read_run(tmp_path / "run")
    assert (second.task, second.recipe.model) == ("detect", first.recipe.model)
    assert second.unexported_val.per_class[0].average_precision > 0.5
    assert second.trained_on() > first.trained_on()
    refused = cli("train", data, "--out", tmp_path / "other", "--init", first.folder, "--model", "yolov8n", code=1)
    assert "model.name is yolo-resnet10t" in refused.stderr


@pytest.mark.slow
def test_a_masks_regions_are_instances_and_a_clean_leaf_is_ordinary(tmp_path, cli):
    rng = np.random.default_rng(0)
    counts = []
    for split, number in [("train", n) for n in range(4)] + [("val", n) for n in range(2)]:
        photo, spots = draw_spots(rng, (96, 64), 3 * (number % 2), (7, 12))
        counts.append(len(spots))
        for folder, picture in (("images", photo), ("masks", (photo[..., 2] > 150).astype(np.uint8) + 1)):
            (tmp_path / "data" / folder / split).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(tmp_path / "data" / folder / split / f"{number}.png"), picture)
    (tmp_path / "data/classes.txt").write_text("background\nleaf\nspot\n")
    dataset = get_task("instances").view(load_dataset(resolve_recipe(tmp_path / "data").data))
    assert dataset.classes == ("leaf", "spot")
    assert [len(sample.shapes) - 1 for sample in dataset.samples] == counts
    model = ["--model", "mask-rcnn-resnet10t", "--no-pretrained", "--width", 0.125, "--stages", 2, "--imgsz", "96x64"]
    cli("train", tmp_path / "data", "--task", "instances", *model, "--epochs", 1, "--out", tmp_path / "run")

    # Make it sure that all is background: no box then passes the graph's own threshold.
    weights = safetensors.torch.load_file(tmp_path / "run/weights.safetensors")
    weights["roi_heads.box_predictor.cls_score.bias"][0] = 30
    safetensors.torch.save_file(weights, tmp_path / "run/weights.safetensors")
    for engine in ("onnxruntime", "openvino"):
        export = cli("export", tmp_path / "run", "--out", tmp_path / engine, "--engine", engine, code=3)
        assert "it scores 0.0%, no better than chance" in export.stderr
        assert edgeplant.load(tmp_path / engine).predict(photo).to_dict()["boxes"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--task", "detect", "--model", "yolov8n", "--imgsz", "640x360"], "Use --imgsz 640x384"),
        (["--task", "detect", "--model", "resnet18"], "yolo-* or faster-rcnn-*"),
        (["--task", "detect", "--model", "mask-rcnn"], "--task instances"),
        (["--model", "yolov10n"], "--task detect"),
        (["--task", "detect", "--model", "yolov8n", "--stages", 2], "model.stages does not apply"),
        (["--model", "mask-rcnn", "--set", "export.calibration.method=percentile"], "mask-rcnn cannot be exported"),
        (["--task", "detect", "--tile-overlap", 0.3], "without model.tile"),
        (["--task", "classify", "--tile", 64], "model.tile does not apply to a classifier"),
    ],
)
def test_what_cannot_work_is_refused_before_training(arguments, message, spots, tmp_path, cli):
    for command in ("train", "search"):
        assert message in cli(command, spots, "--out", tmp_path / "out", *arguments, code=1).stderr
        assert not (tmp_path / "out").exists()


def test_a_backbone_that_the_engine_fails_on_is_refused_before_training(spots, small, tmp_path, cli, monkeypatch):
    def fail(*_):
        raise RuntimeError("no such operator")

    monkeypatch.setattr("edgeplant.compress.converters.onnxruntime.quantize", fail)
    said = cli("train", spots, "--out", tmp_path / "run", *flags(small), code=1).stderr
    assert "yolo-resnet10t cannot be exported to onnxruntime in int8" in said
    assert not (tmp_path / "run").exists()


def test_labels_that_do_not_suit_the_task_are_refused(leaves, spots, bundle_of, tmp_path, cli):
    assert "whole photos" in cli("train", leaves, "--task", "detect", "--out", tmp_path / "a", code=1).stderr
    data = shutil.copytree(spots, tmp_path / "boxed")
    (data / "labels/train/0.txt").write_text("0 0.5 0.5 0.2 0.2\n")
    assert "only by a rectangle" in cli("train", data, "--task", "instances", "--out", tmp_path / "a", code=1).stderr
    assert "finds none" in cli("predict", bundle_of(), data / "images", "--save-labels", "yolo", code=1).stderr


@pytest.mark.parametrize("task", ["detect", pytest.param("instances", marks=pytest.mark.slow)])
@pytest.mark.usefixtures("guessers_count")
def test_a_search_in_the_default_space(task, spots, tmp_path, cli):
    fixed = ["--task", task, "--no-pretrained", "--model", "yolo-resnet10t", "--stages", 1, "--width", 0.25]
    short = ["--trials", 2, "--epochs", 2, "--limit", 16, "--max-drop", 100, "--tile", "128x64", "--budget", "3m"]
    cli("search", spots, "--out", tmp_path / "study", *fixed, *short, "--set", "train.batch_size=4")
    manifest = read_manifest(tmp_path / "study/best")
    preprocess = manifest.models[0].preprocess
    assert (manifest.task, manifest.scores["test"]["images"], preprocess.tile_wh) == (task, 12, (128, 64))
    assert preprocess.size_wh[1] < preprocess.size_wh[0]
    assert "val_map50" in (tmp_path / "study/trials.csv").read_text()
    assert "Precision-recall curves" in (tmp_path / "study/report.html").read_text()


def test_compare_writes_a_papers_table(run_of, finder_of, spots, tmp_path, cli):
    awkward = shutil.copytree(finder_of("detect", "openvino", "int8"), tmp_path / "=50% of_a|b")
    models = run_of("detect").folder, awkward
    result = cli("compare", *models, "--data", spots, "--out", tmp_path / "out", "--duration", "0.2s", "--json")
    rows = json.loads(result.stdout)["models"]
    assert [row["map50"] for row in rows] == [workflows.evaluate(m, spots).score.metrics["map50"] for m in models]
    assert [(row["exported"], row["engine_precision"]) for row in rows] == [(False, "fp32"), (True, "int8")]
    assert rows[1]["size_bytes"] == sum(path.stat().st_size for path in awkward.glob("model.*"))
    with (tmp_path / "out/comparison.csv").open(newline="") as file:
        assert [row["name"] for row in csv.DictReader(file)][1] == "'=50% of_a|b"
    assert r"| =50% of\_a\|b |" in (tmp_path / "out/comparison.md").read_text()
    assert r"=50\% of\_a\textbar{}b &" in (tmp_path / "out/comparison.tex").read_text()
    assert all(cv2.imread(str(tmp_path / "out" / name)) is not None for name in ("curves.png", "panels.png"))
    mixed = cli("compare", awkward, finder_of("instances"), "--data", spots, "--out", tmp_path / "mixed", code=1)
    assert "different tasks" in mixed.stderr


def test_compare_counts_a_classifiers_parameters_and_flops(run, bundle_of, leaves, tmp_path):
    """By hand: ResNet-18's stem on a 16x16 map, four 3x3 convolutions of 64 channels on 8x8, and four classes."""
    for entry in workflows.compare([run.folder, bundle_of()], leaves, tmp_path / "out", seconds=0.1).entries:
        assert entry.flops == 2 * (16 * 16 * 64 * 3 * 49 + 4 * 8 * 8 * 64 * 64 * 9 + 64 * 4)
        assert entry.parameters == 64 * 3 * 49 + 4 * 64 * 64 * 9 + 5 * 128 + 65 * 4


@pytest.mark.slow
def test_the_same_seed_gives_the_same_weights(spots, small, tmp_path):
    settings = small | {"train.epochs": 1, "train.augment": True, "train.limit": 16}
    first, second = (workflows.train(spots, tmp_path / name, settings).folder for name in "ab")
    assert read_run(first).classes == tuple(COLORS)
    assert (first / "weights.safetensors").read_bytes() == (second / "weights.safetensors").read_bytes()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("model", ["yolo-resnet10t-seg", "mask-rcnn-resnet10t"])
def test_training_on_a_gpu(model, spots, small, tmp_path):
    run = workflows.train(spots, tmp_path / "run", small | {"model.name": model, "train.gpu": 0, "train.lr": 0.002})
    assert run.history[-1].train_loss < run.history[0].train_loss / 2


@pytest.mark.slow
@pytest.mark.usefixtures("guessers_count")
def test_a_detector_and_a_classifier_compete_on_the_classes_in_each_photo(spots, tmp_path):
    stages = {"choices": [2], "when": {"model.name": ["resnet10t", "yolo-resnet10t"]}}
    space = {"space": {"model.name": ["resnet10t", "yolo-resnet10t"], "model.stages": stages}, "weights": {"score": 1}}
    (tmp_path / "two.yaml").write_text(json.dumps(space))
    fixed = {
        "task": "joint",
        "model.pretrained": False,
        "model.imgsz": 64,
        "train.epochs": 2,
        "export.precision": "fp32",
    }
    study = workflows.search(spots, tmp_path / "study", fixed | {"search.space": str(tmp_path / "two.yaml")})
    assert [(trial.state, trial.score.main_metric) for trial in study.trials] == [("complete", "macro_f1")] * 2
    assert study.trial(study.winner).value == max(trial.value for trial in study.trials)
    rows = workflows.evaluate(study.folder / "best", spots).rows
    right = [set(result.labels) == set(sample.labels) for sample, result in rows]
    assert study.test.metrics["accuracy"] == sum(right) / len(right)


def make_the_stem_sensitive(weights_file):
    """Make half of the first layer's channels 4,096 times as large, and the weights that read them as much smaller.

    The float network stays the same. In INT8 on any CPU, those weights round to 0, and so do the other channels.
    """
    weights = safetensors.torch.load_file(weights_file)
    weights["backbone.body.conv1.1.weight"][::2] *= 4096
    weights["backbone.body.conv1.1.bias"][::2] *= 4096
    weights["backbone.body.conv1.3.weight"][:, ::2] /= 4096
    safetensors.torch.save_file(weights, weights_file)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["onnxruntime", pytest.param("openvino", marks=pytest.mark.slow)])
def test_mixed_precision_wins_back_what_a_sensitive_layer_loses(engine, run_of, tmp_path):
    run = shutil.copytree(run_of("detect").folder, tmp_path / "run")
    make_the_stem_sensitive(run / "weights.safetensors")
    settings = {"export.engine": engine, "export.max_drop": 20, "export.calibration.samples": 8}
    settings["export.calibration.equalise"] = False  # which would mend this layer by itself
    plain = workflows.export(run, tmp_path / "plain", settings)
    assert plain.gate["fp32"] > 0.8
    assert not plain.gate["passed"]
    assert plain.provenance["float_layers"] == []

    mixed = workflows.export(run, tmp_path / "mixed", settings | {"export.mixed": True})
    assert any("conv1" in layer for layer in mixed.provenance["float_layers"])
    assert mixed.gate["passed"]
    assert mixed.gate["drop_points"] < plain.gate["drop_points"] - 30
    plain_layers, mixed_layers = (each.provenance["layers_by_precision"] for each in (plain, mixed))
    assert plain_layers.get("fp32", 0) < mixed_layers["fp32"] < mixed_layers["int8"]
    assert read_manifest(tmp_path / "mixed").gate == mixed.gate


def test_the_field_loop_gives_each_spot_once_with_its_picture(finder_of, spots, tmp_path):
    photo = cv2.imread(str(spots / "images" / "test" / "0.png"))
    heard = []
    boxes = edgeplant.load(finder_of("detect")).predict(photo).boxes
    field.run(finder_of("detect"), [photo] * 30, tmp_path, heard.append, min_confidence=0)
    assert len(heard) == len(list(tmp_path.glob("findings/*"))) == once_each(boxes).sum() > 0
