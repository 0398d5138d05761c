"""A segmenter's crops and loss."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from edgeplant.runtime.segments import ClassMap
from edgeplant.tasks.segment.train_spec import IGNORE, _crop_on, pixel_loss

SEEDS = st.integers(0, 2**16)


@given(SEEDS, st.integers(1, 40), st.integers(1, 30))
def test_a_crop_has_its_size_and_shows_its_class(seed, width, height):
    rng = np.random.default_rng(seed)
    truth = np.zeros((30, 40), np.uint8)
    truth[rng.integers(30, size=2), rng.integers(40, size=2)] = 2
    crop = truth[_crop_on(ClassMap.of(truth), 2, (width, height), rng)]
    assert (crop.shape, crop.max()) == ((height, width), 2)


def test_the_loss_is_cross_entropy_plus_dice_and_ignores_the_padding():
    from segmentation_models_pytorch.losses import DiceLoss

    logits, truth = torch.randn(2, 3, 8, 8), torch.randint(3, (2, 8, 8))
    truth[:, :2] = IGNORE
    dice = DiceLoss("multiclass", smooth=0.5, ignore_index=IGNORE)(logits, truth)
    expected = torch.nn.functional.cross_entropy(logits, truth, ignore_index=IGNORE) + dice
    torch.testing.assert_close(pixel_loss(lambda _: logits, None, truth.byte()), expected)
