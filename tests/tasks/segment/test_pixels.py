"""Decoding, scores and severity of class maps, against torch and scikit-learn."""

import numpy as np
import pytest
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from edgeplant import EdgeplantError
from edgeplant.data.class_maps import severity_rule
from edgeplant.metrics.segmentation import score_pixels
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.decode.enlarging import best_classes
from edgeplant.runtime.overlay import caption
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Result
from edgeplant.runtime.segments import ClassMap, Segments, Severity
from edgeplant.runtime.stage import Stage
from edgeplant.store.recipe import Recipe
from edgeplant.tasks.segment.train_spec import IGNORE, _crop_on, pixel_loss

CLASSES, RULE = ("background", "leaf", "rust", "miner"), Severity((2, 3), (1,))
POST, SEEDS = Postprocess("pixels", severity=RULE), st.integers(0, 2**16)


def blocks(rng, size_wh, classes=4, side=5):
    coarse = rng.integers(classes, size=(size_wh[1] // side + 1, size_wh[0] // side + 1))
    return coarse.repeat(side, 0).repeat(side, 1)[: size_wh[1], : size_wh[0]].astype(np.uint8)


@given(SEEDS, st.sampled_from([1, 2, 4]), st.integers(1, 5))
def test_a_class_map_is_the_argmax_of_torchs_enlarged_logits(seed, stride, times):
    logits = np.random.default_rng(seed).normal(0, 3, (1, 4, 16 // stride, 32 // stride)).astype(np.float32)
    result = POST([[logits]], CLASSES, Preprocess((32, 16), "letterbox").layout((32 * times, 16 * times)))
    enlarged = torch.nn.functional.interpolate(torch.from_numpy(logits), (16 * times, 32 * times), mode="bilinear")
    assert np.mean(result.segments.class_map.pixels() == enlarged.argmax(1)[0].numpy()) > 0.999
    np.testing.assert_allclose(result.probabilities, torch.from_numpy(logits).softmax(1).amax((0, 2, 3)), atol=1e-5)


@given(SEEDS, st.integers(1, 6), st.integers(1, 120), st.integers(1, 40), st.booleans())
def test_each_pixel_gets_a_best_class_at_any_size_and_among_ties(seed, classes, width, height, ties):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 1, (classes, *rng.integers(1, 12, 2))).round(0 if ties else 6).astype(np.float32)
    enlarged = torch.nn.functional.interpolate(torch.from_numpy(logits)[None], (height, width), mode="bilinear")[0]
    chosen = np.take_along_axis(enlarged.numpy(), best_classes(logits, (width, height)).pixels()[None], 0)
    assert (enlarged.numpy().max(axis=0) - chosen).max() < 1e-4


@given(SEEDS, st.integers(1, 40), st.integers(1, 40), st.sampled_from([0.02, 0.2, 0.9]))
def test_regions_are_those_that_scipy_labels(seed, width, height, share):
    rng = np.random.default_rng(seed)
    pixels = (rng.integers(1, 4, (height, width)) * (rng.random((height, width)) < share)).astype(np.uint8)
    owners, count = scipy.ndimage.label(pixels >= 2, np.ones((3, 3)))
    regions = Segments(CLASSES, ClassMap.of(pixels), Severity((2, 3))).regions([2, 3])
    expected = {(owners == number).tobytes() for number in range(1, count + 1)}
    assert len(regions) == count and {mask.in_photo((width, height)).tobytes() for mask in regions} == expected
    assert [mask.area for mask in regions] == sorted((mask.area for mask in regions), reverse=True)


@given(SEEDS, st.integers(5, 150), st.integers(5, 150), st.floats(0.05, 0.5))
def test_tiles_and_padding_put_every_pixel_back_where_it_was(seed, width, height, overlap):
    truth = blocks(np.random.default_rng(seed), (width, height))

    def read_red(inputs):
        return ([(pixels[None, None, ..., 0] == np.arange(4)[:, None, None]).astype(np.float32)] for pixels in inputs)

    stage = Stage(CLASSES, Preprocess((48, 32), "letterbox", tile_wh=(48, 32), tile_overlap=overlap), POST, read_red)
    np.testing.assert_array_equal(stage(np.dstack([truth] * 3)).segments.class_map.pixels(), truth)


@pytest.mark.parametrize("seed", range(4))
def test_scores_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    truths = [blocks(rng, size, classes) for size, classes in (((40, 30), 4), ((25, 50), 3), ((20, 20), 2))]
    found = [np.where(blocks(rng, t.shape[::-1], side=3) > 0, t, blocks(rng, t.shape[::-1], 3)) for t in truths]
    score = score_pixels([*map(ClassMap.of, found)], [*map(ClassMap.of, truths)], CLASSES, RULE)
    true, said = (np.concatenate([each.ravel() for each in maps]) for maps in (truths, found))
    iou, stored = metrics.jaccard_score(true, said, average=None), score.to_dict()
    per_image = [
        metrics.jaccard_score(t.ravel(), f.ravel(), average="macro") for t, f in zip(truths, found, strict=True)
    ]
    errors = [
        abs((t > 1).sum() / (t > 0).sum() - (f > 1).sum() / (f > 0).sum()) for t, f in zip(truths, found, strict=True)
    ]
    expected = {"miou": iou.mean(), "lesion_iou": iou[2:].mean(), "miou_per_image": np.mean(per_image)}
    expected |= {"dice": metrics.f1_score(true, said, average="macro"), "severity_mae": np.mean(errors)}
    expected |= {"pixel_accuracy": metrics.accuracy_score(true, said)}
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


def rule_of(classes, **settings):
    return severity_rule(Recipe().changed({"severity": settings}).severity, ("background", *classes))


def test_the_recipe_may_name_the_leaf_the_lesions_and_the_grades():
    assert rule_of(["Leaf", "rust", "stem"]) == Severity((2, 3), (1,))
    assert rule_of(["blade", "rust", "stem"], leaf="BLADE", lesions=["rust"]) == Severity((2,), (1,))
    assert rule_of(["leaf"], lesions="leaf", grades=["0.7%", 0.2, "50 %"]) == Severity((1,), (), (0.007, 0.2, 0.5))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lesions": "rusts"}, "Did you mean 'rust'"),
        ({"leaf": "rust"}, "is a lesion"),
        ({"leaf": "rust", "lesions": "rust"}, "Choose one"),
        ({"grades": [1, 5, 10]}, "0.05 or as 5%"),
        ({"grades": [0.2, 0.1]}, "rising"),
    ],
)
def test_a_mistake_in_those_is_named(settings, message):
    with pytest.raises(EdgeplantError, match=message):
        rule_of(["leaf", "rust"], **settings)


@given(SEEDS, st.integers(1, 40), st.integers(1, 30))
def test_a_crop_has_its_size_and_shows_its_class(seed, width, height):
    rng, truth = np.random.default_rng(seed), np.zeros((30, 40), np.uint8)
    truth[rng.integers(30, size=2), rng.integers(40, size=2)] = 2
    crop = truth[_crop_on(ClassMap.of(truth), 2, (width, height), rng)]
    assert (crop.shape, crop.max()) == ((height, width), 2)


def test_the_loss_is_cross_entropy_plus_dice_and_ignores_the_padding():
    from segmentation_models_pytorch.losses import DiceLoss

    logits, truth = torch.randn(2, 3, 8, 8), torch.randint(3, (2, 8, 8))
    truth[:, :2] = IGNORE
    dice = DiceLoss("multiclass", smooth=0.5, ignore_index=IGNORE)(logits, truth)
    expected = torch.nn.functional.cross_entropy(logits, truth, ignore_index=IGNORE) + dice
    torch.testing.assert_close(pixel_loss(lambda _: logits, None, truth.byte()), expected)
