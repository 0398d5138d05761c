"""Large JPEGs, which are decoded at a smaller scale, and folders, which are decoded ahead."""

import json
import shutil
import threading
import time

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import edgeplant
from edgeplant import workflows
from edgeplant.runtime import prefetch
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import PhotoError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.run import changes_from, read_run

SIDES = st.integers(1, 14_000)


@pytest.fixture(scope="module")
def large(leaves, tmp_path_factory):
    """A test split of one noisy 3 megapixel photo for each class, stored on its side."""
    folder, rng, exif = tmp_path_factory.mktemp("large"), np.random.default_rng(0), Image.Exif()
    exif[0x0112] = 6
    for own in (leaves / "test").iterdir():
        rgb = cv2.resize(cv2.imread(str(min(own.iterdir())))[..., ::-1], (2001, 1503))
        (folder / "test" / own.name).mkdir(parents=True)
        noisy = cv2.add(rgb, rng.integers(0, 12, rgb.shape, np.uint8))
        Image.fromarray(np.rot90(noisy)).save(folder / "test" / own.name / "leaf.jpg", exif=exif, quality=90)
    return folder


@given(SIDES, SIDES, st.integers(16, 2048), st.sampled_from(["stretch", "letterbox"]))
def test_a_reduced_decode_keeps_more_than_the_input_shows(width, height, side, resize):
    preprocess = Preprocess((side, side), resize, reduced_jpeg=True)
    factor, shown = preprocess.reduction((width, height)), preprocess.layout((width, height)).windows[0].size_wh
    assert factor == 1 or (min(width, height) >= 720 * factor and width >= 1.5 * factor * shown[0])
    assert factor == 1 or height >= 1.5 * factor * shown[1]


@pytest.mark.parametrize(
    ("settings", "photo_wh", "factor"),
    [({}, (4000, 3000), 4), ({}, (1920, 1080), 1), ({"tile_wh": (2000, 2000)}, (4000, 3000), 1)],
)
def test_which_photos_are_reduced(settings, photo_wh, factor):
    assert Preprocess((640, 640), "letterbox", reduced_jpeg=True, **settings).reduction(photo_wh) == factor


@pytest.mark.parametrize("device", [None, "local"])
def test_predict_and_eval_see_the_same_reduced_photo(device, bundle_of, large):
    bundle = edgeplant.load(bundle_of(precision="fp32"))
    for sample, scored in workflows.evaluate(bundle.folder, large, device=device).rows:
        reduced, whole = (bundle.predict(each).probabilities for each in (sample.path, cv2.imread(str(sample.path))))
        np.testing.assert_allclose(scored.probabilities, reduced, atol=1e-6)
        assert 0 < np.abs(reduced - whole).max() < 0.1


def test_a_bundle_without_the_setting_decodes_in_full(bundle_of, large, tmp_path):
    path, photo = shutil.copytree(bundle_of(), tmp_path / "b") / "manifest.json", next(large.rglob("*.jpg"))
    manifest = json.loads(path.read_text())
    del manifest["models"][0]["preprocess"]["reduced_jpeg"]
    path.write_text(json.dumps(manifest))
    bundle = edgeplant.load(path.parent)
    assert (bundle.predict(photo).probabilities == bundle.predict(cv2.imread(str(photo))).probabilities).all()


def test_so_does_a_run_without_it_which_still_counts_as_the_same_run(run, tmp_path):
    path = shutil.copytree(run.folder, tmp_path / "run") / "recipe.yaml"
    path.write_text(path.read_text().replace("  reduced_jpeg: true\n", ""))
    old = read_run(path.parent).recipe
    assert run.recipe.model.reduced_jpeg and not old.model.reduced_jpeg
    assert changes_from(path.parent, old) == changes_from(path.parent, run.recipe) == []
    assert list(map(str, changes_from(run.folder, old))) == ["model.reduced_jpeg was True and is now False"]


@pytest.mark.parametrize("engine", [name for name, spec in ENGINES.items() if spec.host_stand_in is None])
def test_many_files_come_back_in_order_with_the_unreadable_in_place(engine, bundle_of, leaves, large, tmp_path):
    precision = "int8" if "int8" in ENGINES[engine].precisions else "fp32"
    bundle = edgeplant.load(bundle_of(engine, precision), threads=2)
    photos = [*large.rglob("*.jpg"), *leaves.glob("test/rust/*")]
    (tmp_path / "cut.jpg").write_bytes(photos[0].read_bytes()[:700])
    results = list(bundle.predict_each([tmp_path / "none.jpg", *photos[:3], tmp_path / "cut.jpg", *photos[3:]]))
    assert [index for index, result in enumerate(results) if isinstance(result, PhotoError)] == [0, 4]
    assert [r.to_dict() for r in results[1:4] + results[5:]] == [bundle.predict(photo).to_dict() for photo in photos]


def test_photos_too_large_to_hold_together_are_decoded_one_by_one(large, monkeypatch):
    monkeypatch.setattr(prefetch, "MOST_PIXELS", 5_000_000)
    alone, photos = threading.Lock(), list(large.rglob("*.jpg"))

    def predict(*_):
        assert alone.acquire(blocking=False)
        time.sleep(0.01)
        alone.release()

    assert len(list(prefetch.prefetched(photos, predict, lambda _: 1, 4))) == 4
