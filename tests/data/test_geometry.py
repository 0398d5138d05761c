import unicodedata
from pathlib import PureWindowsPath

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.path import Path as Outline
from scipy.ndimage import binary_fill_holes

from edgeplant.data.crops import CropSettings, plan_crops
from edgeplant.data.dataset import Sample, Shape
from edgeplant.data.outlines import clipped_polygon, joined, pixel_box, trace
from edgeplant.data.safe_names import unique_names


def filled(polygon, width, height):
    """By matplotlib, at points just off the pixels' centres, where no edge between whole numbers passes."""
    points = np.indices((width, height)).T.reshape(-1, 2) + np.array([0.50013, 0.50071])
    return Outline(polygon).contains_points(points).reshape(height, width)


@given(arrays(bool, (7, 9), elements=st.booleans(), fill=st.nothing()).filter(np.any))
def test_a_traced_and_joined_mask_is_the_mask_with_its_holes_filled(mask):
    parts, holes = trace(mask)
    expected = binary_fill_holes(mask)
    assert (filled(joined(parts), 9, 7) == expected).all()
    assert holes == (expected != mask).any()


@given(arrays(int, (3, 2), elements=st.integers(-15, 30), fill=st.nothing()))
def test_clipping_keeps_exactly_what_is_inside_the_photo(triangle):
    clipped = clipped_polygon(triangle.astype(float), (16, 12))
    assert ((clipped >= 0) & (clipped <= (16, 12))).all()
    inside = filled(clipped, 16, 12) if len(clipped) >= 3 else False
    assert (inside == filled(triangle, 16, 12)).all()


@pytest.mark.parametrize(
    ("xyxy", "expected"),
    [((9.9999, 5, 20.0001, 9), (10, 5, 20, 9)), ((1.5, 1.5, 3.2, 3.2), (1, 1, 4, 4)), ((-5, 0, 99, 9), (0, 0, 50, 9))],
)
def test_pixel_box(xyxy, expected):
    assert pixel_box(xyxy, (50, 40)) == expected


corners = st.tuples(st.integers(-10, 60), st.integers(-10, 40), st.integers(1, 70), st.integers(1, 70))


@given(st.lists(corners, max_size=4), st.floats(0, 1), st.integers(1, 50))
def test_healthy_crops_are_on_the_leaf_and_touch_no_lesion_nor_each_other(boxes, margin, min_size):
    leaf = Shape("Leaf", (0, 0, 64, 48), (np.array([[0.0, 0], [64, 0], [0, 48]]),))
    lesions = [Shape("rust", (x, y, x + width, y + height)) for x, y, width, height in boxes]
    sample = Sample(None, "a.jpg", (64, 48), "ab12", shapes=(leaf, *lesions))
    crops, missed = plan_crops(sample, CropSettings(margin, min_size, healthy=3), on_leaf=True)
    assert len(crops) + missed.total() == len(lesions) + 3
    taken = [shape.xyxy for shape in lesions]
    for label, (left, top, right, bottom) in crops:
        assert 0 <= left <= right - min_size <= 64 - min_size
        assert 0 <= top <= bottom - min_size <= 48 - min_size
        if label == "healthy":
            assert (right - 1) / 64 + (bottom - 1) / 48 < 1
            assert all(right <= x0 or x1 <= left or bottom <= y0 or y1 <= top for x0, y0, x1, y1 in taken)
            taken.append((left, top, right, bottom))


awkward = st.sampled_from(["..", ".", "", "a/b", "a_b", "a_b-2", "A_B", "a\\b", "NUL", "con.txt", "é", "e\u0301", "x "])


@given(st.lists(awkward | st.text(max_size=4) | st.text("葉", min_size=30, max_size=120), unique=True))
def test_names_are_single_distinct_portable_components(texts):
    names = list(unique_names({text: text for text in texts}).values())
    assert len({unicodedata.normalize("NFC", name).casefold() for name in names}) == len(texts)
    for name in names:
        assert PureWindowsPath(name).parts == (name,)
        assert name.partition(".")[0].upper() not in ("", "NUL", "CON")
        assert not name.endswith((".", " "))
        assert len(name.encode()) < 110
