"""The contract of every row of DECODERS. A new one needs an example here."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from edgeplant.runtime.decode import DECODERS, Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.inputs import Original
from edgeplant.runtime.overlay import draw
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.segments import Severity

CLASSES = ("leaf", "rust", "miner")
PHOTO_WH = (100, 60)
LAYOUT = Preprocess((64, 32), "letterbox").layout(PHOTO_WH)
PLACES = 8 * 4  # of a grid with a stride of 8
# For each decoder: its settings, the shapes of the outputs that it needs, and those of the outputs that it may get.
EXAMPLES = {
    "softmax": ({}, [(1, 3)], []),
    "sigmoid": ({"thresholds": (0.5, 0.5, 0.5)}, [(1, 3)], []),
    "yolo": ({"confidence": 0.5, "strides": (8,)}, [(1, 3, PLACES), (1, 4, PLACES)], [(1, 2, PLACES), (1, 2, 8, 16)]),
    "rcnn": ({"confidence": 0.5}, [(5,), (5, 4), (5,)], [(5, 28, 28)]),
    "pixels": ({"severity": Severity(lesions=(1, 2))}, [(1, 3, 16, 32)], []),
}

pytestmark = pytest.mark.parametrize("kind", DECODERS)


def postprocess_of(kind):
    settings, _, _ = EXAMPLES[kind]
    return Postprocess(kind, **settings)


def outputs_of(kind, optional):
    """Outputs in which something is found. They rise along their last axis, as a box's corners must."""
    _, shapes, optional_shapes = EXAMPLES[kind]
    if optional:
        shapes = shapes + optional_shapes
    rng = np.random.default_rng(0)
    outputs = [np.sort(rng.uniform(0.2, 1, shape)).astype(np.float32) for shape in shapes]
    if DECODERS[kind].ranked_rows:
        outputs[1] *= 30  # its boxes are in pixels
    return outputs


@pytest.mark.parametrize("optional", [False, True])
@pytest.mark.parametrize("finds_something", [True, False])
def test_a_result_holds_what_its_decoder_declares(kind, optional, finds_something):
    outputs = outputs_of(kind, optional)
    if not finds_something:
        outputs[0][:] = -1
    post = postprocess_of(kind)
    result = post([outputs], CLASSES, LAYOUT, "a.jpg")
    assert result.produces == (post.produces | post.decoder.may_produce if optional else post.produces)
    assert (result.image, result.classes, result.probabilities.shape) == ("a.jpg", CLASSES, (3,))
    assert set(result.labels) <= set(CLASSES)


def test_a_result_can_be_printed_and_drawn_after_the_engine_has_reused_its_buffers(kind):
    outputs = outputs_of(kind, optional=True)
    result = postprocess_of(kind)([outputs], CLASSES, LAYOUT)
    assert result.labels
    printed = json.dumps(result.to_dict())
    for output in outputs:
        output[:] = 0
    assert json.dumps(result.to_dict()) == printed
    assert draw(np.zeros((*PHOTO_WH[::-1], 3), np.uint8), result, longest=200).shape[1] == 200


def test_what_is_scored_is_what_is_predicted_once_the_threshold_is_applied(kind):
    post = postprocess_of(kind)
    outputs = outputs_of(kind, optional=True)
    scored = post.for_scoring()([outputs], CLASSES, LAYOUT)
    assert scored.above(post.confidence).to_dict() == post([outputs], CLASSES, LAYOUT).to_dict()


def test_the_settings_survive_a_manifest(kind):
    post = postprocess_of(kind)
    assert Postprocess.from_dict(json.loads(json.dumps(asdict(post)))) == post


def test_an_unusable_photos_result_has_the_usual_keys_and_finds_nothing(kind):
    found = postprocess_of(kind)([outputs_of(kind, optional=True)], CLASSES, LAYOUT)
    black = np.zeros((64, 64, 3), np.uint8)
    result = replace(found.emptied(), original=Original.checked(black, black))
    line = result.to_dict()
    assert line.keys() == found.to_dict().keys() | {"flaw"}
    assert (line["label"], line["labels"], line.get("boxes", [])) == ("unusable", [], [])
    assert result.severity is line.get("severity") is line.get("grade") is None


def test_a_users_thresholds_take_effect_or_are_refused(kind):
    post = postprocess_of(kind)

    def found(conf=None, iou=None):
        result = post.with_thresholds(conf, iou)([outputs_of(kind, optional=False)], CLASSES, LAYOUT)
        return len(result.labels if result.boxes is None else result.boxes) - bool(result.unsure)

    if kind == "pixels":
        with pytest.raises(EdgeplantError, match="--conf does not apply"):
            found(conf=0.5)
    else:
        assert found(conf=0.01) > found(conf=1) == 0
    if post.decoder.suppresses:
        assert found(iou=0.01) < found(iou=1)
    else:
        with pytest.raises(EdgeplantError, match="--iou is for"):
            found(iou=0.5)
