import numpy as np
import pytest
import timm
import torch

from edgeplant import EdgeplantError
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.shipped import shipped
from edgeplant.store.text import read_yaml
from edgeplant.tasks.classify.foundation import FOUNDATION_MODELS
from edgeplant.tasks.classify.network import Classifier
from edgeplant.tasks.classify.task import CLASSIFY

FAMILIES = read_yaml(shipped("recipes/spaces")["classify"])["space"]["model.name"]


@pytest.mark.parametrize(
    ("name", "stages", "imgsz"),
    [
        *((name, stages, "48x32") for name in FAMILIES if name not in FOUNDATION_MODELS for stages in (1, 4, None)),
        ("dinov2-small", 1, "42x28"),
        ("dinov2-base", 1, "42x28"),
        ("mobilenetv3_small_050", 3, 32),
        ("convnext_atto", 2, 32),
        ("vit_tiny_patch16_224", 2, "48x32"),
        ("swin_tiny_patch4_window7_224", 1, 56),
    ],
)
def test_a_backbone_learns_in_every_weight_that_it_keeps_and_exports(name, stages, imgsz, tmp_path):
    model = ModelSettings(name=name, stages=stages, imgsz=imgsz, pretrained=False)
    network = CLASSIFY.network(model, 3).train()
    pixels = np.random.default_rng(0).integers(0, 256, (4, *model.imgsz[::-1], 3), np.uint8)
    network(torch.from_numpy(pixels)).sum().backward()
    assert [name for name, weight in network.named_parameters() if weight.grad is None] == []
    assert export_onnx(network, tmp_path / "model.onnx", pixels) < 1e-3
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]


def test_two_stages_of_resnet_are_its_first_two_layers_on_normalised_pixels():
    network = Classifier(ModelSettings(stages=2, imgsz=64, pretrained=False), 3).eval()
    whole = timm.create_model("resnet18").eval()
    whole.load_state_dict(network.backbone.state_dict(), strict=False)
    pixels = torch.randint(256, (2, 64, 64, 3), dtype=torch.uint8)
    x = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    x = whole.maxpool(whole.act1(whole.bn1(whole.conv1(x.permute(0, 3, 1, 2)))))
    torch.testing.assert_close(network.features(pixels), whole.layer2(whole.layer1(x)).mean((2, 3)))


@pytest.mark.parametrize(
    ("settings", "message"), [({"name": "resnett18"}, "Did you mean 'resnet18'"), ({"stages": 5}, "has 4 stages")]
)
def test_what_cannot_be_built_is_named(settings, message):
    with pytest.raises(EdgeplantError, match=message):
        Classifier(ModelSettings(pretrained=False, **settings), 3)


def test_missing_weights_are_never_replaced_by_random_ones(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(EdgeplantError, match="--no-pretrained"):
        Classifier(ModelSettings(name="resnet10t"), 3)
