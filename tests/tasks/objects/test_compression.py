"""Pruning, distillation and quantization-aware training, for the networks that find objects."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.ops import box_iou

from edgeplant import workflows
from edgeplant.compress import techniques
from edgeplant.compress.onnx_export import export_onnx, measure
from edgeplant.compress.techniques import object_distillation
from edgeplant.compress.techniques.pruning import prune, shrink_to
from edgeplant.compress.techniques.qat import quantization_aware
from edgeplant.pipeline.model_io import load_run
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks import get_task
from edgeplant.tasks.objects.finder import Dense
from edgeplant.training.network import Network

SIZE_WH = (64, 64)
SLOW = ("yolov9t", "yolov10n", "yolo26n-seg", "yolov8n-seg", "yolo-mobilenetv2_100", "faster-rcnn")


def built(name):
    torch.manual_seed(0)
    task = get_task("instances" if "seg" in name or "mask" in name else "detect")
    stages = 2 if "resnet" in name else None
    return task, task.network(ModelSettings(name=name, pretrained=False, imgsz=SIZE_WH, stages=stages), 2).eval()


def noise():
    return torch.randint(256, (2, *SIZE_WH, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    "name",
    [
        "yolo11n",
        "yolo-resnet10t-seg",
        "mask-rcnn-resnet10t",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("yolov8n", *SLOW)),
    ],
)
def test_a_pruned_network_is_smaller_learns_from_its_parent_and_loads_again(name, tmp_path):
    task, parent = built(name)
    network = copy.deepcopy(parent)
    prune(network, 0.5, SIZE_WH, techniques.shapes_of(network), noise() if network.refits_after_pruning else None)
    pixels = noise()
    assert measure(network, pixels[0].numpy())["parameters"] < 0.9 * measure(parent, pixels[0].numpy())["parameters"]

    loss, dense = network.train().loss_and_dense(pixels, *task.dummy_loss_and_targets(2, SIZE_WH)[1])
    distance = object_distillation.distance(dense, parent.dense(pixels), [0, 1])
    (loss + distance).backward()
    assert distance > 0 and all(
        weight.grad.isfinite().all() for weight in network.parameters() if weight.grad is not None
    )

    _, loaded = built(name)
    shrink_to(loaded, network.state_dict())
    loaded.load_state_dict(network.state_dict())
    assert export_onnx(loaded, tmp_path / "model.onnx", pixels.numpy()) < 1e-3


def test_channels_that_carry_nothing_are_pruned_with_no_change_in_the_answers():
    _, network = built("yolov8n")
    original = techniques.shapes_of(network)
    network.untie_channels()
    for norm in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        norm.momentum = 1.0
    with torch.no_grad():
        for layer in (module for module in network.modules() if hasattr(module, "bn")):
            for weight in (layer.conv.weight, layer.bn.weight, layer.bn.bias):
                weight[1::2] = 0
        for conv in (module for module in network.modules() if isinstance(module, torch.nn.Conv2d)):
            if conv.in_channels > 3:
                conv.weight[:, 1::2] = 0
        network.train()(noise())
    before = network.eval()(noise())
    prune(network, 0.5, SIZE_WH, original)
    assert before[1].std() > 0.01
    torch.testing.assert_close(network(noise()), before, atol=1e-3, rtol=1e-3)


class Twins(Network):
    """Every second channel of its first layer is a tenth of the one before, so that half of them tell all."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = nn.Conv2d(3, 16, 3), nn.Conv2d(16, 16, 1), nn.Conv2d(16, 2, 3, 2, 1)
        self.norm = nn.BatchNorm2d(16)
        with torch.no_grad():
            for weight in (self.first.weight, self.first.bias):
                weight[1::2] = weight[::2] / 10
            self.norm.running_mean.normal_(std=0.02)

    def forward(self, pixels):
        return self.last(self.norm(self.second(self.first(pixels.permute(0, 3, 1, 2) / 255).relu())))

    def class_rows(self):
        return {"last.weight": (0, 1)}


def test_refitting_makes_up_for_channels_that_the_others_tell():
    torch.manual_seed(0)
    whole = Twins().eval()
    unseen = noise().flip(1, 2)
    errors = []
    for examples in (None, noise()):
        network = copy.deepcopy(whole)
        prune(network, 0.5, SIZE_WH, techniques.shapes_of(network), examples)
        errors.append((network(unseen) - whole(unseen)).square().mean())
    assert errors[1] < errors[0] / 20


class TwoBranches(Network):
    """Two branches of one size, of which the first hardly counts."""

    def __init__(self):
        super().__init__()
        self.idle, self.needed = (nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 2, 1)) for _ in range(2))

    def forward(self, pixels):
        maps = pixels.permute(0, 3, 1, 2) / 255 - 0.5
        return self.idle(maps) / 100, self.needed(maps)

    def class_rows(self):
        return {"idle.2.weight": (0, 1), "needed.2.weight": (0, 1)}


def test_a_layer_that_hardly_counts_gives_up_channels_for_one_that_does():
    torch.manual_seed(0)
    network = TwoBranches().eval()
    original = techniques.shapes_of(network)
    for _ in range(2):  # the second time changes nothing
        prune(network, 0.5, SIZE_WH, original, noise())
        assert (network.idle[0].out_channels, network.needed[0].out_channels) == (8, 24)


@pytest.mark.long
def test_a_pruned_run_that_is_continued_keeps_its_uneven_widths(run_of, spots, tmp_path):
    settings = {"train.init": run_of("detect").folder, "model.prune": 0.5, "train.epochs": 1, "train.limit": 8}
    pruned = workflows.train(spots, tmp_path / "pruned", settings)
    same = workflows.train(spots, tmp_path / "same", {"train.init": pruned.folder, "train.mode": "unchanged"})
    torch.testing.assert_close(load_run(same).network.state_dict(), load_run(pruned).network.state_dict())


def test_a_student_is_at_no_distance_from_a_teacher_whose_channels_and_classes_are_in_another_order():
    torch.manual_seed(0)
    maps, scores, sides = torch.randn(2, 8, 9, 9), torch.rand(2, 3, 81), torch.randn(2, 64, 81)
    student = Dense({8: maps}, scores, sides)
    teacher = Dense({8: torch.cat([3 * maps.flip(1), maps], 1) + 1}, scores.flip(1), sides)
    assert object_distillation.distance(student, teacher, [2, 1, 0]) < 1e-3
    assert object_distillation.distance(student, teacher, [0, 1, 2]) > 0.1
    assert object_distillation.unexplained_share(maps, torch.randn(2, 8, 9, 9)) > 0.85


def test_the_distance_between_boxes_is_one_less_their_iou():
    maps = {8: torch.randn(1, 2, 5, 5, generator=torch.Generator().manual_seed(0))}
    sure = torch.ones(1, 1, 1)
    for ours, theirs in torch.tensor(np.random.default_rng(0).uniform(0.5, 6, (20, 2, 4))).float():
        distance = object_distillation.distance(
            *(Dense(maps, sure, each.view(1, 4, 1)) for each in (ours, theirs)), [0]
        )
        iou = box_iou(*(each[None] * torch.tensor([-1, -1, 1, 1]) for each in (ours, theirs))).item()
        assert distance.item() == pytest.approx(object_distillation.BOX_GAIN * (1 - iou), abs=1e-3)


def test_a_yolo_can_be_measured_while_it_trains_under_rounding():
    _, network = built("yolov8n")
    before = network(noise())
    with quantization_aware(network):
        measure(network, noise()[0].numpy())  # as a search does after the first epoch
        assert not torch.equal(network(noise())[1], before[1])
    torch.testing.assert_close(network(noise()), before)


@pytest.mark.slow
def test_a_pruned_student_keeps_most_of_its_teachers_score(run_of, spots, tmp_path):
    teacher = run_of("detect")
    settings = {"train.init": teacher.folder, "train.teacher": teacher.folder, "model.prune": 0.5, "train.qat": True}
    schedule = {"train.epochs": 2, "train.passes": 4, "train.batch_size": 8, "train.lr": 0.004, "train.augment": False}
    student = workflows.train(spots, tmp_path / "run", settings | schedule)
    assert student.unexported_val.metrics["map50"] > 0.7 * teacher.unexported_val.metrics["map50"] > 0.4
    assert (student.folder / "weights.safetensors").stat().st_size < 0.6 * (
        (teacher.folder / "weights.safetensors").stat().st_size
    )
