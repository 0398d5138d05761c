"""A vote between a finder and a classifier whose answers are given."""

import numpy as np

from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.segments import ClassMap, Segments, Severity
from edgeplant.runtime.vote import Vote

DISEASES = ("Healthy", "miner", "rust")


def diagnose(lesions, finder="segment", leaf=True, classes=DISEASES, **rule):
    """Vote on lesions, each a class, a confidence and a side. The classifier reads the first two from its pixels."""
    photo = np.zeros((300, 300, 3), np.uint8)
    pixels = np.full((300, 300), leaf, np.uint8)
    boxes = []
    step = max((side for *_, side in lesions), default=0) + 2
    for number, (label, percent, side) in enumerate(lesions):
        y, x = np.multiply(divmod(number, 300 // step), step)
        photo[y : y + side, x : x + side] = (classes.index(label), percent, 0)
        pixels[y : y + side, x : x + side] = 2
        boxes += [(x, y, x + side, y + side)] * 2  # as a detector gives where two of its classes are likely

    def find(_):
        if finder == "segment":
            segments = Segments(("background", "leaf", "spot"), ClassMap.of(pixels), Severity((2,), (1,)))
            return Result.of_segments(segments, np.array([1, 1, 0.9 if lesions else 0.2]))
        xyxy = list(boxes)
        ids = [0, 1] * len(lesions)
        if leaf:
            xyxy.append((0, 0, 300, 300))
            ids.append(2)
        found = Boxes(np.reshape(xyxy, (-1, 4)).astype(float), np.full(len(ids), 0.9), np.array(ids, int))
        return Result.of_boxes(found, ("a", "b", "leaf"))

    def classify(crop):
        index, percent, _ = crop.max(axis=(0, 1))
        return Result(classes, np.eye(len(classes))[index] * percent / 100, ())

    find.preprocess = Preprocess((64, 64))
    classify.classes = classes
    classify.probabilities = lambda crops: np.reshape(
        [classify(crop).probabilities for crop in crops], (-1, len(classes))
    )
    return Vote(margin=0, **rule).between([find, classify])(photo)
