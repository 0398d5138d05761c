import cv2
import numpy as np
import pytest
import torch

from edgeplant.compress.techniques import shapes_of
from edgeplant.compress.techniques.pruning import prune
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks.classify.grad_cam import _Tapped, grad_cam
from edgeplant.tasks.classify.network import Classifier
from tests.support.pictures import texture


@pytest.mark.parametrize("share", [0, 0.5])
def test_grad_cam_of_a_pooled_head_is_its_class_activation_map(share):
    torch.manual_seed(0)
    network, rgb = (
        Classifier(ModelSettings(name="resnet10t", pretrained=False, imgsz=(128, 96)), 3),
        texture(0, side=128)[:96],
    )
    if share:
        prune(network, share, (128, 96), shapes_of(network))
    with torch.no_grad():
        maps = network.backbone.forward_features(network.normalise(torch.from_numpy(rgb)[None]))[0]
        network.head.weight.abs_()
        cam = cv2.resize(torch.einsum("c,chw->hw", network.head.weight[1], maps).numpy(), (128, 96))
    assert np.allclose(grad_cam(network, rgb, 1), (cam - cam.min()) / np.ptp(cam), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "stages", "grid"),
    [
        ("test_vit", None, (4, 6)),
        ("test_vit", 2, (4, 6)),
        ("deit_tiny_distilled_patch16_224", None, (4, 6)),
        ("swinv2_tiny_window8_256", None, (2, 3)),
        ("mobilenetv3_small_050", None, (2, 3)),
        ("test_convnext", None, (2, 3)),
    ],
)
def test_every_kind_of_backbone_gives_a_map_of_its_own_answer(name, stages, grid):
    torch.manual_seed(0)
    network = Classifier(ModelSettings(name=name, stages=stages, pretrained=False, imgsz=(96, 64)), 4)
    tapped = _Tapped(network, (64, 96))
    rgb = texture(0)[:64]
    pixels = torch.from_numpy(rgb)[None]
    seen = []
    with tapped.layer.register_forward_hook(lambda *given: seen.append(tapped.as_maps(given[2]))):
        assert torch.allclose(tapped(pixels.permute(0, 3, 1, 2)), network(pixels), atol=1e-5)
    assert seen[0].shape[2:] == grid
    assert max(grad_cam(network, rgb, class_id).max() for class_id in range(4)) > 0.9
