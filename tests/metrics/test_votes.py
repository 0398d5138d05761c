"""Scores of votes, which may abstain."""

from edgeplant.metrics.votes import score_votes
from tests.support.votes import diagnose


def test_an_abstention_is_wrong_and_is_counted_apart():
    answers = {"rust": [("rust", 90, 20)], "miner": [("miner", 90, 20)], "none": [("Healthy", 90, 20)], "clean": []}
    pairs = [("rust", "rust"), ("rust", "rust"), ("miner", "rust"), ("none", "rust"), ("clean", "Healthy")]
    score = score_votes([diagnose(answers[said]) for said, _ in pairs], [true for _, true in pairs])
    assert [score.metrics[key] for key in ("accuracy", "answered_accuracy", "unclassifiable")] == [3 / 5, 3 / 4, 1 / 5]
    table = score.class_table()
    assert [table[heading][2] for heading in ("photos", "unclassifiable", "right", "wrong")] == [4, 1, 2, 1]
    assert score.confusion[2] == [0, 1, 2, 1]


def test_any_healthy_class_is_right_for_a_healthy_leaf_and_wrong_for_a_diseased_one():
    classes = ("Apple___healthy", "Tomato___healthy", "rust")
    clean = diagnose([], classes=classes)
    score = score_votes([clean] * 3, classes)
    assert [(row.right, row.wrong) for row in score.per_class] == [(1, 0), (1, 0), (0, 1)]
