"""Decoding an R-CNN's rows."""

import numpy as np
import pytest

from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.preprocess import Preprocess


def test_an_rcnns_mask_stays_in_place_when_its_box_reaches_into_the_padding():
    """The photo lies in rows 160 to 480 of the input. The box has 20 rows above it, and its lower half is lit."""
    layout = Preprocess((640, 640), "letterbox").layout((640, 320))
    masks = np.zeros((2, 28, 28), np.float32)
    masks[:, 14:] = 1
    outputs = [np.float32([0.9, 0.8]), np.float32([[100, 140, 140, 180], [9, 9, 50, 50]]), np.zeros(2, int), masks]
    (mask,) = Postprocess("rcnn", confidence=0.5)([outputs], ("rust",), layout).boxes.masks
    assert mask.in_photo((640, 320))[1:19, 101:139].all()
    assert mask.area == pytest.approx(800, rel=0.1)
