"""The vote's rules, with a finder and a classifier whose answers are given."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgeplant.field.judging import Judge
from edgeplant.runtime.overlay import caption
from edgeplant.runtime.vote import MAX_LESIONS, crop_box
from tests.support.votes import DISEASES, diagnose


@pytest.mark.parametrize("finder", ["segment", "detect"])
def test_most_lesions_win_or_most_area_and_healthy_crops_cast_no_vote(finder):
    lesions = [("rust", 60, 10), ("rust", 60, 10), ("miner", 99, 30), *[("Healthy", 99, 30)] * 3]
    counted, weighed = diagnose(lesions, finder), diagnose(lesions, finder, weight="area")
    assert (counted.label, counted.to_dict()["votes"], len(counted.boxes)) == ("rust", {"rust": 2, "miner": 1}, 6)
    assert (weighed.label, weighed.votes) == ("miner", {"miner": 900, "rust": 200})
    assert counted.confidence == pytest.approx(1.2 / 3)
    assert caption(counted).startswith("rust (votes: rust 2, miner 1)")


@pytest.mark.parametrize("finder", ["segment", "detect"])
@pytest.mark.parametrize(
    ("spots", "label", "confidence"),
    [(4, "miner", 0.9 * 30 / (30 + 40)), (5, "rust", 0.6 * 50 / (30 + 50))],
)
def test_evidence_is_each_lesions_probability_times_its_side(finder, spots, label, confidence):
    lesions = [("miner", 90, 30), ("Healthy", 99, 30), *[("rust", 60, 10)] * spots]
    result = diagnose(lesions, finder, weight="evidence")
    assert (result.label, result.votes) == (label, {"miner": 1, "rust": spots})
    assert result.confidence == pytest.approx(confidence)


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
@pytest.mark.parametrize("weight", ["count", "evidence"])
def test_without_a_vote_only_a_clean_leaf_is_healthy(finder, lesions, others, label, weight):
    document = diagnose(lesions, finder, weight=weight, **others).to_dict()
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


@pytest.mark.parametrize("name", ["healthy", "HEALTHY", "Tomato___healthy", "Healthy leaf", "root knot healthy"])
def test_a_class_with_the_word_healthy_casts_no_vote_and_names_a_clean_leaf(name):
    classes = (name, "rust")
    assert diagnose([(name, 99, 20), (name, 99, 20), ("rust", 60, 20)], classes=classes).votes == {"rust": 1}
    assert diagnose([], classes=classes).label == name
    assert Judge(classes, (), 0.5).healthy == {name}


@pytest.mark.parametrize("name", ["unhealthy", "un-healthy", "not healthy", "Not__Healthy", "non-healthy leaf"])
def test_a_class_that_denies_it_is_a_disease(name):
    classes = (name, "rust")
    assert diagnose([(name, 99, 20)], classes=classes).label == name
    assert diagnose([], classes=classes).label == "unclassifiable"
    assert Judge(classes, (), 0.5).diseases == set(classes)


def test_of_several_healthy_classes_none_votes_and_the_classifier_picks_one_for_a_clean_leaf():
    classes = ("Apple___healthy", "Tomato___healthy", "rust")
    lesions = [("Apple___healthy", 99, 20), ("Tomato___healthy", 99, 20), ("rust", 60, 20)]
    assert diagnose(lesions, classes=classes).votes == {"rust": 1}
    for name in classes[:2]:  # a speck is no lesion, but it tells this classifier what the photo shows
        assert diagnose([(name, 99, 4)], classes=classes).label == name
