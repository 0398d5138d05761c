"""The regions of a class map, and its severity."""

import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

from edgeplant.runtime.overlay import caption
from edgeplant.runtime.results import Result
from edgeplant.runtime.segments import ClassMap, Segments, Severity
from tests.support.class_maps import CLASSES, RULE

SEEDS = st.integers(0, 2**16)


@given(SEEDS, st.integers(1, 40), st.integers(1, 40), st.sampled_from([0.02, 0.2, 0.9]))
def test_regions_are_those_that_scipy_labels(seed, width, height, share):
    rng = np.random.default_rng(seed)
    pixels = (rng.integers(1, 4, (height, width)) * (rng.random((height, width)) < share)).astype(np.uint8)
    owners, count = scipy.ndimage.label(pixels >= 2, np.ones((3, 3)))
    regions = Segments(CLASSES, ClassMap.of(pixels), Severity((2, 3))).regions([2, 3])
    expected = {(owners == number).tobytes() for number in range(1, count + 1)}
    assert len(regions) == count and {mask.in_photo((width, height)).tobytes() for mask in regions} == expected
    assert [mask.area for mask in regions] == sorted((mask.area for mask in regions), reverse=True)


@pytest.mark.parametrize(
    ("pixels", "rule", "expected", "words"),
    [
        ([0] * 80 + [1] * 17 + [2, 2, 3], RULE, (0.15, "leaf", 4), "rust, miner; severity 15.0% of the leaf"),
        ([0] * 80 + [1] * 17 + [2, 2, 3], Severity((2, 3), (), (0.5,)), (0.03, "frame", 0), "3.0% of the frame"),
        ([0, 2], RULE, (1, "leaf", 4), "100.0%"),
        ([0, 1], RULE, (0, "leaf", 0), "no lesion"),
        ([0] * 5000 + [2], RULE, (None, "leaf", None), "no leaf found"),
    ],
)
def test_severity_is_lesion_over_leaf_or_else_over_the_frame(pixels, rule, expected, words):
    result = Result.of_segments(Segments(CLASSES, ClassMap.of(np.array([pixels])), rule), np.ones(4))
    assert tuple(result.to_dict()[key] for key in ("severity", "severity_over", "grade")) == expected
    assert words in caption(result)
