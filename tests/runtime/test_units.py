import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant.runtime.units import format_size_wh, parse_duration, parse_size_wh


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(90, 90), ("90s", 90), ("20m", 1200), ("20 Min", 1200), ("1h30m", 5400), ("1.5h", 5400), ("250ms", 0.25)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-5m", "soon", "1h30", "1,5h", "20x", "inf", "1:30", "5 months"])
def test_unclear_durations_are_refused(text):
    with pytest.raises(ValueError, match="such as"):
        parse_duration(text)


@given(st.integers(0, 99), st.integers(0, 59), st.integers(1, 59))
def test_the_parts_of_a_duration_add_up(hours, minutes, seconds):
    assert parse_duration(f"{hours}h {minutes}m{seconds}s") == 3600 * hours + 60 * minutes + seconds


@given(st.integers(16, 4096), st.integers(16, 4096))
def test_sizes_are_width_then_height(width, height):
    for form in (f"{width} X {height}", [width, height], format_size_wh((width, height))):
        assert parse_size_wh(form) == (width, height)


@pytest.mark.parametrize("text", ["0", "8", "5000", "64x", "1x2x3", "64.5", True])
def test_bad_sizes_are_refused(text):
    with pytest.raises(ValueError, match="such as"):
        parse_size_wh(text)
