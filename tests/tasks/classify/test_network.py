"""A classifier's stages: cut off, frozen, skipped, and read at every depth in one pass."""

import pytest
import torch

from edgeplant.store.model_settings import ModelSettings
from edgeplant.tasks import get_task

BACKBONES = [
    "resnet18",
    "efficientnet_lite0",
    "mobilenetv2_100",
    "mobilenetv3_small_100",
    "mobilenetv4_conv_small",
    "efficientnet_b0",
    "dinov2-small",
]
SIZE = (56, 56)


def build(name, stages=None):
    torch.manual_seed(0)
    return get_task("classify").network(ModelSettings(name=name, pretrained=False, imgsz=SIZE, stages=stages), 3)


def photos():
    return torch.randint(256, (3, *SIZE, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("name", BACKBONES)
def test_one_pass_gives_the_features_of_the_network_cut_after_each_stage(name):
    whole = build(name).eval()
    by_stage = whole.features_by_stage(photos())
    assert len(by_stage) == 4
    assert torch.equal(by_stage[-1], whole.features(photos()))
    for stages in (1, 3):
        torch.testing.assert_close(by_stage[stages - 1], build(name, stages).eval().features(photos()))


@pytest.mark.parametrize("name", BACKBONES)
def test_skipping_frozen_stages_gives_the_same_logits_and_gradients_and_leaves_them_as_they_are(name):
    network = build(name)
    network.freeze(2, SIZE)
    assert network.can_skip_frozen_stages()
    outputs = network.train().run_frozen_stages(photos())
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    whole = torch.autograd.grad(network(photos()).square().sum(), trained)
    skipped = torch.autograd.grad(network.run_after_frozen_stages(outputs).square().sum(), trained)
    torch.testing.assert_close(skipped, whole, rtol=1e-2, atol=1e-3)
    assert 0 < len(trained) < len(list(network.parameters()))
    assert torch.equal(network.eval().run_frozen_stages(photos()), outputs)  # batch norm's statistics are frozen too
