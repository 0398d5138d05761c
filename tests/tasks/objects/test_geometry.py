"""Windows, masks, merged tiles, and the labels that training sees."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from edgeplant import EdgeplantError
from edgeplant.data.load import load_dataset
from edgeplant.data.pixels import PixelCache
from edgeplant.runtime.decode.tiles import merge
from edgeplant.runtime.masks import Mask
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Boxes
from edgeplant.store.model_settings import TrainSettings
from edgeplant.store.recipe import resolve_recipe
from edgeplant.tasks import get_task
from edgeplant.tasks.objects.train_spec import DEFAULT_AUGMENTATIONS
from tests.tasks.objects.spots import COLORS, draw_spots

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


@given(*[arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9))] * 2)
def test_masks_keep_their_pixels(first, second):
    masks = Mask.of(first, (3, 1)), Mask.of(second, (0, 4))
    expected = np.zeros((20, 20), bool)
    expected[1:, 3:][: first.shape[0], : first.shape[1]] = first
    assert np.array_equal(masks[0].in_photo((20, 20)), expected)
    assert masks[0].area == first.sum()
    expected[4:][: second.shape[0], : second.shape[1]] |= second
    assert np.array_equal(Mask.union(masks).in_photo((20, 20)), expected)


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
    merged, whole = merge([regions(truth[y0:y1, x0:x1], (x0, y0)) for x0, y0, x1, y1 in areas], layout), regions(truth)
    assert sorted(merged.xyxy.tolist()) == sorted(whole.xyxy.tolist())
    assert sorted(mask.area for mask in merged.masks) == sorted(mask.area for mask in whole.masks)
    assert (np.diff(merged.confidence) <= 0).all()


@pytest.mark.parametrize("task", ["detect", "instances"])
@pytest.mark.parametrize("tile_wh", [None, (64, 64)])
def test_augmented_labels_lie_on_their_spots(task, tile_wh, spots):
    kind, preprocess = get_task(task), Preprocess((96, 64), "letterbox", tile_wh=tile_wh)
    dataset, cache = kind.view(load_dataset(resolve_recipe(spots).data)), PixelCache(0)
    cache.preload(dataset.split("train"), [preprocess])
    settings = TrainSettings(
        augmentations=[step for step in DEFAULT_AUGMENTATIONS if "RandomBrightnessContrast" not in step]
    )
    spec = kind.make_train_spec(dataset, lambda sample: cache.get(sample, preprocess), preprocess, settings)
    inputs, targets = spec.batch(spec.draw(np.random.default_rng(0))[:40], 0)
    colors, inside, painted = np.array(list(COLORS.values()))[:, ::-1], [], 0
    for index, (pixels, objects) in enumerate(zip(inputs.numpy().astype(int), targets[0].numpy(), strict=True)):
        on_spot = [np.abs(pixels - color).max(axis=2) < 65 for color in colors]
        painted += np.sum(on_spot)
        for number, (class_id, *xyxy) in enumerate(objects[objects[:, 0] >= 0].round().astype(int), 1):
            box = on_spot[class_id][xyxy[1] : xyxy[3], xyxy[0] : xyxy[2]]
            inside.append((box.sum(), box.size))
            if task == "instances":
                assert on_spot[class_id][targets[1][index].numpy() == number].mean() > 0.5
    spot_pixels, box_pixels = np.sum(inside, axis=0)
    assert spot_pixels / painted > 0.95
    assert spot_pixels / box_pixels > 0.62  # a disc fills 0.785 of its box, and its blurred rim does not count
