"""Torch weights from timm and Ultralytics: exported, trained further, and teaching."""

import argparse
import copy
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from timm.models._hub import save_for_hf

from edgeplant.pipeline.foreign.torch_files import load_classifier, load_restricted, weights_in
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.manifest import read_manifest
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.run import read_run
from edgeplant.tasks.objects import vendor
from tests.tasks.objects.test_peers import settle

AS_TRAINED = ("--model", "test_resnet", "--imgsz", 64)
BRIEFLY = ("--epochs", 1, "--limit", 16)


@pytest.fixture
def weights(timm_model, tmp_path):
    torch.save(timm_model.state_dict(), tmp_path / "weights.pth")
    return tmp_path / "weights.pth"


def test_logits_equal_timms_own_pipeline(export, weights, tmp_path, logits_of, timm_logits):
    export(weights, *AS_TRAINED)
    np.testing.assert_allclose(logits_of(tmp_path / "bundle"), timm_logits, atol=1e-4)
    stored = read_manifest(tmp_path / "bundle").export_info.recipe["model"]
    assert tuple(stored["mean"]) == timm.get_pretrained_cfg("test_resnet").mean


def test_a_hugging_face_folder_needs_no_flag(export, timm_model, leaves, tmp_path, logits_of, timm_logits):
    names = sorted(path.name.upper() for path in (leaves / "train").iterdir())
    model = copy.deepcopy(timm_model)
    model.pretrained_cfg["input_size"] = (3, 64, 64)
    save_for_hf(model, tmp_path / "hub", {"label_names": names}, safe_serialization=True)
    export(tmp_path / "hub")
    assert read_manifest(tmp_path / "bundle").classes == tuple(names)
    np.testing.assert_allclose(logits_of(tmp_path / "bundle"), timm_logits, atol=1e-4)


def prefixed(prefix, weights):
    return {prefix + name: value for name, value in weights.items()}


def own_head(weights):
    """As a LightningModule with a `backbone`, and a dropout before its own linear layer, saves them."""
    return {(f"head.1.{name[3:]}" if name.startswith("fc.") else f"backbone.{name}"): weights[name] for name in weights}


WRAPPED = {
    "parallel.pt": lambda weights: prefixed("module.", weights),
    "compiled.pt": lambda weights: {"model": prefixed("_orig_mod.module.", weights), "accuracy": np.float64(0.9)},
    "half.safetensors": lambda weights: {name: value.half() for name, value in weights.items()},
    "lightning.ckpt": lambda weights: {
        "state_dict": prefixed("model.", weights) | {"criterion.weight": torch.ones(3)},
        "hyper_parameters": {"data": Path("leaves")},
    },
    "own-head.ckpt": lambda weights: {"state_dict": own_head(weights)},
    "with-average.ckpt": lambda weights: prefixed("model.", weights) | prefixed("ema.module.", weights),
    "model_best.pth.tar": lambda weights: {
        "state_dict": {name: torch.zeros_like(value) for name, value in weights.items()},
        "state_dict_ema": weights,
        "args": argparse.Namespace(lr=0.1),
    },
}


@pytest.mark.parametrize("name", WRAPPED)
def test_wrappers_and_prefixes_are_taken_off(name, timm_model, tmp_path):
    save = safetensors.torch.save_file if name.endswith(".safetensors") else torch.save
    path = tmp_path / name
    save(WRAPPED[name](timm_model.state_dict()), path)
    model = ModelSettings(name="test_resnet", imgsz=64, mean=0, std=1)
    network = load_classifier(weights_in(load_restricted(path), path), model, path)
    pixels = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    torch.testing.assert_close(network(pixels), timm_model(pixels.permute(0, 3, 1, 2) / 255), atol=0.05, rtol=0.01)


@pytest.mark.parametrize("name", ["test_efficientnet", "test_vit", "test_convnext", "mobilenetv3_small_050", "dla46_c"])
def test_each_kind_of_head_gives_timms_logits(name):
    sized = {"img_size": 64} if name == "test_vit" else {}
    theirs = timm.create_model(name, num_classes=4, **sized).eval()
    ours = load_classifier(theirs.state_dict(), ModelSettings(name=name, imgsz=64, mean=0, std=1), Path("w.pth"))
    pixels = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    torch.testing.assert_close(ours(pixels), theirs(pixels.permute(0, 3, 1, 2) / 255), atol=1e-4, rtol=1e-4)


def test_a_head_of_several_layers_is_refused(timm_model):
    weights = timm_model.state_dict() | torch.nn.Linear(3, 3).state_dict(prefix="second.")
    with pytest.raises(EdgeplantError, match="export the model to ONNX"):
        load_classifier(weights, ModelSettings(name="test_resnet", imgsz=64), Path("w.pth"))


def test_wrong_settings_stop_with_the_flags_that_mend_them(export, timm_model, leaves, tmp_path):
    weights = copy.deepcopy(timm_model.state_dict())
    for name in ("fc.weight", "fc.bias"):
        weights[name] = weights[name].roll(1, dims=0)
    torch.save(weights, tmp_path / "rolled.pth")
    wrong = (*AS_TRAINED, "--mean", 0, "--std", 0.00392157)
    message = export(tmp_path / "rolled.pth", *wrong, code=1).stderr
    assert not (tmp_path / "bundle").exists()
    flags = shlex.split(message.splitlines()[-2])
    *others, last = sorted(path.name for path in (leaves / "train").iterdir())
    assert flags[flags.index("--classes") + 1] == ",".join([last, *others])
    export(tmp_path / "rolled.pth", *wrong, *flags)
    assert read_manifest(tmp_path / "bundle").gate_result.fp32 > 0.9


def test_refusals_name_their_remedy(export, cli, weights, timm_model, run, leaves, tmp_path):
    torch.save(timm_model, tmp_path / "whole.pth")
    assert "model.state_dict()" in export(tmp_path / "whole.pth", *AS_TRAINED, code=1).stderr
    assert "--model resnet18" in export(weights, code=1).stderr
    assert "does not fit test_efficientnet" in export(weights, "--model", "test_efficientnet", code=1).stderr
    assert "--classes names 2" in export(weights, *AS_TRAINED, "--classes", "a,b", code=1).stderr
    assert "does not apply" in export(run.folder, "--mean", 0.5, code=1).stderr
    assert "Leave it out" in cli("train", leaves, "--mean", 0.5, "--out", tmp_path / "run", code=1).stderr
    for command in ("predict", "eval"):
        assert f"edgeplant export {weights} --model" in cli(command, weights, leaves, code=1).stderr


def test_weights_start_a_training_and_teach_one(cli, weights, leaves, tmp_path):
    cli("train", leaves, "--init", weights, *AS_TRAINED, "--epochs", 1, "--lr", 1e-6, "--out", tmp_path / "further")
    assert read_run(tmp_path / "further").unexported_val.metrics["accuracy"] > 0.9

    teacher = ("--teacher", weights, "--teacher-model", "test_resnet", "--teacher-imgsz", 64)
    student = ("--no-pretrained", "--stages", 1, "--imgsz", 32, *BRIEFLY)
    cli("train", leaves, *teacher, *student, "--out", tmp_path / "student")
    taught = read_run(tmp_path / "student").recipe
    assert taught.model.name == "resnet18" and taught.model.resize is None
    assert read_run(taught.train.teacher).unexported_val.metrics["accuracy"] > 0.9


@pytest.mark.slow
def test_weights_for_other_classes_start_a_training_but_do_not_teach(cli, leaves, tmp_path):
    torch.save(timm.create_model("test_resnet", num_classes=38).state_dict(), tmp_path / "other.pth")
    started = cli("train", leaves, "--init", tmp_path / "other.pth", *AS_TRAINED, *BRIEFLY, "--out", tmp_path / "a")
    assert "start afresh" in started.stderr
    teacher = ("--teacher", tmp_path / "other.pth", "--teacher-model", "test_resnet")
    assert "has 38 classes" in cli("train", leaves, *teacher, "--out", tmp_path / "b", code=1).stderr


@pytest.mark.long
def test_weights_start_a_search(cli, weights, leaves, tmp_path):
    flags = ("--init", weights, *AS_TRAINED, "--trials", 2, "--epochs", 1, "--budget", "5m", "--json")
    study = json.loads(cli("search", leaves, *flags, "--out", tmp_path / "study").stdout)
    assert study["reference"]["trial"] is not None
    assert read_run(tmp_path / "study" / "run").recipe.model.name == "test_resnet"


def test_an_ultralytics_classifier_answers_as_its_own_predictor(export, cli, leaves, photos, logits_of, tmp_path):
    from ultralytics import YOLO
    from ultralytics.data.augment import classify_transforms

    torch.manual_seed(0)
    names = sorted(path.name for path in (leaves / "train").iterdir())
    model = vendor.tasks.ClassificationModel("yolov8n-cls.yaml", nc=len(names), verbose=False)
    model.names = dict(enumerate(names))
    model.transforms = classify_transforms(32)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.data[:] = 0.5  # or its random layers blow the last bit up into another answer
    settle(model, torch.stack([model.transforms(Image.open(path)) for path in sorted(leaves.glob("val/*/*"))]))
    torch.save({"model": model.half(), "train_args": {"imgsz": 32, "task": "classify"}}, tmp_path / "best.pt")
    expected = [YOLO(tmp_path / "best.pt").predict(path, verbose=False)[0].probs.data.numpy() for path in photos]
    export(tmp_path / "best.pt", "--no-check", code=(0, 3))  # untrained
    probabilities = torch.from_numpy(logits_of(tmp_path / "bundle")).softmax(dim=1)
    assert np.ptp(expected, axis=0).max() > 0.002
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)
    cli("train", leaves, "--init", tmp_path / "best.pt", "--no-check", *BRIEFLY, "--out", tmp_path / "run")
    assert read_run(tmp_path / "run").recipe.model.name == "yolov8n-cls"
