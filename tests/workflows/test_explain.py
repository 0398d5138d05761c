import json

import cv2
import numpy as np
import pytest
import torch

from edgeplant import workflows
from edgeplant.compress.techniques import shapes_of
from edgeplant.compress.techniques.pruning import prune
from edgeplant.data.synthetic import draw_leaf
from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks.classify.grad_cam import _Tapped, grad_cam
from edgeplant.tasks.classify.network import Classifier
from tests.support.pictures import save, texture


def test_the_heat_lies_on_the_diseased_one_of_two_leaves(run, tmp_path):
    for seed in range(4):
        pair = [draw_leaf(label, np.random.default_rng(seed)) for label in ("rust", "healthy")]
        save(tmp_path / "pairs" / f"{seed}.png", np.hstack(pair[:: -1 if seed % 2 else 1]))
    heats = [each.heat for each in workflows.explain(run.folder, [tmp_path / "pairs"], tmp_path / "out", "RUST")]
    assert [heat[:, :16].sum() > heat[:, 16:].sum() for heat in heats] == [True, False, True, False]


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
    tapped, pixels, seen = _Tapped(network, (64, 96)), torch.from_numpy(rgb := texture(0)[:64])[None], []
    with tapped.layer.register_forward_hook(lambda *given: seen.append(tapped.as_maps(given[2]))):
        assert torch.allclose(tapped(pixels.permute(0, 3, 1, 2)), network(pixels), atol=1e-5)
    assert seen[0].shape[2:] == grid
    assert max(grad_cam(network, rgb, class_id).max() for class_id in range(4)) > 0.9


def test_the_command_goes_on_past_a_damaged_photo(run, leaves, tmp_path, cli):
    (tmp_path / "bad.jpg").write_text("no photo")
    photos = [leaves / "test" / label / "synthetic-000.jpg" for label in ("rust", "blight")]
    lines = cli(
        "explain", run.folder, tmp_path / "bad.jpg", *photos, "--out", tmp_path / "out", "--json", code=1
    ).stdout
    bad, *good = map(json.loads, lines.splitlines())
    assert "error" in bad and len({each["overlay"] for each in good}) == 2 and cv2.imread(good[1]["overlay"]).any()
    assert (
        "Did you mean 'rust'"
        in cli("explain", run.folder, *photos, "--out", tmp_path / "x", "--class", "rsut", code=1).output
    )
