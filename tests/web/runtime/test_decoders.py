"""Both runtimes decode the same made-up outputs. Python's stages record what they run, and JavaScript's replay it."""

import cv2
import numpy as np
import pytest

from edgeplant.runtime.colours import Colours, palette_of
from edgeplant.runtime.decode import DECODERS, Postprocess
from edgeplant.runtime.masks import Mask
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.segments import Severity
from edgeplant.runtime.stage import Stage
from edgeplant.runtime.vote import WEIGHTS, Vote, is_healthy
from tests.support.js_parity import assert_same_document, entry_of, manifest_text, pixels_for_page, textured

REPLAY = """async (text, pixels, script) => {
  const { parseManifest } = await import("/runtime/manifest.js");
  const { Stage } = await import("/runtime/stage.js");
  const manifest = parseManifest(new TextEncoder().encode(text));
  const inputs = [];
  const engine = { spentMs: 0, run: async (input) => script[inputs.push(input) - 1] };
  const stages = manifest.models.map((model) => new Stage(model, model.classes, engine));
  const result = await new edgeplant.Bundle(manifest, stages, []).predict(pixels, { checkQuality: false });
  return { document: result, inputs, probabilities: result.probabilities, classMap: result.classMap?.data ?? null };
}"""
INPUT_WH = (64, 32)
STRIDES = (8, 16)
PLACES = 8 * 4 + 4 * 2
FOUND = ("Leaf", "rust", "spot")
PIXELS = ("background", "leaf", "rust", "spot")
DIAGNOSES = ("bean healthy", "rust", "not healthy", "Soy___Healthy")
LAYOUTS = {
    "stretch": Preprocess(INPUT_WH),
    "letterbox": Preprocess(INPUT_WH, "letterbox"),
    "tiles": Preprocess(INPUT_WH, "letterbox", tile_wh=(80, 56), tile_overlap=0.4),
}


def smooth(rng, count, size_wh):
    return np.array([cv2.resize(rng.normal(0, 2, (4, 6)), size_wh) for _ in range(count)])


def logits(rng):
    return [rng.normal(0, 1.5, (1, len(DIAGNOSES)))]


def yolo(bins, masks=False):
    def outputs(rng):
        # Scores repeat, as INT8's do, so that the order of equal ones is tested too.
        scores = (rng.uniform(0, 1, (1, len(FOUND), PLACES)) ** 6).round(2)
        sides = rng.normal(0, 2, (1, 4 * bins, PLACES)) if bins > 1 else rng.uniform(0.2, 1.5, (1, 4, PLACES))
        return [scores, sides, rng.normal(0, 1, (1, 5, PLACES)), smooth(rng, 5, (16, 8))[None]][: 4 if masks else 2]

    return outputs


def rcnn(masks=False):
    def outputs(rng):
        count = rng.integers(0, 14)
        corners = rng.uniform(-4, INPUT_WH, (count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(2, 30, (count, 2))])
        rows = [np.sort(rng.uniform(0, 1, count))[::-1], boxes, rng.integers(0, len(FOUND), count)]
        return [*rows, smooth(rng, count, (14, 14)).reshape(-1, 14, 14).clip(0, 1)][: 4 if masks else 3]

    return outputs


def pixels(stride, bias=(0, 0, 0, 0)):
    size_wh = (INPUT_WH[0] // stride, INPUT_WH[1] // stride)
    return lambda rng: [(smooth(rng, len(PIXELS), size_wh) + np.reshape(bias, (-1, 1, 1)))[None]]


def boxes_of(kind, **settings):
    return Postprocess(kind, **{"confidence": 0.4, "strides": STRIDES, "nms_iou": 0.45} | settings)


ON_LEAVES = Severity(lesions=(1, 2), leaf=(0,))
OF_LEAF = Postprocess("pixels", severity=Severity(lesions=(2, 3), leaf=(1,), grades=(0.1, 0.5, 0.7)))
CLASSIFIERS = {
    "plain": Postprocess("softmax"),
    "abstaining": Postprocess("softmax", temperature=1.7, unsure_below=0.5),
    "several labels": Postprocess("sigmoid", thresholds=(0.6, 0.7, 0.5, 0.9)),
}
FINDERS = {
    "yolo": (FOUND, boxes_of("yolo"), yolo(bins=4)),
    "yolo without bins": (FOUND, boxes_of("yolo", best_class_only=True), yolo(bins=1)),
    "yolo across classes": (FOUND, boxes_of("yolo", nms_across_classes=True, nms_iou=0.2), yolo(bins=4)),
    "yolo with masks": (FOUND, boxes_of("yolo", severity=ON_LEAVES, confidence=0.6), yolo(bins=3, masks=True)),
    "rcnn": (FOUND, boxes_of("rcnn", nms_across_classes=True, nms_iou=0.1), rcnn()),
    "rcnn with masks": (FOUND, boxes_of("rcnn", severity=ON_LEAVES), rcnn(masks=True)),
    "pixels": (PIXELS, OF_LEAF, pixels(stride=4, bias=(0, 1, -1, -1))),
    "pixels of the frame": (PIXELS, Postprocess("pixels", severity=Severity(lesions=(1, 2, 3))), pixels(stride=1)),
}


def compared(page, models, seed, vote=None):
    """Check one photo. `models` has each one's preprocessing, classes, decoding and outputs. Returns the result."""
    rng = np.random.default_rng(seed)
    bgr = textured(rng, tuple(rng.integers(40, 150, 2).tolist()))
    inputs, script = [], []

    def runner_of(make_outputs):
        def runner(batch):
            for each in batch:
                outputs = [output.astype(np.float32) for output in make_outputs(rng)]
                inputs.append(each)
                script.append([{"data": output, "dims": output.shape} for output in outputs])
                yield outputs

        return runner

    stages = [Stage(classes, preprocess, post, runner_of(outputs)) for preprocess, classes, post, outputs in models]
    expected = (vote.between(stages) if vote else stages[0])(bgr)
    entries = [entry_of(stage.preprocess, stage.postprocess, stage.classes) for stage in stages]
    found = page.call(REPLAY, manifest_text(entries, stages[-1].classes, vote), pixels_for_page(bgr), script)
    assert [each.tobytes() for each in found["inputs"]] == [each.tobytes() for each in inputs]
    assert_same_document(found["document"], expected.to_dict(), tolerance=5e-4)
    assert found["probabilities"] == pytest.approx(expected.probabilities, abs=1e-4)
    if expected.segments:
        assert np.count_nonzero(found["classMap"] != expected.segments.class_map.pixels().ravel()) <= 2
    return expected


def test_every_decoder_is_compared():
    assert {post.kind for post in (*CLASSIFIERS.values(), *(post for _, post, _ in FINDERS.values()))} == set(DECODERS)


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifiers(page, name):
    results = [compared(page, [(LAYOUTS["stretch"], DIAGNOSES, CLASSIFIERS[name], logits)], seed) for seed in range(12)]
    assert len({result.label for result in results}) > 2


@pytest.mark.parametrize("limits", [(0.9, 0.0), (0.0, 0.33)])
def test_a_classifier_abstains_on_strange_colours(page, limits):
    palettes = tuple(tuple(palette_of(textured(np.random.default_rng(n), INPUT_WH)).tolist()) for n in (50, 51))
    post = Postprocess("softmax", colours=Colours(palettes, *limits))
    results = [compared(page, [(LAYOUTS["stretch"], DIAGNOSES, post, logits)], seed) for seed in range(12)]
    assert {result.unsure for result in results} == {True, None}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", FINDERS)
def test_detectors_and_segmenters(page, name, layout):
    results = [compared(page, [(LAYOUTS[layout], *FINDERS[name])], seed) for seed in range(5)]
    assert any(len(result.labels) > 1 for result in results)


def test_a_yolo_keeps_as_many_boxes_of_a_crowd(page):
    def crowd(rng):
        return [rng.uniform(0.5, 1, (1, 3, 2048)), rng.uniform(0.5, 3, (1, 4, 2048))]

    assert len(compared(page, [(LAYOUTS["stretch"], FOUND, boxes_of("yolo", strides=(1,)), crowd)], 0).boxes) == 300


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize(("name", "layout"), [("yolo", "tiles"), ("rcnn with masks", "stretch"), ("pixels", "tiles")])
def test_votes(page, name, layout, weight):
    models = [(LAYOUTS[layout], *FINDERS[name]), (Preprocess((16, 16)), DIAGNOSES, CLASSIFIERS["abstaining"], logits)]
    results = [compared(page, models, seed, Vote(weight, margin=0.3, min_size=0.05)) for seed in range(4)]
    assert any(len(set(result.boxes.class_id)) > 1 and result.votes for result in results)


@pytest.mark.parametrize(
    ("finder", "labels"),
    [
        ((PIXELS, OF_LEAF, pixels(4, bias=(0, 0, -20, -20))), {"bean healthy", "Soy___Healthy"}),
        ((PIXELS, OF_LEAF, pixels(4, bias=(20, 0, 0, 0))), {"unclassifiable"}),
        ((FOUND, boxes_of("rcnn", confidence=1.0), rcnn()), {"unclassifiable"}),
        ((("a", "b", "c"), boxes_of("rcnn", confidence=1.0), rcnn()), {"bean healthy", "Soy___Healthy"}),
    ],
)
def test_a_vote_without_lesions(page, finder, labels):
    models = [(LAYOUTS["letterbox"], *finder), (Preprocess((16, 16)), DIAGNOSES, CLASSIFIERS["plain"], logits)]
    assert {compared(page, models, seed, Vote()).label for seed in range(6)} == labels


def test_masks_have_the_same_polygons_and_the_same_holes(page):
    script = """async (pixels, width, height) => {
      const { Mask } = await import("/runtime/masks.js");
      const mask = new Mask([5, 7, 5 + width, 7 + height], (data) => data.set(pixels));
      return [mask.area, mask.polygons(), mask.filled()];
    }"""
    rng = np.random.default_rng(0)
    for share in np.linspace(0.1, 1, 30):
        patch = rng.uniform(size=rng.integers(1, 20, 2)) < share
        mask = Mask.of(patch, (5, 7))
        area, polygons, filled = page.call(script, patch.astype(np.uint8), *mask.size_wh)
        assert (area, polygons) == (mask.area, [polygon.tolist() for polygon in mask.polygons()])
        outside = cv2.floodFill(np.pad(patch, 1).astype(np.uint8), None, (0, 0), 2)[1][1:-1, 1:-1] == 2
        assert filled.tolist() == (~outside).ravel().tolist()


def test_the_same_names_are_healthy(page):
    names = ["healthy", "Tomato___healthy", "unhealthy", "Not healthy", "non-healthy", "un_healthy", "sain", "healthy2"]
    assert page.call("(names) => names.map(edgeplant.isHealthy)", names) == list(map(is_healthy, names))
