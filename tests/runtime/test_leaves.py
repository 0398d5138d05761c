"""The severity of each leaf, from outlines whose areas are known."""

import numpy as np
import pytest

from edgeplant.runtime.masks import Mask
from edgeplant.runtime.overlay import caption
from edgeplant.runtime.results import Boxes, Result
from edgeplant.runtime.segments import Severity
from edgeplant.runtime.wire import pack, unpack


def rectangle(left, top, width, height, hole=None):
    patch = np.ones((height, width), bool)
    if hole:
        patch[hole] = False
    return Mask.of(patch, (left, top))


def result_of(leaves, lesions):
    class_id = np.array([0] * len(leaves) + [1] * len(lesions))
    boxes = Boxes.of_masks([*leaves, *lesions], np.linspace(0.9, 0.5, len(class_id)), class_id)
    return Result.of_boxes(boxes, ("leaf", "rust"), severity_rule=Severity(lesions=(1,), leaf=(0,)))


@pytest.mark.parametrize("hole", [None, np.s_[10:30, 10:30]], ids=["outline takes it in", "outline leaves a hole"])
def test_each_leaf_has_its_own_lesions_share(hole):
    leaves = [rectangle(0, 0, 100, 50, hole), rectangle(105, 0, 40, 50), rectangle(0, 100, 50, 20)]
    twice = [rectangle(10, 10, 20, 20), rectangle(15, 15, 10, 10)]
    dead_tip, on_soil = rectangle(145, 0, 10, 50), rectangle(300, 300, 20, 20)
    result = unpack(pack(result_of(leaves, [*twice, dead_tip, on_soil])))
    assert [(leaf.lesions, leaf.severity, leaf.grade) for leaf in result.leaves] == [
        ((3, 4), 400 / 5000, 2),
        ((5,), 500 / 2500, 4),
        ((), 0, 0),
    ]
    document = result.to_dict()
    assert document["severity"] == result.severity == 900 / 8500
    assert [box.get("severity") for box in document["boxes"]] == [0.08, 0.2, 0, None, None, None, None]
    assert caption(result).endswith("severity 10.6%")


def test_a_threshold_takes_lesions_out_of_the_severity_and_no_leaf_gives_none():
    result = result_of([rectangle(0, 0, 10, 10)], [rectangle(0, 0, 5, 5)])
    assert (result.severity, result.above(0.7).severity, result.above(0.95).severity) == (0.25, 0, None)
