"""The vote's rules, with a finder and a classifier whose answers are given."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant.metrics.votes import score_votes
from edgeplant.runtime.overlay import caption
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.segments import ClassMap, Segments, Severity
from edgeplant.runtime.vote import MAX_LESIONS, Vote, crop_box

DISEASES = ("Healthy", "miner", "rust")


def diagnose(lesions, finder="segment", leaf=True, classes=DISEASES, **rule):
    """Each lesion is a class, a confidence and a side. The classifier reads the first two from its pixels."""
    photo, pixels, boxes = np.zeros((300, 300, 3), np.uint8), np.full((300, 300), leaf, np.uint8), []
    step = max((side for *_, side in lesions), default=0) + 2
    for number, (label, percent, side) in enumerate(lesions):
        y, x = np.multiply(divmod(number, 300 // step), step)
        photo[y : y + side, x : x + side], pixels[y : y + side, x : x + side] = (classes.index(label), percent, 0), 2
        boxes += [(x, y, x + side, y + side)] * 2  # as a detector gives where two of its classes are likely

    def find(_):
        if finder == "segment":
            segments = Segments(("background", "leaf", "spot"), ClassMap.of(pixels), Severity((2,), (1,)))
            return Result.of_segments(segments, np.array([1, 1, 0.9 if lesions else 0.2]))
        xyxy, ids = [*boxes, *[(0, 0, 300, 300)] * leaf], [0, 1] * len(lesions) + [2] * leaf
        found = Boxes(np.reshape(xyxy, (-1, 4)).astype(float), np.full(len(ids), 0.9), np.array(ids, int))
        return Result.of_boxes(found, ("a", "b", "leaf"))

    def classify(crop):
        index, percent, _ = crop.max(axis=(0, 1))
        return Result(classes, np.eye(len(classes))[index] * percent / 100, ())

    find.preprocess, classify.classes = Preprocess((64, 64)), classes
    return Vote(margin=0, **rule).between([find, classify])(photo)


@pytest.mark.parametrize("finder", ["segment", "detect"])
def test_most_lesions_win_or_most_area_and_healthy_crops_cast_no_vote(finder):
    lesions = [("rust", 60, 10), ("rust", 60, 10), ("miner", 99, 30), *[("Healthy", 99, 30)] * 3]
    counted, weighed = diagnose(lesions, finder), diagnose(lesions, finder, weight="area")
    assert (counted.label, counted.to_dict()["votes"], len(counted.boxes)) == ("rust", {"rust": 2, "miner": 1}, 6)
    assert (weighed.label, weighed.votes) == ("miner", {"miner": 900, "rust": 200})
    assert counted.confidence == pytest.approx(1.2 / 3)
    assert caption(counted).startswith("rust (votes: rust 2, miner 1)")


@pytest.mark.parametrize(("first", "second"), [("rust", "miner"), ("miner", "rust")])
def test_confidence_breaks_a_tie(first, second):
    assert diagnose([(first, 70, 30), (second, 80, 10)]).label == second


@pytest.mark.parametrize("finder", ["segment", "detect"])
@pytest.mark.parametrize(
    ("lesions", "others", "label"),
    [
        ([], {}, "Healthy"),
        ([("rust", 99, 4)], {}, "Healthy"),  # a speck
        ([("rust", 99, 4)] * 8, {}, "rust"),
        ([*[("rust", 99, 4)] * 8, ("miner", 99, 9)], {}, "miner"),
        ([], {"leaf": False}, "unclassifiable"),
        ([], {"classes": DISEASES[1:]}, "unclassifiable"),
        ([("Healthy", 99, 20)], {}, "unclassifiable"),
    ],
)
def test_without_a_vote_only_a_clean_leaf_is_healthy(finder, lesions, others, label):
    document = diagnose(lesions, finder, **others).to_dict()
    assert (document["label"], document["confidence"] is None) == (label, label == "unclassifiable")


def test_only_so_many_lesions_are_classified():
    assert diagnose([("rust", 99, 8)] * 400).votes == {"rust": MAX_LESIONS}


@given(st.lists(st.floats(0, 99), min_size=4, max_size=4), st.floats(0, 2))
def test_a_crop_holds_its_lesion_is_square_and_stays_in_the_photo(numbers, margin):
    (left, right), (top, bottom) = sorted(numbers[:2]), sorted(numbers[2:])
    box = crop_box((left, top, right + 1, bottom + 1), margin, (100, 100), square=True)
    assert 0 <= box[0] <= left and 0 <= box[1] <= top and right + 1 <= box[2] <= 100 and bottom + 1 <= box[3] <= 100
    free = crop_box(np.add((left, top, right + 1, bottom + 1), 1000), margin, (3000, 3000), square=True)
    assert abs((free[2] - free[0]) - (free[3] - free[1])) <= 2


def test_an_abstention_is_wrong_and_is_counted_apart():
    answers = {"rust": [("rust", 90, 20)], "miner": [("miner", 90, 20)], "none": [("Healthy", 90, 20)], "clean": []}
    pairs = [("rust", "rust"), ("rust", "rust"), ("miner", "rust"), ("none", "rust"), ("clean", "Healthy")]
    score = score_votes([diagnose(answers[said]) for said, _ in pairs], [true for _, true in pairs])
    assert [score.metrics[key] for key in ("accuracy", "answered_accuracy", "unclassifiable")] == [3 / 5, 3 / 4, 1 / 5]
    table = score.class_table()
    assert [table[heading][2] for heading in ("photos", "unclassifiable", "right", "wrong")] == [4, 1, 2, 1]
    assert score.confusion[2] == [0, 1, 2, 1]
