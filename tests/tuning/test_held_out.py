"""Copies of train photos in test, and the paired gap between two models."""

import shutil
from hashlib import sha256
from pathlib import Path

import cv2
import numpy as np
import pytest

from edgeplant.data.dataset import Sample
from edgeplant.data.load import load_dataset
from edgeplant.metrics.classification import score_labels
from edgeplant.pipeline.evaluation import Evaluation
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.results import Result
from edgeplant.store.data_settings import DataSettings
from edgeplant.tuning import held_out
from edgeplant.tuning.copies import find_copies
from edgeplant.tuning.notes import Notes

CLASSES = ("a", "b")
SAMPLES = [
    Sample(Path(), str(i), (8, 8), sha256(bytes([i])).hexdigest(), "test", (CLASSES[i % 2],)) for i in range(200)
]


def answered(wrong, copies=()):
    """A classifier that is right on every photo but those whose numbers are `wrong`."""
    results = {}
    for number, sample in enumerate(SAMPLES):
        said = (number + 1) % 2 if number in wrong else number % 2
        results[sample.name] = Result(CLASSES, np.eye(2)[said], (CLASSES[said],))
    score = score_labels(list(results.values()), [sample.labels for sample in SAMPLES], multi_label=False)
    rows = tuple(zip(SAMPLES, results.values(), strict=True))
    evaluation = Evaluation(score, "test", True, 0, (), {}, rows, unthresholded=tuple(results.values()))
    return held_out.Tested(evaluation, Postprocess("softmax"), {str(number) for number in copies})


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1"])
def test_a_gap_is_clear_if_the_same_photos_show_it_and_noise_if_the_mistakes_differ(metric):
    reference = answered(wrong=range(60))
    clear = held_out.gap(reference, answered(wrong=range(72)), metric)
    noisy = held_out.gap(reference, answered(wrong=range(100, 164)), metric)
    assert clear.points == pytest.approx(6)
    assert 0 < clear.interval[0] < 6 < clear.interval[1]
    assert noisy.interval[0] < 0 < noisy.interval[1]


def test_the_headline_leaves_out_the_copies_unless_nothing_else_is_left():
    some = answered(wrong=range(50), copies=range(100, 200))
    assert (some.score.metrics["accuracy"], some.headline.metrics["accuracy"]) == (0.75, 0.5)
    assert answered(wrong=range(50), copies=range(200)).without_copies is None


def test_edited_copies_are_found_where_the_budget_affords_it_and_identical_ones_always(leaves, tmp_path):
    data = shutil.copytree(leaves, tmp_path / "data")
    first, second, *_ = sorted(data.glob("train/rust/*"))
    shutil.copy(first, data / "test/rust/same.jpg")
    cv2.imwrite(str(data / "test/rust/flipped.jpg"), cv2.flip(cv2.imread(str(second)), 1))
    dataset = load_dataset(DataSettings(root=data))
    assert find_copies(dataset, 1200, Notes()).names == {"test/rust/same.jpg", "test/rust/flipped.jpg"}
    hurried = find_copies(dataset, 1, Notes())
    assert (hurried.names, hurried.near_duplicates) == ({"test/rust/same.jpg"}, False)
