"""The boxes of several tiles become those of the photo."""

import cv2
import numpy as np
import pytest

from edgeplant.runtime.decode.tiles import merge
from edgeplant.runtime.masks import Mask
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Boxes
from tests.support.spots import draw_spots


def regions(pixels, corner_xy=(0, 0)):
    """What a perfect model finds in a bool picture."""
    count, labels, stats, _ = cv2.connectedComponentsWithStats(pixels.astype(np.uint8))
    xyxy = np.hstack([stats[1:, :2], stats[1:, :2] + stats[1:, 2:4]])
    masks = [
        Mask.of(labels[y0:y1, x0:x1] == number, (x0 + corner_xy[0], y0 + corner_xy[1]))
        for number, (x0, y0, x1, y1) in enumerate(xyxy.tolist(), 1)
    ]
    confidence = np.random.default_rng(count).uniform(0.6, 1, count - 1)
    return Boxes((xyxy + corner_xy * 2).astype(float), confidence, np.zeros(count - 1, int), tuple(masks))


@pytest.mark.parametrize("seed", range(20))
def test_an_object_in_several_tiles_is_found_once_and_whole(seed):
    """Some spots are larger than the overlap, and some larger than a tile."""
    rng = np.random.default_rng(seed)
    truth = draw_spots(rng, (500, 340), 30, (3, 25) if seed % 2 else (10, 90))[0][..., 2] > 150
    layout = Preprocess((128, 128), "letterbox", tile_wh=(128, 128)).layout((500, 340))
    areas = [window.xyxy for window in layout.windows]
    merged = merge([regions(truth[y0:y1, x0:x1], (x0, y0)) for x0, y0, x1, y1 in areas], layout)
    whole = regions(truth)
    assert sorted(merged.xyxy.tolist()) == sorted(whole.xyxy.tolist())
    assert sorted(mask.area for mask in merged.masks) == sorted(mask.area for mask in whole.masks)
    assert (np.diff(merged.confidence) <= 0).all()
