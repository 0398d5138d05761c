"""The windows into which a photo is letterboxed or tiled."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess

sizes = st.tuples(st.integers(1, 900), st.integers(1, 900))
tiles = st.tuples(st.integers(40, 300), st.integers(40, 300))


@given(sizes, tiles, st.floats(0.05, 0.5))
def test_tiles_cover_the_photo_and_overlap_as_asked(photo_wh, tile_wh, overlap):
    windows = Preprocess((64, 64), "letterbox", tile_wh=tile_wh, tile_overlap=overlap).layout(photo_wh).windows
    for axis in (0, 1):
        spans = sorted({(window.xyxy[axis], window.xyxy[axis + 2]) for window in windows})
        assert (spans[0][0], spans[-1][1]) == (0, photo_wh[axis])
        assert {end - start for start, end in spans} == {min(tile_wh[axis], photo_wh[axis])}
        assert all(spans[i][1] - spans[i + 1][0] >= overlap * tile_wh[axis] - 1e-9 for i in range(len(spans) - 1))


@given(sizes, st.none() | tiles)
def test_a_window_says_where_its_pixels_went(photo_wh, tile_wh):
    preprocess = Preprocess((96, 64), "letterbox", tile_wh=tile_wh)
    inputs = preprocess(np.zeros((*photo_wh[::-1], 3), np.uint8))
    for pixels, window in zip(inputs, preprocess.layout(photo_wh).windows, strict=True):
        x, y, width, height = cv2.boundingRect((pixels[..., 0] == 0).astype(np.uint8))
        np.testing.assert_allclose(window.to_input(np.array(window.xyxy)), (x, y, x + width, y + height), atol=1e-6)
        np.testing.assert_allclose(window.clip(window.to_photo(np.array([0, 0, 96, 64]))), window.xyxy, atol=1e-6)


def test_too_many_tiles_are_refused():
    with pytest.raises(EdgeplantError, match="larger --tile"):
        Preprocess((64, 64), "letterbox", tile_wh=(16, 16)).layout((6000, 4000))
