"""Preprocessing that repeats timm's, pixel for pixel."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import create_transform

from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.model_entry import ModelEntry
from edgeplant.runtime.preprocess import Preprocess

SIDES = st.integers(9, 150)


@given(
    photo_wh=st.tuples(SIDES, SIDES),
    side=st.integers(8, 64),
    crop_pct=st.sampled_from([1.0, 0.95, 0.875, 0.5]),
    name=st.sampled_from(["bilinear", "bicubic"]),
    keeps_shape=st.booleans(),
)
def test_inputs_equal_those_of_timms_transform(photo_wh, side, crop_pct, name, keeps_shape):
    rgb = np.random.default_rng(0).integers(256, size=(*photo_wh[::-1], 3), dtype=np.uint8)
    mode = "center" if keeps_shape else "squash"
    transform = create_transform(side, crop_pct=crop_pct, interpolation=name, crop_mode=mode, normalize=False)
    ours = Preprocess((side, side), "crop" if keeps_shape else "stretch", crop_pct=crop_pct, pillow_filter=name)
    np.testing.assert_array_equal(ours(rgb[..., ::-1])[0], transform(Image.fromarray(rgb)).permute(1, 2, 0))
    left, top, right, bottom = ours.layout(photo_wh).windows[0].xyxy
    assert 0 <= left < right <= photo_wh[0] and 0 <= top < bottom <= photo_wh[1]


def test_only_a_bundle_that_needs_the_new_keys_has_them():
    def entry(preprocess):
        return ModelEntry("main", "onnxruntime", "fp32", ("model.onnx",), preprocess, Postprocess("softmax"))

    plain = entry(Preprocess((32, 32)))
    cropped = entry(Preprocess((32, 32), "crop", crop_pct=0.875, pillow_filter="bicubic"))
    assert (plain.format_version, cropped.format_version) == (1, 4)
    assert "crop_pct" not in plain.to_dict()["preprocess"]
    assert ModelEntry.from_dict(cropped.to_dict()) == cropped
