"""`segment` and `lesion-vote` through every command."""

import csv
import json
import shutil

import cv2
import numpy as np
import pytest

import edgeplant
from edgeplant import EdgeplantError, workflows
from edgeplant.data.class_maps import class_map
from edgeplant.data.load import load_dataset
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.vote import crop_box
from edgeplant.store.data_settings import DataSettings
from tests.support.base_install import base_install
from tests.support.portable import assert_builds_a_plan
from tests.support.spotted_leaves import draw_leaf

pytestmark = pytest.mark.long

MAIN = {"segment": "lesion_iou", "lesion-vote": "accuracy"}


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("engine", ["onnxruntime", "openvino", "litert"])
@pytest.mark.parametrize("task", MAIN)
def test_every_bundle_learns_the_leaves_and_scores_as_its_manifest_says(task, engine, precision, exported, outlined):
    folder = exported(task, engine, precision)
    manifest = read_manifest(folder)
    assert (manifest.engine, manifest.precision, manifest.gate["metric"]) == (engine, precision, MAIN[task])
    score = workflows.evaluate(folder, outlined, "val").score
    assert score.metrics[MAIN[task]] == manifest.gate["exported"] > 0.7


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_both_models_of_a_vote_build_for_tensorrt(precision, exported):
    folder = exported("lesion-vote", "tensorrt", precision)
    manifest = read_manifest(folder)
    assert manifest.precision == precision
    assert manifest.provenance["stand_in"] == "onnxruntime"
    assert manifest.gate["passed"] is True
    for model in manifest.models:
        assert_builds_a_plan(folder / model.files[0], precision)


def test_a_devices_answers_reach_the_host_whole(exported, outlined):
    here, there = (
        workflows.evaluate(exported("lesion-vote"), outlined, device=device).rows for device in (None, "local")
    )
    assert [result.to_dict() for _, result in here] == [result.to_dict() for _, result in there]


@pytest.mark.parametrize("task", MAIN)
def test_predict_is_torch_free_and_gives_a_true_severity(task, exported, tmp_path):
    photo, shapes = draw_leaf(np.random.default_rng(99), 4)
    leaf, *spots = (cv2.contourArea(polygon.astype(np.float32)) for _, polygon in shapes)
    cv2.imwrite(str(tmp_path / "a.png"), cv2.resize(photo, None, fx=5, fy=5))
    done = base_install("predict", exported(task), tmp_path / "a.png", "--json", "--overlays", tmp_path / "o")
    result = json.loads(done.stdout)
    assert result["severity"] == pytest.approx(sum(spots) / leaf, abs=0.025)
    assert (result["severity_over"], sum(result["areas"].values())) == ("leaf", 25 * 112 * 80)
    if task == "lesion-vote":
        assert sum(result["votes"].values()) == len(spots)
    assert cv2.imread(str(tmp_path / "o" / "a.jpg")).shape[1] == 640


def test_eval_of_a_segmenter_has_the_contracts_keys_and_each_photos_severity(cli, exported, outlined, tmp_path):
    metrics = json.loads(cli("eval", exported("segment"), outlined, "--json", "--out", tmp_path).stdout)["metrics"]
    assert metrics["miou"] == pytest.approx(
        np.mean([metrics["iou"][n] for n in ("background", "leaf", "rust", "mildew")])
    )
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    errors = [abs(float(row["true_severity_over_leaf"]) - float(row["predicted_severity_over_leaf"])) for row in rows]
    assert metrics["severity_mae"] == pytest.approx(np.mean(errors))


def test_saved_masks_are_a_dataset_on_which_the_model_is_right_and_export_sets_the_grades(
    cli, trained, outlined, tmp_path
):
    settings = {"export.precision": "fp32", "severity.grades": "99%", "severity.lesions": "rust"}
    bundle = tmp_path / "bundle"
    workflows.export(trained("segment").folder, bundle, settings)
    photos = outlined / "images" / "test"
    assert {each.segments.grade for each in workflows.predict(bundle, [photos])} == {0}
    for format in ("masks", "labelme"):
        cli("predict", bundle, photos, "--save-labels", format, "--out", tmp_path / format)
    assert workflows.evaluate(bundle, tmp_path / "masks", "all").score.metrics["miou"] == 1
    assert workflows.evaluate(bundle, tmp_path / "labelme", "all").score.metrics["lesion_iou"] > 0.8


def test_binary_masks_train_on_crops_of_tiles_and_severity_is_then_over_the_frame(cli, outlined, tmp_path):
    dataset = load_dataset(DataSettings(root=outlined))
    shutil.copytree(outlined / "images", tmp_path / "data" / "images")
    for sample in dataset.samples:
        mask = tmp_path / "data" / "masks" / sample.split / sample.path.name
        mask.parent.mkdir(parents=True, exist_ok=True)
        lesions = class_map(sample, ("background", *dataset.classes)).pixels() > 1
        cv2.imwrite(str(mask), 255 * lesions.astype(np.uint8))
    flags = ["--model", "unet-small", "--width", 0.25, "--stages", 1, "--tile", 64, "--epochs", 3, "--lr", 0.02]
    arguments = ["train", tmp_path / "data", "--out", tmp_path / "run", *flags, "--set", "train.crop=24"]
    assert "from random weights" in cli(*arguments).stderr
    cli("export", tmp_path / "run", "--out", tmp_path / "bundle", "--max-drop", 10)
    assert workflows.evaluate(tmp_path / "bundle", tmp_path / "data").score.metrics["lesion_iou"] > 0.7
    assert "points of the frame" in cli("eval", tmp_path / "run", tmp_path / "data").stdout
    first = tmp_path / "data" / "masks" / "train" / "0.png"
    cv2.imwrite(str(first), cv2.imread(str(first), 0)[::-1])
    assert "have changed" in cli(*arguments, code=1).stderr


def test_compose_joins_engines_stands_alone_and_is_scored_on_leaf_labels(cli, exported, outlined, bundle_of, tmp_path):
    finder = shutil.copytree(exported("segment", "openvino", "int8"), tmp_path / "finder")
    cli("compose", finder, bundle_of(), "--out", tmp_path / "vote", "--weight", "area")
    shutil.rmtree(finder)
    (profile,) = workflows.profile(tmp_path / "vote", 0.1)
    assert (profile.engine, profile.lesions > 0) == ("openvino+onnxruntime", True)
    assert profile.size_bytes == sum(path.stat().st_size for path in tmp_path.glob("vote/*/model.*"))
    for number in range(8):
        folder = tmp_path / "leaves" / ("healthy" if number % 4 == 3 else "rust")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(outlined / "images" / "train" / f"{number}.png", folder)
    report = json.loads(cli("eval", tmp_path / "vote", tmp_path / "leaves", "--split", "all", "--json").stdout)
    rows = {row["name"]: row for row in report["per_class"]}
    assert (rows["healthy"]["right"], sum(rows["rust"][key] for key in ("unclassifiable", "right", "wrong"))) == (2, 6)
    assert report["trained_on"] == 8


def test_a_finders_own_crops_are_named_as_their_leaves_and_cut_as_a_vote_cuts(cli, exported, bundle_of, tmp_path):
    rng = np.random.default_rng(7)
    for label, spots in (("rust", 4), ("healthy", 0)):
        (tmp_path / "leaves" / "test" / label).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / "leaves" / "test" / label / f"{label}.png"), draw_leaf(rng, spots)[0])
    arguments = ["data", "crops", tmp_path / "leaves", "--out", tmp_path / "crops", "--finder"]
    assert "takes a bundle for" in cli(*arguments, bundle_of(), code=1).stderr
    assert "Leave --healthy out" in cli(*arguments, exported("segment"), "--healthy", 1, code=1).stderr
    cut = json.loads(cli(*arguments, exported("segment"), "--json").stdout)

    assert workflows.compose(exported("segment"), bundle_of(), tmp_path / "vote").vote.weight == "evidence"
    lesions = edgeplant.load(tmp_path / "vote").predict(tmp_path / "leaves/test/rust/rust.png").boxes.xyxy
    assert cut["classes_by_split"] == {"test": {"healthy": 1, "rust": len(lesions)}}
    voted = {crop_box(xyxy, 0.25, (112, 80), square=True)[:2] for xyxy in lesions.tolist()}
    assert {tuple(map(int, file.stem.split("_")[1:3])) for file in tmp_path.glob("crops/test/rust/*")} == voted


def test_compose_refuses_what_cannot_vote_and_can_name_the_healthy_class(cli, exported, bundle_of, tmp_path):
    finder, out = exported("segment"), ["--out", tmp_path / "vote"]
    assert "finder first" in cli("compose", bundle_of(), finder, *out, code=1).stderr
    assert "is for segment" in cli("compose", finder, finder, *out, code=1).stderr
    assert "already has" in cli("compose", finder, bundle_of(), *out, "--healthy", "rust", code=1).stderr
    other = shutil.copytree(bundle_of(), tmp_path / "other")
    (other / "manifest.json").write_text((other / "manifest.json").read_text().replace('"healthy"', '"sano"'))
    assert base_install("compose", finder, other, *out, "--healthy", "Sano").returncode == 0
    assert edgeplant.load(tmp_path / "vote").classes == ("blight", "healthy", "mildew", "rust")


@pytest.mark.parametrize("task", MAIN)
def test_compare_takes_a_run_and_its_bundle(task, trained, exported, outlined, tmp_path):
    run, bundle = workflows.compare([trained(task).folder, exported(task)], outlined, tmp_path, seconds=0.1).entries
    assert run.score.metrics == pytest.approx(bundle.score.metrics, abs=1e-3)
    assert (run.parameters, run.flops) == (bundle.parameters, bundle.flops)
    assert bundle.difference.value == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("finder", ["yolo-resnet10t", "yolo-resnet10t-seg"])
def test_a_detector_can_be_the_finder_and_each_part_has_its_own_engine(finder, outlined, settings_of, tmp_path):
    model = {"model.name": finder, "model.imgsz": 64, "model.width": 0.25, "train.epochs": 1, "train.limit": 8}
    run = workflows.train(outlined, tmp_path / "run", settings_of["lesion-vote"] | model | {"export.precision": "fp32"})
    settings = {"export.classifier_engine": "openvino", "export.conf": 1e-4}
    assert workflows.export(run.folder, tmp_path / "vote", settings).engine == "onnxruntime+openvino"
    result = edgeplant.load(tmp_path / "vote").predict(outlined / "images" / "test" / "0.png")
    assert result.votes is not None
    assert (result.severity, result.boxes.masks is None) == (None, finder == "yolo-resnet10t")


@pytest.mark.parametrize(
    ("task", "space"), [("segment", {"model.width": [0.5, 1.0]}), ("lesion-vote", {"classifier.imgsz": [16, 24]})]
)
@pytest.mark.usefixtures("guessers_count")
def test_a_search_measures_the_whole(task, space, outlined, settings_of, tmp_path):
    fixed = {key: value for key, value in settings_of[task].items() if key not in space}
    search = {"search.space": space, "search.limits.max_size_mb": 5, "search.budget": "4m", "export.precision": "fp32"}
    study = workflows.search(outlined, tmp_path, fixed | search | {"train.epochs": 6})
    assert [trial.state for trial in study.trials] == ["complete"] * 2
    assert (study.metric, study.test.task, edgeplant.load(tmp_path / "best").manifest.task) == (MAIN[task], task, task)
    assert workflows.evaluate(tmp_path / "run", outlined).score.metrics == pytest.approx(study.test.metrics, abs=1e-3)
    assert ("Dice" if task == "segment" else "Unclassifiable") in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "segment", "model": "yolo11n"}, "--task detect"),
        ({"task": "segment", "model": "atention-unet"}, "Did you mean 'attention-unet'"),
        ({"task": "segment", "model.imgsz": 100}, "--imgsz 128x128"),
        ({"task": "segment", "model.depth": 3}, "--stages"),
        ({"task": "segment", "classifier": "resnet50"}, "classifier.name does not apply"),
        ({"task": "detect", "severity.grades": 0.5}, "severity.grades does not apply"),
        ({"task": "lesion-vote", "severity.leaf": "rust"}, "--label-map"),
    ],
)
def test_a_mistake_is_refused_before_any_work(settings, message, outlined, tmp_path):
    with pytest.raises(EdgeplantError, match=message):
        workflows.train(outlined, tmp_path / "run", settings)
    assert not (tmp_path / "run").exists()


def test_the_real_masks_give_the_severity_that_their_colours_do(real_data):
    from edgeplant.data.class_maps import severity_rule
    from edgeplant.store.recipe import Recipe

    dataset = load_dataset(DataSettings(root=real_data / "coffee-lesions"))
    rule = severity_rule(Recipe().severity, dataset.classes)
    for sample in dataset.split("val"):
        _, green, red = (cv2.imread(str(sample.mask.path)) > 0).sum(axis=(0, 1))
        assert rule.of(class_map(sample, dataset.classes).areas(3)) == red / (red + green)


def test_a_segmenter_is_pruned_taught_at_another_size_and_trained_under_int8(trained, outlined, tmp_path):
    whole = trained("segment")
    asked = {
        "model.prune": 0.5,
        "model.imgsz": "48x32",
        "train.init": whole.folder,
        "train.teacher": whole.folder,
        "train.qat": True,
        "train.epochs": 6,
        "train.batch_size": 4,
        "train.lr": 0.01,
    }
    half = workflows.train(outlined, tmp_path / "half", asked)
    manifest = workflows.export(half.folder, tmp_path / "bundle")
    assert manifest.scores["val"]["metrics"]["miou"] > 0.5
    half_bytes, whole_bytes = ((run.folder / "weights.safetensors").stat().st_size for run in (half, whole))
    assert half_bytes < 0.4 * whole_bytes
