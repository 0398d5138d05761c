"""What a detector gets wrong, counted and shown, and the thinning out of its boxes."""

import csv
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms

from edgeplant.data.dataset import Sample, Shape
from edgeplant.pipeline.evaluation import Evaluation, write_evaluation
from edgeplant.report.object_mistakes import LEGEND, draw_against_labels
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.decode.tiles import without_overlaps
from edgeplant.runtime.results import Boxes, Result
from edgeplant.tasks import get_task

CLASSES = ("rust", "mildew")
POST = Postprocess("yolo", confidence=0.25, strides=(8,))
DETECT = get_task("detect")
A, B, C, D = ((x, 40, x + 40, 80) for x in (10, 60, 110, 160))


def photo(folder, name, *shapes):
    cv2.imwrite(str(folder / name), np.zeros((120, 220, 3), np.uint8))
    shapes = tuple(Shape(label, xyxy) for label, xyxy in shapes)
    return Sample(folder / name, name, (220, 120), name, "test", tuple({shape.label for shape in shapes}), shapes)


def answer(*rows):
    xyxy = np.array([xyxy for *_, xyxy in rows], float).reshape(-1, 4)
    class_id = np.array([CLASSES.index(label) for label, *_ in rows], int)
    return Result.of_boxes(Boxes(xyxy, np.array([row[1] for row in rows]), class_id), CLASSES)


@pytest.fixture
def rows(tmp_path):
    """One object is found, one misnamed, one missed and one made up. In a second photo nothing is found."""
    first = photo(tmp_path, "first.png", ("rust", A), ("rust", B), ("mildew", C))
    said = answer(("rust", 0.9, A), ("mildew", 0.8, B), ("rust", 0.7, D))
    return (first, said), (photo(tmp_path, "second.png", ("mildew", A)), answer())


def test_misses_and_false_boxes_are_in_the_matrix_the_table_and_the_mistakes(rows, tmp_path):
    samples, answers = zip(*rows, strict=True)
    score = DETECT.score(answers, samples, POST)
    assert score.confusion == [[1, 1, 0], [0, 0, 2], [1, 0, 0]]
    evaluation = Evaluation(score, "test", True, 0, (), {}, rows)
    assert [(each.said, each.missed) for each in evaluation.mistakes] == [("mildew", 2), ("nothing", 1)]
    write_evaluation(evaluation, tmp_path)
    assert all((tmp_path / f"{name}.png").exists() for name in ("confusion", "mistakes", "pr-curves"))
    first, second = csv.DictReader((tmp_path / "predictions.csv").read_text("utf-8-sig").splitlines())
    assert [first[key] for key in ("true_count", "predicted_count", "right", "false", "missed")] == list("33122")
    assert first["predicted_boxes"].startswith("rust 0.90 (10 40 50 80); mildew 0.80")
    assert (second["true_boxes"], second["predicted_boxes"]) == ("mildew (10 40 50 80)", "")


def test_each_kind_of_box_is_drawn_where_it_is_in_its_own_colour(rows):
    sample, said = rows[0]
    picture = draw_against_labels(cv2.imread(str(sample.path)), said, sample, 220)
    bottom_edges = [tuple(picture[80, left + 20]) for left, *_ in (A, C, D)]
    assert bottom_edges == [LEGEND["right box"], LEGEND["missed"], LEGEND["false box"]]


def test_with_nothing_found_no_interval_claims_certainty(rows):
    score = DETECT.score([answer(), answer()], [sample for sample, _ in rows], POST)
    assert score.intervals["precision"] == (0, 1)
    for name in ("recall", "f1", "map50", "map50_95"):
        assert score.intervals[name] == pytest.approx((0, 0.4899), abs=1e-4)  # Wilson's, for 0 of 4


def test_boxes_that_pile_up_on_one_object_make_the_suppression_stricter_and_span_classes(tmp_path):
    near_a, near_b = (20, 40, 60, 80), (70, 40, 110, 80)  # each has an IoU of 0.6 with its own
    samples = [photo(tmp_path, "a.png", ("rust", A), ("mildew", C), ("rust", D))]
    piled = answer(("rust", 0.9, A), ("rust", 0.8, near_a), ("mildew", 0.7, A), ("mildew", 0.6, C), ("rust", 0.5, D))
    assert DETECT.tune_suppression(POST, [piled], samples) == replace(POST, nms_iou=0.5, nms_across_classes=True)

    touching = [photo(tmp_path, "b.png", ("rust", B), ("rust", near_b))]
    assert DETECT.tune_suppression(POST, [answer(("rust", 0.9, B), ("rust", 0.8, near_b))], touching) == POST


@pytest.mark.parametrize("across_classes", [False, True])
def test_thinning_out_keeps_what_torchvision_keeps(across_classes):
    rng = np.random.default_rng(0)
    for _ in range(20):
        corners = rng.uniform(0, 60, (40, 2))
        xyxy = np.hstack([corners, corners + rng.uniform(10, 50, (40, 2))])
        boxes = Boxes(xyxy, np.sort(rng.uniform(0.01, 1, 40))[::-1].copy(), rng.integers(3, size=40))
        groups = np.zeros(40, int) if across_classes else boxes.class_id
        kept = batched_nms(*map(torch.from_numpy, (xyxy, boxes.confidence, groups)), 0.45)
        np.testing.assert_array_equal(without_overlaps(boxes, 0.45, across_classes).xyxy, xyxy[kept])
