"""The contract of every segmenter."""

import numpy as np
import pytest
import timm
import torch

from edgeplant import EdgeplantError
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.tasks import get_task
from edgeplant.tasks.segment.families import FAMILIES
from edgeplant.training.hardware import Hardware
from edgeplant.training.step import Stepper, with_defaults
from tests.support.portable import assert_runs_everywhere
from tests.support.spotted_leaves import draw_leaf

TASK = get_task("segment")
LIGHT = [
    "unet-resnet18",
    "unet-mobilenetv3_small_050",
    "unet-mobileone_s0",
    "unet-convnext_atto",
    "unet-vit_tiny_patch16_224",
]


def stepped(name, amp=None, **settings):
    """A network after a training step, on a crop if it takes one, and inputs for it."""
    torch.manual_seed(0)
    model = ModelSettings(name=name, pretrained=False, **settings)
    network = TASK.network(model, 3)
    pixels = np.stack([draw_leaf(np.random.default_rng(seed), 3, model.imgsz)[0] for seed in (0, 1)])
    width, height = (64, 32) if network.crop_wh else model.imgsz
    loss, targets = TASK.dummy_loss_and_targets(2, (width, height))
    stepper = Stepper(network.train(), loss, TrainSettings(), Hardware(torch.device("cpu"), amp, ""))
    assert 0 < stepper.step(torch.from_numpy(pixels[:, :height, :width]), targets, 0.5) < 10
    unused = [name for name, weight in network.named_parameters() if weight.requires_grad and weight.grad is None]
    assert [name for name in unused if "body.norm" not in name] == []
    return network, pixels


@pytest.mark.parametrize("name", [*FAMILIES, *LIGHT])
def test_a_narrow_model_trains_a_step_exports_and_matches_torch(name, tmp_path):
    network, pixels = stepped(name, width=0.125, stages=2, imgsz="96x64")
    assert export_onnx(network, tmp_path / "model.onnx", pixels) < 1e-3
    if name == "unet":  # the others do at full size
        assert_runs_everywhere(network, pixels, tmp_path / "model.onnx")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*FAMILIES, *LIGHT])
def test_a_full_model_trains_a_step_exports_and_matches_torch(name, tmp_path):
    network, pixels = stepped(name, imgsz="256x192")
    assert export_onnx(network, tmp_path / "model.onnx", pixels) < 1e-3
    assert_runs_everywhere(network, pixels, tmp_path / "model.onnx")


@pytest.mark.parametrize(("name", "millions"), list(zip(FAMILIES, (31, 35, 4, 27, 35), strict=True)))
def test_each_has_its_published_size(name, millions):
    with torch.device("meta"):
        network = TASK.network(ModelSettings(name=name, pretrained=False), 2)
    assert round(sum(weight.numel() for weight in network.parameters()) / 1e6) == millions


@pytest.mark.parametrize("name", ["swin-unet", "fdunet-lrsa"])
def test_mixed_precision_trains_and_freezing_stops_the_first_stage(name):
    network, pixels = stepped(name, torch.bfloat16, width=0.125, stages=2, imgsz=64)
    network.freeze(1, (64, 64))
    assert [maps.requires_grad for maps in network.stages(torch.from_numpy(pixels))] == [False, True]


def test_swin_unet_starts_both_halves_from_swin_t(monkeypatch):
    stand_in = timm.create_model("swin_tiny_patch4_window7_224")
    monkeypatch.setattr("edgeplant.tasks.backbones.create", lambda *_, **__: stand_in)
    network = TASK.network(ModelSettings(name="swin-unet", stages=2), 2).eval()
    pixels = torch.randint(256, (1, 224, 224, 3))
    expected = stand_in.eval().layers[:2](stand_in.patch_embed(network.normalise(pixels)))
    torch.testing.assert_close(network.stages(pixels)[1], expected)
    assert torch.equal(network.up_layers[0].blocks[1].attn.qkv.weight, stand_in.layers[0].blocks[1].attn.qkv.weight)


def test_an_encoder_of_one_size_takes_no_crops():
    network = TASK.network(ModelSettings(name=LIGHT[-1], pretrained=False, stages=1, imgsz=64), 2)
    assert with_defaults(TrainSettings(), network).crop == "auto"
    with pytest.raises(EdgeplantError, match="one size"):
        with_defaults(TrainSettings(crop=32), network)
