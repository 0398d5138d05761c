from dataclasses import replace

import numpy as np
import pytest

from edgeplant.metrics.chance import beats_chance, chance
from edgeplant.metrics.classification import best_thresholds, score_labels
from edgeplant.metrics.gate import compare_with_fp32, expected_drop
from edgeplant.metrics.segmentation import score_pixels
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.decode.labels import thresholded
from edgeplant.runtime.gate import Gate
from edgeplant.runtime.segments import ClassMap, Severity


def results_of(logits):
    classes = tuple(map(str, range(logits.shape[1])))
    return [Postprocess("softmax")([[row[None]]], classes, None) for row in logits]


def labels_of(truth):
    return [(str(index),) for index in truth]


def score_of(truth, logits):
    return score_labels(results_of(logits), labels_of(truth), multi_label=False)


def gate_of(truth, fp32, exported, max_drop=1):
    same = np.mean(fp32.argmax(1) == exported.argmax(1))
    expected = expected_drop(results_of(exported), results_of(fp32), labels_of(truth))
    return compare_with_fp32(score_of(truth, exported), score_of(truth, fp32), same, max_drop, same, expected)


def simulated(photos, classes, signal, noise):
    """Labels, an overconfident model's logits, and the same with an export's noise."""
    rng = np.random.default_rng(0)
    truth = rng.integers(classes, size=photos)
    logits = rng.normal(size=(photos, classes)) + signal * np.eye(classes)[truth]
    return truth, 5 * logits, 5 * (logits + noise * rng.normal(size=logits.shape))


def test_the_gate_passes_at_exactly_its_limit_and_names_the_worst_class():
    truth = np.arange(100) % 4
    fp32, int8 = np.eye(4)[truth], np.eye(4)[np.where(np.arange(100) == 2, 0, truth)]
    gate = gate_of(truth, fp32, int8)
    assert (gate.passed, gate.drop_points, gate.worst_class, gate.worst_class_drop_points) == (True, 1, "2", 4)
    assert gate.failure is gate.doubt is None
    assert gate_of(truth, fp32, int8, max_drop=0.9).failure == "it lost 1.0 points against FP32, over 0.9"


def test_the_expected_drop_on_a_small_val_is_near_the_true_drop_on_many_photos():
    truth, fp32, int8 = simulated(50_000, classes=5, signal=2.5, noise=0.65)
    true_drop = 100 * (np.mean(fp32.argmax(1) == truth) - np.mean(int8.argmax(1) == truth))
    gates = [gate_of(truth[at:][:200], fp32[at:][:200], int8[at:][:200]) for at in range(0, 4000, 200)]
    expected, measured = np.transpose([(gate.expected_drop_points, gate.drop_points) for gate in gates])
    assert expected.mean() == pytest.approx(true_drop, abs=1)
    assert expected.std() < measured.std()


def test_sure_answers_that_change_fail_the_gate_though_lucky_ones_cancel_them_on_val():
    truth, fp32, int8 = simulated(3000, classes=5, signal=2.5, noise=0.65)
    harmed = np.flatnonzero((fp32.argmax(1) == truth) & (int8.argmax(1) != truth))[:13]
    helped = np.flatnonzero((fp32.argmax(1) != truth) & (int8.argmax(1) == truth))[:13]
    val = np.r_[harmed, helped, np.flatnonzero(fp32.argmax(1) == int8.argmax(1))[:174]]
    gate = gate_of(truth[val], fp32[val], int8[val])
    assert (gate.drop_points, gate.passed) == (0, False)
    assert gate.failure.startswith("13.0% of its answers differ from FP32's, which should cost")
    assert gate.excess_points > 0
    assert Gate.from_dict(gate.to_dict()) == gate

    lenient = gate_of(truth[val], fp32[val], int8[val], max_drop=gate.expected_drop_points - 0.1)
    assert lenient.passed and "may cost" in lenient.doubt
    assert "overlap FP32's by only 87%" in gate_of(truth[val], fp32[val], int8[val], max_drop=100).doubt


def test_near_ties_that_fall_the_other_way_on_a_hard_dataset_pass_without_doubt():
    gate = gate_of(*simulated(1000, classes=27, signal=2.1, noise=0.1))
    assert 0.5 < gate.fp32 < 0.6 and 0.05 < 1 - gate.agreement < 0.09
    assert gate.passed and gate.doubt is None


def test_always_answering_the_commonest_class_fails_even_in_fp32():
    truth = np.repeat([0, 1], [90, 10])
    logits = np.tile([1.0, 0.0], (100, 1))
    gate = gate_of(truth, logits, logits, max_drop=100)
    assert gate.failure == "it scores 90.0%, no better than chance, which reaches 90.0%"


def test_finding_a_rare_disease_beats_chance_at_a_lower_accuracy_than_ignoring_it():
    score = score_of(np.repeat([0, 1], [90, 10]), np.eye(2)[np.repeat([0, 1], [78, 22])])
    assert score.metrics["accuracy"] == 0.88 and beats_chance(score)


def test_chance_is_what_one_shuffle_in_40_exceeds():
    rng = np.random.default_rng(0)
    truth, said = rng.choice(3, 500, p=[0.6, 0.3, 0.1]), rng.choice(3, 500, p=[0.4, 0.4, 0.2])
    shuffled = [np.mean(truth == rng.permutation(said)) for _ in range(4000)]
    assert chance(score_of(truth, np.eye(3)[said])) == pytest.approx(np.quantile(shuffled, 0.975), abs=0.004)


@pytest.mark.parametrize(("truth", "said"), [([0, 1], [0, 1]), ([0] * 10, [0] * 9 + [1])])
def test_a_val_that_is_tiny_or_of_one_class_does_not_fail_a_good_model(truth, said):
    assert beats_chance(score_of(truth, np.eye(2)[said]))


@pytest.mark.parametrize(("signal", "beats"), [(0, False), (0.4, True)])
def test_thresholds_tuned_on_noise_do_not_beat_chance_with_several_labels(signal, beats):
    rng, classes = np.random.default_rng(0), ("a", "b", "c", "d")
    truth = rng.random((200, 4)) < [0.6, 0.3, 0.2, 0.1]
    probabilities = (rng.random(truth.shape) + signal * truth) / 2
    thresholds = best_thresholds(probabilities, truth, [0.5] * 4)
    results = [thresholded(row, thresholds, classes) for row in probabilities]
    assert beats_chance(score_labels(results, [np.array(classes)[row] for row in truth], multi_label=True)) == beats


def test_painting_every_pixel_or_none_as_a_lesion_does_not_beat_chance():
    truth = np.zeros((20, 20), np.uint8)
    truth[:4] = 1

    def score(pixels):
        return score_pixels([ClassMap.of(pixels)], [ClassMap.of(truth)], ("background", "rust"), Severity(lesions=(1,)))

    assert not beats_chance(score(np.ones_like(truth)))
    assert not beats_chance(score(np.zeros_like(truth)))
    assert beats_chance(score(np.roll(truth, 2, axis=0)))


@pytest.mark.parametrize(("map50", "beats"), [(0, False), (0.0006, False), (0.05, True)])
def test_an_map_of_next_to_nothing_does_not_beat_chance(map50, beats):
    score = replace(score_of([0, 1], np.eye(2)), metrics={"map50": map50}, main_metric="map50", confidence=0.25)
    assert beats_chance(score) == beats
