"""An object's mask keeps its pixels as run lengths."""

import numpy as np
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from edgeplant.runtime.masks import Mask

patches = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9))


@given(patches, patches)
def test_masks_keep_their_pixels(first, second):
    masks = Mask.of(first, (3, 1)), Mask.of(second, (0, 4))
    expected = np.zeros((20, 20), bool)
    expected[1:, 3:][: first.shape[0], : first.shape[1]] = first
    assert np.array_equal(masks[0].in_photo((20, 20)), expected)
    assert masks[0].area == first.sum()
    expected[4:][: second.shape[0], : second.shape[1]] |= second
    assert np.array_equal(Mask.union(masks).in_photo((20, 20)), expected)
