import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.calibration import calibration_curve

from edgeplant.metrics.confidence import fewest_photos, fit_temperature, fit_threshold, helpful_temperature, reliability


def test_the_temperature_undoes_a_known_overconfidence():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, (4000, 5))
    truth = np.array([rng.choice(5, p=chances) for chances in softmax(logits, axis=1)])
    assert fit_temperature(3 * logits, truth) == pytest.approx(3, rel=0.05)
    assert fit_temperature(3 * logits[:20], logits[:20].argmax(axis=1)) > 0.3  # no mistake is no proof of certainty


def test_reliability_matches_scikit_learn_and_a_worked_example():
    rng = np.random.default_rng(0)
    draws = rng.random(500)
    confidence = rng.uniform(0.2, 1, 500)
    right = draws < confidence**2
    ours, (accuracy, sure) = reliability(confidence, right), calibration_curve(right, confidence, n_bins=10)
    assert np.allclose(np.array(ours.bins)[:, 1:], np.column_stack([sure, accuracy]))
    four = reliability(np.array([0.95, 0.95, 0.65, 0.55]), np.array([True, False, True, False]), np.arange(4) == 3)
    assert four.calibration_error == pytest.approx((0.9 + 0.35 + 0.55) / 4)
    assert np.allclose(four.risk_coverage, [(0.5, 1 / 2), (0.75, 1 / 3), (1, 1 / 2)])
    assert (four.coverage, four.answered_error) == (0.75, pytest.approx(1 / 3))


@given(st.lists(st.tuples(st.integers(1, 20), st.booleans()), min_size=1, max_size=60), st.floats(0.01, 0.9))
def test_a_threshold_answers_the_most_that_keeps_the_error_rate(photos, max_error):
    confidence, right = np.array([level / 20 for level, _ in photos]), np.array([hit for _, hit in photos])
    keeps = []
    for level in confidence:
        answered = confidence >= level
        if (sum(~right[answered]) + 1) / (sum(answered) + 1) <= max_error:
            keeps.append(level)
    threshold = fit_threshold(confidence, right, max_error)
    assert threshold.met == bool(keeps)
    assert not keeps or np.array_equal(confidence >= threshold.confidence, confidence >= min(keeps))


def test_a_temperature_is_kept_only_if_it_lowers_the_calibration_error():
    margins = np.array([np.log(4)] * 100 + [30.0])  # 80% sure and 80% right, but for one mistake beyond all doubt
    logits = np.column_stack([margins, np.zeros(101)])
    truth = np.array([0] * 80 + [1] * 21)
    assert fit_temperature(logits, truth) > 2
    assert helpful_temperature(logits, truth) == 1
    assert helpful_temperature(3 * logits[:100], truth[:100]) == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize(("max_error", "photos"), [(0.05, 19), (0.01, 99), (0.03, 33), (0.5, 1)])
def test_the_fewest_photos_that_can_show_an_error_rate(max_error, photos):
    assert fewest_photos(max_error) == photos
    assert fit_threshold(np.ones(photos), np.ones(photos, bool), max_error).met
    assert photos == 1 or not fit_threshold(np.ones(photos - 1), np.ones(photos - 1, bool), max_error).met
