"""From a photo's file to its result, a browser must answer as the Python runtime does."""

import dataclasses

import cv2
import numpy as np
import pytest
from PIL import Image

import edgeplant
from edgeplant.data.synthetic import CLASSES, draw_leaf
from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.files import sha256_of
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.selftest.onnx_writer import ELEMENT_TYPES, OnnxWriter
from tests.support.js_parity import PREDICT_FILES, entry_of, store_references
from tests.support.released import for_each, release_of

LEAST_AGREEMENT = 0.995
SIDE = 48
TOUCHY_CLASSES = tuple(f"class {number}" for number in range(20))
# How phones save: each with a size, an orientation and a subsampling. The last two shrink by 2 as they are decoded.
LARGE = [((4032, 3024), 6, "4:2:0"), ((4000, 3000), 1, "4:2:2"), ((2001, 1501), 8, "4:2:0"), ((1920, 1440), 3, "4:4:4")]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """200 drawn leaves with grain, of every orientation, as JPEG and a few as PNG."""
    folder = tmp_path_factory.mktemp("photos")
    rng = np.random.default_rng(0)
    grain = rng.integers(0, 40, (504, 504, 3), np.uint8)
    small = [(tuple(rng.integers(40, 330, 2).tolist()), 1 + number % 8, "4:2:0") for number in range(200 - len(LARGE))]
    for number, (size_wh, orientation, subsampling) in enumerate([*LARGE, *small]):
        bgr = cv2.resize(draw_leaf(CLASSES[number % 4], rng), size_wh)
        tiled = cv2.copyMakeBorder(grain, 0, size_wh[1], 0, size_wh[0], cv2.BORDER_WRAP)
        exif = Image.Exif()
        exif[0x0112] = orientation
        picture = Image.fromarray(cv2.add(bgr, tiled[: size_wh[1], : size_wh[0]])[..., ::-1])
        suffix = ".png" if number % 25 == 24 else ".jpg"
        picture.save(folder / f"{number:03}{suffix}", exif=exif, quality=90, subsampling=subsampling)
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def touchy(tmp_path_factory):
    """A classifier whose label turns on the last bit of its pixels: it weighs their remainders by 4 at random."""
    folder = tmp_path_factory.mktemp("touchy")
    weights = np.random.default_rng(0).normal(0, 0.02, (SIDE * SIDE * 3, len(TOUCHY_CLASSES)))
    graph = OnnxWriter()
    remainders = graph.node("Mod", "pixels", graph.constant(np.array(4, np.uint8)))
    row = graph.node("Flatten", graph.node("Cast", remainders, to=ELEMENT_TYPES["float32"]))
    graph.node("MatMul", row, graph.constant((weights - weights.mean(axis=0)).astype(np.float32)), output="logits")
    model = graph.model({"pixels": (1, SIDE, SIDE, 3)}, {"logits": (1, len(TOUCHY_CLASSES))}, opset=17)
    (folder / "model.onnx").write_bytes(model)
    post = Postprocess("softmax", temperature=1.3, unsure_below=0.2)
    entry = entry_of(Preprocess((SIDE, SIDE), reduced_jpeg=True), post)
    hashes = {"model.onnx": sha256_of(folder / "model.onnx")}
    manifest = Manifest("classify", TOUCHY_CLASSES, (entry,), (SIDE, SIDE), hashes)
    store_references(folder, manifest, draw_leaf("rust", np.random.default_rng(0)))
    return folder


def agreement(page, folder, photos):
    """For each photo, whether its label, its labels and its flaw are Python's."""
    found = page.call(PREDICT_FILES, page.serve(folder), list(map(page.serve, photos)), {})
    expected = [result.to_dict() for result in edgeplant.load(folder).predict_each(photos)]
    keys = ("label", "labels", "flaw")
    return np.array([all(a.get(key) == b.get(key) for key in keys) for a, b in zip(found, expected, strict=True)])


def test_the_touchy_model_notices_another_resize_and_another_jpeg_scale(touchy, photos):
    bundle = edgeplant.load(touchy)

    def share_changed(some, **settings):
        model = dataclasses.replace(bundle.model, preprocess=dataclasses.replace(bundle.model.preprocess, **settings))
        other = Bundle(touchy, manifest=dataclasses.replace(bundle.manifest, models=(model,)))
        return np.mean([bundle.predict(photo).labels != other.predict(photo).labels for photo in some])

    assert share_changed(photos[-40:], antialias=False) > 0.5
    assert share_changed(photos[2 : len(LARGE)], reduced_jpeg=False) == 1


def test_a_browser_gives_pythons_labels(each_page, touchy, photos):
    same = agreement(each_page, touchy, photos)
    assert same.mean() >= LEAST_AGREEMENT
    assert same[: len(LARGE)].all()


@pytest.mark.slow
def test_a_trained_int8_bundle_gives_pythons_labels(each_page, bundle_of, photos):
    assert agreement(each_page, bundle_of(), photos[2:]).mean() >= LEAST_AGREEMENT


@for_each("folder", "study/best", "segment", "vote", "instances")
def test_released_bundles_give_pythons_labels(page, folder):
    assert agreement(page, folder, sorted((release_of(folder) / "photos").iterdir())[:1]).all()
