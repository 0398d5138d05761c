"""What a Result says of itself, and what a threshold does to it."""

from dataclasses import replace

import numpy as np

from edgeplant.runtime.products import Product
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.segments import ClassMap, Segments, Severity

CLASSES = ("background", "rust", "miner")
BOXES = Boxes(np.array([[0.0, 0, 2, 1], [2, 0, 4, 1]]), confidence=np.array([0.75, 0.25]), class_id=np.array([1, 2]))
SEGMENTS = Segments(CLASSES, ClassMap.of(np.array([[0, 0, 0, 1]])), Severity(lesions=(1, 2)))


def test_a_threshold_drops_boxes_with_their_labels_and_keeps_the_class_map():
    both = replace(Result.of_boxes(BOXES, CLASSES, "a.jpg"), segments=SEGMENTS)
    kept = both.above(0.5)
    assert kept.produces == {Product.BOXES, Product.CLASS_MAP}
    assert (len(kept.boxes), kept.labels, kept.probabilities.tolist()) == (1, ("rust",), [0, 0.75, 0])
    assert (kept.image, kept.severity) == ("a.jpg", 0.25)


def test_a_threshold_leaves_a_votes_answer_as_it_is():
    vote = Result(CLASSES, np.array([0, 0, 0.5]), ("miner",), boxes=BOXES, votes={"miner": 9, "rust": 2})
    kept = vote.above(0.5)
    assert kept.produces == {Product.VOTES, Product.BOXES}
    assert (len(kept.boxes), kept.label, kept.confidence, kept.votes) == (1, "miner", 0.5, vote.votes)
