"""The contract of every model that finds objects."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from edgeplant import EdgeplantError
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import get_task
from edgeplant.tasks.objects.families import FAMILIES, find
from edgeplant.training.hardware import Hardware
from edgeplant.training.step import Stepper
from tests.support.portable import assert_runs_everywhere
from tests.support.spots import draw_spots

EVERY = [
    (task, name.replace("*", "resnet18"))
    for family in FAMILIES
    for task, names in (("detect", family.detect), ("instances", family.instances))
    for name in names
]
# One of each design goes through every engine in every precision.
DESIGNS = ["yolov8n", "yolo-resnet18-seg"]
SLOW_DESIGNS = ("yolo26n-seg", "swin-spvdnet", "faster-rcnn-resnet18", "mask-rcnn-resnet18")
DESIGNS += [pytest.param(name, marks=pytest.mark.slow) for name in SLOW_DESIGNS]
BACKBONES = ["mobilenetv3_small_050", "convnext_atto", "vit_tiny_patch16_224"]


def narrow(name):
    return {"width": 0.25, "depth": 0.3, "imgsz": "96x64", "stages": 2 if "swin" in name or "resnet" in name else None}


def stepped(task, name, **settings):
    """A network after a training step, and inputs for it."""
    torch.manual_seed(0)
    model = ModelSettings(name=name, pretrained=False, **settings)
    task = get_task(task)
    network = task.network(model, 3)
    loss, targets = task.dummy_loss_and_targets(2, model.imgsz)
    targets[0][1] = -1  # a photo with nothing in it
    rng = np.random.default_rng(0)
    pixels = np.stack([draw_spots(rng, model.imgsz, 3, (6, 14))[0] for _ in range(2)])
    stepper = Stepper(network.train(), loss, TrainSettings(), Hardware(torch.device("cpu"), None, ""))
    assert 0 < stepper.step(torch.from_numpy(pixels), targets, 0.5) < 1e4
    unused = [name for name, weight in network.named_parameters() if weight.requires_grad and weight.grad is None]
    assert [name for name in unused if not any(part in name for part in ("semseg", "body.norm"))] == []
    return network, pixels


@pytest.mark.parametrize(("task", "name"), EVERY + [("detect", f"yolo-{name}") for name in BACKBONES])
def test_a_narrow_model_trains_a_step_exports_and_matches_torch(task, name, tmp_path):
    network, pixels = stepped(task, name, **narrow(name))
    assert export_onnx(network, tmp_path / "model.onnx", pixels) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(("task", "name"), EVERY)
def test_a_full_model_trains_a_step_exports_and_matches_torch(task, name, tmp_path):
    network, pixels = stepped(task, name, imgsz="320x256")
    assert export_onnx(network, tmp_path / "model.onnx", pixels) < 1e-3


@pytest.mark.parametrize("name", DESIGNS)
def test_each_design_runs_on_each_engine_in_each_precision(name, tmp_path):
    task = next(task for task, other in EVERY if other == name)
    network, pixels = stepped(task, name, **narrow(name))
    export_onnx(network, tmp_path / "source.onnx", pixels)
    assert_runs_everywhere(network, pixels, tmp_path / "source.onnx")


@pytest.mark.parametrize("name", ["yolov8n-seg", "yolo-resnet18-seg", "mask-rcnn-resnet18"])
def test_mixed_precision_gives_nearly_the_same_loss(name):
    task = get_task("instances")
    losses = []
    network = task.network(ModelSettings(name=name, pretrained=False, **narrow(name)), 2).train()
    pixels = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    loss, targets = task.dummy_loss_and_targets(2, (96, 64))
    for dtype in (None, torch.bfloat16):
        with Hardware(torch.device("cpu"), dtype, "").autocast():
            losses.append(loss(network, pixels, *targets).item())
    assert losses[1] == pytest.approx(losses[0], rel=0.2)


def build(name, task="detect", **sizes):
    return get_task(task).network(ModelSettings(name=name, pretrained=False, imgsz=64, **sizes), 2)


def check(settings):
    task = get_task("detect")
    recipe = Recipe().changed(settings)
    task.check(recipe.with_defaults(task.defaults(recipe)))


def count(network):
    return sum(weight.numel() for weight in network.parameters() if weight.requires_grad)


@pytest.mark.parametrize(
    ("name", "task"),
    [("yolov8n", "detect"), ("yolov9t", "detect"), ("yolo-resnet18", "detect"), ("mask-rcnn-resnet18", "instances")],
)
def test_depth_adds_layers(name, task):
    assert count(build(name, task, depth=3)) > count(build(name, task))


def test_depth_is_refused_where_it_would_change_nothing():
    name = "faster-rcnn-resnet18"
    assert count(build(name, depth=3)) == count(build(name))
    with pytest.raises(EdgeplantError, match=r"model\.depth does not apply to faster-rcnn-resnet18"):
        check({"model.name": name, "model.depth": 3})


@pytest.mark.parametrize("engine", ENGINES.values(), ids=ENGINES)
def test_an_rcnn_is_refused_for_an_engine_whose_outputs_cannot_vary_in_size(engine):
    refusal = pytest.raises(EdgeplantError, match=f"our {engine.title} buffers do not")
    with nullcontext() if engine.dynamic_outputs else refusal:
        check({"model.name": "faster-rcnn", "export.engine": engine.name})


@pytest.mark.parametrize("name", ["yolov8n", "yolov9t", "yolo-resnet18", "faster-rcnn-resnet18"])
def test_width_changes_the_network_and_freezing_stops_its_first_stages(name):
    network = build(name)
    assert count(build(name, width=0.5)) < count(network)
    pixels = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    network.freeze(2, (64, 64))
    assert [maps.requires_grad for maps in network.train().stages(pixels)] == [False, False, True, True]
    torch.testing.assert_close(network.train().stages(pixels)[1], network.eval().stages(pixels)[1])


@pytest.mark.parametrize(
    ("name", "task", "spelled"),
    [
        ("YOLOv11n", "detect", "yolo11n"),
        ("yolo8s", "instances", "yolov8s-seg"),
        ("MaskRCNN", "instances", "mask-rcnn"),
        ("faster_rcnn-resnet50.a1_in1k", "detect", "faster-rcnn-resnet50.a1_in1k"),
    ],
)
def test_names_are_read_as_people_write_them(name, task, spelled):
    assert find(name, task == "instances").name == spelled


@pytest.mark.parametrize("name", ["yolov8n", "faster-rcnn"])
def test_coco_weights_that_cannot_be_had_are_never_replaced_by_random_ones(name, monkeypatch, tmp_path):
    from edgeplant.tasks.objects import vendor

    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(vendor, "CACHE", tmp_path)
    monkeypatch.setattr(vendor.downloads, "safe_download", offline)
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    with pytest.raises(EdgeplantError, match="--no-pretrained"):
        get_task("detect").network(ModelSettings(name=name), 2)
