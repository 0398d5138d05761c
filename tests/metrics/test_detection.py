"""Scores of objects, by hand and against faster-coco-eval."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edgeplant.data.dataset import Sample, Shape
from edgeplant.metrics.detection import best_confidence, judge, score_objects, weighted_maps
from edgeplant.runtime.masks import Mask
from edgeplant.runtime.results import Boxes, Result

CLASSES = ("a", "b", "c")


def photo(*shapes):
    return Sample(Path(), "", (640, 480), "", shapes=shapes)


def answer(*rows, masks=None):
    """Rows of a class, a confidence and a box."""
    table = np.array(sorted(rows, key=lambda row: -row[1])).reshape(-1, 6)
    return Result.of_boxes(Boxes(table[:, 2:], table[:, 1], table[:, 0].astype(int), masks), CLASSES)


def random_case(seed):
    rng = np.random.default_rng(seed)
    results = []
    samples = []
    for _ in range(12):
        corners = rng.uniform(0, 200, (rng.integers(6), 2))
        truth = np.hstack([corners, corners + rng.uniform(20, 150, corners.shape)])
        shapes = [Shape(rng.choice(CLASSES), tuple(xyxy), crowd=rng.random() < 0.15) for xyxy in truth]
        guesses = [
            (CLASSES.index(shape.label) if rng.random() < 0.8 else 0, rng.random(), *rng.normal(shape.xyxy, 4))
            for shape in shapes
            for _ in range(rng.integers(3))
        ]
        samples.append(photo(*shapes))
        results.append(answer(*guesses, (1, rng.random(), 300, 300, 340, 340)))
    return results, samples


def test_a_worked_example():
    """Of class a, the ranking is right, wrong, right, with a third object missed."""
    samples = [photo(Shape("a", (0, 0, 100, 100)), Shape("a", (200, 200, 220, 220))), photo(Shape("a", (0, 0, 9, 9)))]
    results = [answer((0, 0.9, 0, 0, 100, 72), (0, 0.4, 200, 200, 220, 220)), answer((0, 0.6, 50, 50, 90, 90))]
    judged = judge(results, samples)
    score = score_objects("detect", judged, CLASSES, 0.5)
    at_half = (34 * 1 + 33 * 2 / 3) / 101  # precision 1 up to recall 0.33, then 2/3 up to 0.66
    strict = 34 / 3 / 101  # from an IoU of 0.75 on, the first box is wrong too
    expected = {"map50": at_half, "map50_95": (at_half + strict) / 2, "precision": 1 / 2, "recall": 1 / 3, "f1": 2 / 5}
    assert score.metrics == pytest.approx(expected | {"small_recall": 0})
    assert score_objects("detect", judged, CLASSES, 0.3).metrics["small_recall"] == 1 / 2
    assert [(row.objects, row.right, row.wrong) for row in score.per_class] == [(3, 1, 1), (0, 0, 0), (0, 0, 0)]
    assert 0.3 < best_confidence(judged, 0.25) < 0.4


@pytest.mark.parametrize("seed", range(5))
def test_a_bootstraps_resample_scores_as_faster_coco_eval_scores_those_photos(seed):
    results, samples = random_case(seed)
    counts = np.random.default_rng(seed).multinomial(12, [1 / 12] * 12) if seed else np.ones(12, int)
    (ours,) = weighted_maps(judge(results, samples), counts[None])
    drawn = np.repeat(np.arange(12), counts)
    theirs = score_objects("detect", judge([results[i] for i in drawn], [samples[i] for i in drawn]), CLASSES, 0.5)
    assert (ours[0], ours.mean()) == pytest.approx((theirs.metrics["map50"], theirs.metrics["map50_95"]), abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_no_threshold_has_a_better_f1(seed):
    judged = judge(*random_case(seed))
    f1s = [
        score_objects("detect", judged, CLASSES, c).metrics["f1"] for c in (best_confidence(judged, 0), 0.1, 0.4, 0.7)
    ]
    assert f1s[0] == max(f1s)


def test_instances_are_judged_by_their_masks():
    square = np.array([[10, 10], [110, 10], [110, 110], [10, 110]], float)
    samples = [photo(Shape("a", (10, 10, 110, 110), (square,))), photo()]
    for rows, expected in ((100, 1), (40, 0)):
        patch = np.arange(100)[:, None].repeat(100, axis=1) < rows
        results = [answer((0, 0.9, 10, 10, 110, 110), masks=(Mask.of(patch, (10, 10)),)), answer(masks=())]
        metrics = score_objects("instances", judge(results, samples), CLASSES, 0.5).metrics
        assert (metrics["map50_95"], metrics["recall"], metrics["box_map50"]) == pytest.approx((expected, expected, 1))


def test_every_box_of_a_crowded_photo_counts_and_none_at_all_scores_zero():
    boxes = [(x, y, x + 9, y + 9) for x in range(0, 600, 20) for y in range(0, 400, 20)]
    sample = photo(*(Shape("b", xyxy) for xyxy in boxes))
    everything = answer(*((1, 0.9, *xyxy) for xyxy in boxes))
    assert score_objects("detect", judge([everything], [sample]), CLASSES, 0.5).metrics["map50"] == pytest.approx(1)
    nothing = judge([answer()], [replace(sample, shapes=sample.shapes[:3])])
    assert set(score_objects("detect", nothing, CLASSES, 0.5).metrics.values()) == {0}
    assert best_confidence(nothing, 0.25) == 0.25
