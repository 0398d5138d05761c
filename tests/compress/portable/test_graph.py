"""The portable graph's two ends, held to the runtime's own preprocessing and decoding."""

import functools
import json

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from edgeplant import EdgeplantError
from edgeplant.compress.portable import check_portable, decoding, portable_model
from edgeplant.compress.portable.expressions import Builder, Value
from edgeplant.compress.portable.preprocessing import model_input
from edgeplant.data.synthetic import draw_leaf
from edgeplant.runtime.colours import Colours, green_of, palette_of
from edgeplant.runtime.decode import DECODERS, Postprocess
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.products import Product
from edgeplant.runtime.segments import Severity

CLASSES = ("sain", "rouille orangée", 'a "third"')
PADDED = Preprocess((64, 32), "letterbox")
PHOTO_SIZES = [(64, 32), (301, 77), (40, 90), (1500, 1100)]
# Each with how many levels a pixel may differ by.
RESIZES = [
    (Preprocess((32, 24)), 0),
    (Preprocess((32, 24), antialias=False, color="bgr"), 0),
    (Preprocess((32, 24), "letterbox"), 0),
    (Preprocess((24, 24), "crop", crop_pct=0.875), 0),
    (Preprocess((32, 24), crop_pct=0.9), 0),
    (Preprocess((32, 24), "letterbox", grey_world=True), 1),
    (Preprocess((24, 24), "crop", crop_pct=0.875, pillow_filter="bicubic"), 1),
    (Preprocess((32, 24), pillow_filter="bilinear"), 1),
]


@functools.cache
def resizer(preprocess):
    builder = Builder(opset=18)
    builder.name(model_input(Value(builder, "photo", np.dtype(np.uint8)), preprocess)[0], "pixels")
    ends = [[helper.make_tensor_value_info(name, TensorProto.UINT8, None)] for name in ("photo", "pixels")]
    graph = helper.make_graph(builder.nodes, "resize", *ends, builder.constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
    return onnxruntime.InferenceSession(model.SerializeToString())


@pytest.mark.parametrize(("preprocess", "tolerance"), RESIZES)
@settings(max_examples=40)
@given(width=st.integers(1, 200), height=st.integers(1, 150))
@example(width=32, height=24)
@example(width=32, height=90)
@example(width=128, height=96)
@example(width=4000, height=301)
def test_noise_of_any_size_becomes_the_runtimes_input(preprocess, tolerance, width, height):
    # Away from 0 and 255, where a cubic's overshoot is clipped after the axis that each Pillow chooses to take first.
    bgr = np.random.default_rng(width).integers(40, 216, size=(height, width, 3), dtype=np.uint8)
    (pixels,) = resizer(preprocess).run(None, {"photo": bgr[..., ::-1].copy()})
    difference = np.abs(pixels.astype(int) - preprocess(bgr)[0])
    assert difference.max() <= tolerance + 1  # OpenCV rounds the last row of an odd side in another way as it halves
    assert difference.mean() <= 0.3 * tolerance + 0.03


def portable_around(outputs, preprocess, postprocess):
    """The portable model of a network that gives these outputs, whatever it sees."""
    names = [f"output_{index}" for index in range(len(outputs))]
    nodes = [
        helper.make_node("Constant", [], [name], name, value=numpy_helper.from_array(values))
        for name, values in zip(names, outputs, strict=True)
    ]
    pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, (1, *preprocess.size_wh[::-1], 3))
    graph = helper.make_graph(nodes, "fixed", [pixels], [onnx.ValueInfoProto(name=name) for name in names])
    network = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    model = portable_model(network, CLASSES, preprocess, postprocess)
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString())


def both_answers(outputs, postprocess, photo_wh, preprocess=PADDED):
    session = portable_around(outputs, preprocess, postprocess)
    values = session.run(None, {"photo": np.zeros((1, *photo_wh[::-1], 3), np.uint8)})
    ours = {output.name: value for output, value in zip(session.get_outputs(), values, strict=True)}
    return ours, postprocess([outputs], CLASSES, preprocess.layout(photo_wh))


def normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    "postprocess",
    [
        Postprocess("softmax", temperature=2.5),
        Postprocess("softmax", temperature=0.5, unsure_below=0.99),
        Postprocess("sigmoid", thresholds=(0.5, 0.2, 0.9)),
    ],
)
def test_a_classifier_gives_final_probabilities_and_names_its_classes(postprocess):
    ours, result = both_answers([normal(1, 3)], postprocess, (50, 70))
    np.testing.assert_allclose(ours["probabilities"][0], result.probabilities, atol=1e-6)
    assert bool(ours.get("unsure", 0)) == bool(result.unsure) == (postprocess.unsure_below is not None)
    metadata = portable_around([normal(1, 3)], PADDED, postprocess).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == list(CLASSES)
    assert json.loads(metadata.get("thresholds", "[]")) == list(postprocess.thresholds)


@pytest.mark.parametrize("margin", [-0.002, 0.002])
@pytest.mark.parametrize("limit", ["likeness", "green"])
def test_strange_colours_are_judged_at_the_runtimes_limits(limit, margin):
    rng = np.random.default_rng(0)
    leaf = cv2.cvtColor(draw_leaf("rust", rng, side=64), cv2.COLOR_BGR2RGB)
    photo = np.concatenate([leaf[:32], rng.integers(256, size=(32, 64, 3), dtype=np.uint8)])
    colours = Colours(
        palettes=(tuple(palette_of(leaf)), (0.0,) * 36),
        least_likeness=palette_of(leaf) @ palette_of(photo) + margin if limit == "likeness" else 0,
        least_green=green_of(palette_of(photo)) + margin if limit == "green" else 0,
    )
    session = portable_around([normal(1, 3)], Preprocess((64, 64)), Postprocess("softmax", colours=colours))
    assert session.run(["unsure"], {"photo": photo[None]})[0].tolist() == [margin > 0]


@pytest.mark.parametrize("photo_wh", PHOTO_SIZES)
@pytest.mark.parametrize("rule", [Severity(lesions=(2,), leaf=(1,)), Severity(lesions=(1, 2))])
def test_a_segmenter_gives_the_runtimes_pixels_and_severity(rule, photo_wh):
    ours, result = both_answers([normal(1, 3, 8, 16)], Postprocess("pixels", severity=rule), photo_wh)
    size_wh = (1024, 751) if photo_wh == (1500, 1100) else photo_wh
    assert (ours["class_map"][0] == result.segments.class_map.resized(size_wh).pixels()).mean() > 0.98
    assert (ours["probabilities"].argmax(axis=1) == ours["class_map"]).mean() > 0.999
    np.testing.assert_allclose(ours["probabilities"].sum(axis=1), 1, atol=1e-5)
    assert ours["severity"][0] == pytest.approx(result.severity, abs=1e-3)


def test_without_a_leaf_there_is_no_severity():
    logits = normal(1, 3, 8, 16) + np.float32([20, 0, 0])[:, None, None]
    ours, result = both_answers([logits], Postprocess("pixels", severity=Severity((2,), leaf=(1,))), (50, 70))
    assert result.severity is None and np.isnan(ours["severity"]).all()


def assert_same_boxes(ours, result):
    assert ours["class_ids"].tolist() == result.boxes.class_id.tolist()
    np.testing.assert_allclose(ours["confidences"], result.boxes.confidence, atol=1e-6)
    np.testing.assert_allclose(ours["boxes"], result.boxes.xyxy, atol=0.01)


@pytest.mark.parametrize("photo_wh", PHOTO_SIZES[1:])
@pytest.mark.parametrize(
    ("bins", "changes"),
    [(4, {}), (1, {"best_class_only": True}), (4, {"nms_across_classes": True}), (4, {"confidence": 1.0})],
)
def test_a_yolo_gives_the_runtimes_boxes(bins, changes, photo_wh):
    scores = np.random.default_rng(0).random((1, 3, 40), np.float32)
    postprocess = Postprocess("yolo", **{"confidence": 0.5, "strides": (8, 16), "nms_iou": 0.4} | changes)
    ours, result = both_answers([scores, np.abs(normal(1, 4 * bins, 40))], postprocess, photo_wh)
    assert (len(result.boxes) > 3) == (postprocess.confidence < 1)
    assert_same_boxes(ours, result)


@pytest.mark.parametrize("rows", [0, 3])
def test_an_rcnn_gives_the_runtimes_boxes(rows):
    outputs = [np.float32([0.9, 0.5, 0.1]), np.float32([[20, 2, 70, 9], [28, 4, 33, 30], [30, 1, 35, 9]]), np.arange(3)]
    postprocess = Postprocess("rcnn", confidence=0.5, nms_across_classes=True)
    ours, result = both_answers([each[:rows] for each in outputs], postprocess, (40, 90))
    assert len(result.boxes) == min(rows, 2)
    assert_same_boxes(ours, result)


def test_every_kind_of_output_has_a_portable_decoding():
    assert decoding.DECODERS.keys() == DECODERS.keys()


@pytest.mark.parametrize(
    ("products", "preprocess", "message"),
    [
        ({Product.VOTES, Product.BOXES}, PADDED, "a vote"),
        ({Product.BOXES, Product.INSTANCE_MASKS}, PADDED, "masks of instances"),
        ({Product.BOXES}, Preprocess((64, 64), tile_wh=(99, 99)), "tiles"),
        ({Product.ONE_LABEL}, Preprocess((64, 64), clahe=4), "model.clahe"),
        ({Product.ONE_LABEL}, Preprocess((64, 64), retinex=True), "model.retinex"),
        ({Product.CLASS_MAP}, Preprocess((64, 64), "crop"), "crop"),
    ],
)
def test_what_one_graph_cannot_hold_is_refused(products, preprocess, message):
    with pytest.raises(EdgeplantError, match=f"--portable is not for .*{message}"):
        check_portable(frozenset(products), preprocess)
