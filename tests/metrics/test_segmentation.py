"""Scores of class maps, against scikit-learn."""

import numpy as np
import pytest
from sklearn import metrics

from edgeplant.metrics.segmentation import score_pixels
from edgeplant.runtime.segments import ClassMap
from tests.support.class_maps import CLASSES, RULE, blocks


@pytest.mark.parametrize("seed", range(4))
def test_scores_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truths = [blocks(rng, size, classes) for size, classes in (((40, 30), 4), ((25, 50), 3), ((20, 20), 2))]
    found = [np.where(blocks(rng, t.shape[::-1], side=3) > 0, t, blocks(rng, t.shape[::-1], 3)) for t in truths]
    score = score_pixels([*map(ClassMap.of, found)], [*map(ClassMap.of, truths)], CLASSES, RULE)
    true, said = (np.concatenate([each.ravel() for each in maps]) for maps in (truths, found))
    iou = metrics.jaccard_score(true, said, average=None)
    stored = score.to_dict()
    per_image = [
        metrics.jaccard_score(t.ravel(), f.ravel(), average="macro") for t, f in zip(truths, found, strict=True)
    ]
    errors = [
        abs((t > 1).sum() / (t > 0).sum() - (f > 1).sum() / (f > 0).sum()) for t, f in zip(truths, found, strict=True)
    ]
    expected = {
        "miou": iou.mean(),
        "lesion_iou": iou[2:].mean(),
        "miou_per_image": np.mean(per_image),
        "dice": metrics.f1_score(true, said, average="macro"),
        "severity_mae": np.mean(errors),
        "pixel_accuracy": metrics.accuracy_score(true, said),
    }
    assert {key: score.metrics[key] for key in expected} == pytest.approx(expected)
    assert stored["metrics"]["iou"] == pytest.approx(dict(zip(CLASSES, iou, strict=True)))
    assert list(stored["metrics"]["dice_by_class"].values()) == pytest.approx(
        metrics.f1_score(true, said, average=None)
    )
    assert score.confusion == metrics.confusion_matrix(true, said).tolist()
    assert type(score).from_dict(stored) == score


def test_a_stray_pixel_of_a_lesion_that_no_mask_has_costs_only_that_pixel():
    truth, found = (ClassMap.of(np.array([pixels])) for pixels in ([1, 2, 2, 2, 2], [1, 2, 2, 2, 3]))
    assert score_pixels([found], [truth], CLASSES, RULE).metrics["lesion_iou"] == 3 / 4


def test_a_mask_is_scored_at_its_own_size_and_one_without_a_leaf_gives_no_severity():
    truth = np.array([[0, 2], [2, 0]])
    score = score_pixels([ClassMap.of(truth.repeat(3, 0).repeat(3, 1))], [ClassMap.of(truth)], CLASSES, RULE)
    assert (np.sum(score.confusion), score.metrics["lesion_iou"]) == (4, 1)
    assert "severity_mae" not in score.metrics
