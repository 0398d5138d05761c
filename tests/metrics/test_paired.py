"""Paired differences of every kind of score, against a bootstrap that scores each resample afresh."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

from edgeplant.data.class_maps import class_map
from edgeplant.data.dataset import Sample, Shape
from edgeplant.metrics.classification import score_labels
from edgeplant.metrics.detection import judge, score_objects
from edgeplant.metrics.paired import difference
from edgeplant.metrics.segmentation import score_pixels
from edgeplant.metrics.votes import score_votes
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.segments import ClassMap, Segments, Severity

CLASSES = ("a", "b", "c")


def scored(score, samples, results):
    return SimpleNamespace(score=score, rows=list(zip(samples, results, strict=True)), unthresholded=results)


def classifier(truth, said):
    samples = [Sample(Path(), str(i), (8, 8), "", labels=(CLASSES[index],)) for i, index in enumerate(truth)]
    results = [Result(CLASSES, np.eye(3)[index], (CLASSES[index],)) for index in said]
    return scored(score_labels(results, [sample.labels for sample in samples], False), samples, results)


def detector(misses):
    """Sixty photos of one object each, all found but those numbered in `misses`, whose box is elsewhere."""
    samples = []
    results = []
    for number in range(60):
        shape = Shape(CLASSES[number % 3], (0, 0, 50, 50))
        samples.append(Sample(Path(), str(number), (200, 200), "", shapes=(shape,)))
        xyxy = np.array([shape.xyxy], float) + 100 * (number in misses)
        results.append(Result.of_boxes(Boxes(xyxy, np.array([0.3 + number / 100]), np.array([number % 3])), CLASSES))
    return scored(score_objects("detect", judge(results, samples), CLASSES, 0.4), samples, results)


def test_macro_f1_agrees_with_scipys_paired_bootstrap():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=150)
    better = np.where(rng.random(150) < 0.7, truth, rng.integers(3, size=150))
    worse = np.where(rng.random(150) < 0.85, better, rng.integers(3, size=150))

    def gain(truth, better, worse):
        return f1_score(truth, better, average="macro") - f1_score(truth, worse, average="macro")

    expected = stats.bootstrap((truth, better, worse), gain, paired=True, n_resamples=300, method="percentile", rng=rng)
    found = difference(classifier(truth, better), classifier(truth, worse), "macro_f1")
    assert found.value == pytest.approx(gain(truth, better, worse))
    assert found.interval == pytest.approx(tuple(expected.confidence_interval), abs=0.015)


@pytest.mark.parametrize("metric", ["map50", "map50_95", "f1"])
def test_detectors_differ_by_their_scores_and_clearly_only_if_the_same_photos_show_it(metric):
    baseline = detector(misses=range(0, 60, 2))
    mended = detector(misses=range(0, 40, 2))
    other = detector(misses=range(1, 60, 2))
    found = difference(mended, baseline, metric)
    assert found.value == pytest.approx(mended.score.metrics[metric] - baseline.score.metrics[metric], abs=1e-6)
    assert found.is_clear
    assert not difference(other, baseline, metric).is_clear
    assert difference(baseline, baseline, metric).interval == (0, 0)


def test_segmenters_differ_by_their_pooled_pixels():
    """Each photo's truth is a lesion of 10 x 10 pixels, of which a model finds some rows."""
    classes = ("background", "rust")
    rule = Severity(lesions=(1,))
    square = np.array([(0, 0), (10, 0), (10, 10), (0, 10)], float)
    shapes = (Shape("rust", (0, 0, 10, 10), (square,)),)
    samples = [Sample(Path(), str(i), (20, 20), "", labels=("rust",), shapes=shapes) for i in range(20)]

    def segmenter(heights):
        maps = [ClassMap.of(np.outer(np.arange(20) < height, np.arange(20) < 10).astype(int)) for height in heights]
        results = [Result.of_segments(Segments(classes, each, rule), np.ones(2)) for each in maps]
        truths = [class_map(sample, classes) for sample in samples]
        return scored(score_pixels(maps, truths, classes, rule), samples, results)

    found = difference(segmenter([10, 8] * 10), segmenter([6] * 20))
    assert (found.metric, found.value) == ("lesion_iou", pytest.approx(0.9 - 0.6))
    assert found.interval == pytest.approx((0.26, 0.34), abs=0.011)  # 1.96 standard errors are 0.044


def test_photos_are_paired_by_name_and_may_be_left_out():
    truth = [0, 1, 2, 0]
    model = classifier(truth, [0, 1, 2, 1])
    baseline = classifier(truth, [1, 1, 2, 0])
    baseline.rows.reverse()
    found = difference(model, baseline, leave_out={"3"})
    assert found.describe().startswith("accuracy +33.3 points (95% interval -")
    assert found.images == 3
    assert difference(model, baseline, "macro_f1", leave_out={"2", "3"}).interval is None
    assert difference(model, baseline, leave_out={"0", "1", "2", "3"}) is None


def test_for_a_vote_any_healthy_class_is_right():
    classes = ("bean healthy", "pea healthy")
    samples = [Sample(Path(), "leaf", (8, 8), "", labels=("bean healthy",))]
    votes = [[Result(classes, np.ones(2) / 2, (name,), votes={})] for name in classes]
    first, second = (scored(score_votes(results, ["bean healthy"]), samples, results) for results in votes)
    assert difference(first, second).value == 0
