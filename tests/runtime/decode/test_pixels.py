"""Decoding a segmenter's logits, against torch."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.decode.enlarging import best_classes
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.stage import Stage
from tests.support.class_maps import CLASSES, RULE, blocks

POST = Postprocess("pixels", severity=RULE)
SEEDS = st.integers(0, 2**16)


@given(SEEDS, st.sampled_from([1, 2, 4]), st.integers(1, 5))
def test_a_class_map_is_the_argmax_of_torchs_enlarged_logits(seed, stride, times):
    logits = np.random.default_rng(seed).normal(0, 3, (1, 4, 16 // stride, 32 // stride)).astype(np.float32)
    result = POST([[logits]], CLASSES, Preprocess((32, 16), "letterbox").layout((32 * times, 16 * times)))
    enlarged = torch.nn.functional.interpolate(torch.from_numpy(logits), (16 * times, 32 * times), mode="bilinear")
    assert np.mean(result.segments.class_map.pixels() == enlarged.argmax(1)[0].numpy()) > 0.999
    np.testing.assert_allclose(result.probabilities, torch.from_numpy(logits).softmax(1).amax((0, 2, 3)), atol=1e-5)


@given(SEEDS, st.integers(1, 6), st.integers(1, 120), st.integers(1, 40), st.booleans())
def test_each_pixel_gets_a_best_class_at_any_size_and_among_ties(seed, classes, width, height, ties):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1, (classes, *rng.integers(1, 12, 2))).round(0 if ties else 6).astype(np.float32)
    enlarged = torch.nn.functional.interpolate(torch.from_numpy(logits)[None], (height, width), mode="bilinear")[0]
    chosen = np.take_along_axis(enlarged.numpy(), best_classes(logits, (width, height)).pixels()[None], 0)
    assert (enlarged.numpy().max(axis=0) - chosen).max() < 1e-4


@given(SEEDS, st.integers(5, 150), st.integers(5, 150), st.floats(0.05, 0.5))
def test_tiles_and_padding_put_every_pixel_back_where_it_was(seed, width, height, overlap):
    truth = blocks(np.random.default_rng(seed), (width, height))

    def read_red(inputs):
        return ([(pixels[None, None, ..., 0] == np.arange(4)[:, None, None]).astype(np.float32)] for pixels in inputs)

    stage = Stage(CLASSES, Preprocess((48, 32), "letterbox", tile_wh=(48, 32), tile_overlap=overlap), POST, read_red)
    np.testing.assert_array_equal(stage(np.dstack([truth] * 3)).segments.class_map.pixels(), truth)
