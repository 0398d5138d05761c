import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgeplant
from edgeplant import workflows
from edgeplant.pipeline.model_io import load_run
from edgeplant.runtime import illumination
from edgeplant.runtime.photos import find_photos, read_photo
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.model_settings import TrainSettings
from edgeplant.store.run import read_run
from edgeplant.tasks.classify.adaptation_spec import recoloured
from edgeplant.training.augment import augment, flips_and_light, steps_for
from edgeplant.training.field_effects import leaf_share
from tests.support.pictures import texture


def apart(first, second):
    return np.abs(first.astype(float) - second).mean()


def test_each_correction_undoes_its_own_kind_of_light():
    leaf = texture(0, (-20, 20, -30))
    cast, shaded = (
        (leaf * gain).astype(np.uint8) for gain in (np.array([1.1, 1, 0.85]), np.linspace(0.4, 1, 96)[:, None])
    )
    assert np.ptp(illumination.grey_world(cast).mean(axis=(0, 1))) < 1
    assert apart(illumination.grey_world(cast), illumination.grey_world(leaf)) < apart(cast, leaf) / 4
    assert apart(illumination.retinex(shaded), illumination.retinex(leaf)) < apart(shaded, leaf) / 3
    flat = cv2.cvtColor(grey := leaf[..., 1] // 4 + 90, cv2.COLOR_GRAY2RGB)
    assert np.array_equal(illumination.clahe(flat, 4)[..., 0], cv2.createCLAHE(2.0, (4, 4)).apply(grey))


@given(
    st.integers(1, 300), st.integers(1, 300), st.sampled_from([0, 128, 255]), st.sampled_from(["stretch", "letterbox"])
)
def test_any_photo_can_be_corrected(width, height, level, resize):
    inputs = Preprocess((48, 32), resize, grey_world=True, retinex=True, clahe=8)(
        np.full((height, width, 3), level, np.uint8)
    )
    assert inputs.shape == (1, 32, 48, 3) and inputs.dtype == np.uint8


def test_the_bundle_corrects_as_training_did(leaves, tiny, tmp_path, cli):
    flags = [f"--set={key}={value}" for key, value in tiny.items()]
    cli(
        "train",
        leaves,
        "--out",
        tmp_path / "run",
        *flags,
        "--epochs",
        1,
        "--clahe",
        4,
        "--retinex",
        "--grey-world",
        "--augment-preset",
        "field",
    )
    workflows.export(
        tmp_path / "run", tmp_path / "bundle", {"export.precision": "fp32", "confidence.temperature": False}
    )
    bundle, photo = edgeplant.load(tmp_path / "bundle"), read_photo(find_photos(leaves)[0])
    assert bundle.model.preprocess == Preprocess((32, 32), grey_world=True, retinex=True, clahe=4, reduced_jpeg=True)
    trained = load_run(read_run(tmp_path / "run")).stage()
    assert bundle.predict(photo).probabilities == pytest.approx(trained(photo).probabilities, abs=1e-4)


def test_recolouring_moves_a_batch_to_the_target_and_keeps_its_photos_apart():
    batch, like = np.stack([texture(0, (20, 0, -20)), texture(0, (-20, 0, 20))]), texture(0, (-40, 30, -40))
    moved = recoloured(batch, [like, like])
    assert apart(moved.mean(axis=0), like) < 5 and apart(*moved) > 0.7 * apart(*batch)


def test_clutter_goes_behind_a_leaf_on_a_plain_backdrop_and_nowhere_else():
    inside = cv2.circle(np.zeros((96, 96), np.uint8), (48, 48), 30, 1, cv2.FILLED)
    photo = np.where(inside[..., None], texture(1, (-50, 20, -70)), np.uint8(150))
    assert apart(leaf_share(photo), inside) < 0.03 and leaf_share(texture(1, (-50, 20, -70))) is None
    (changed,) = augment([{"Clutter": {"p": 1}}], [photo], 0)
    assert np.array_equal(changed[36:60, 36:60], photo[36:60, 36:60]) and apart(changed[:10], photo[:10]) > 20
    steps = steps_for(TrainSettings(augment_preset="field"), flips_and_light((96, 96)), whole_photos=True)
    assert np.array_equal(*(augment(steps, [photo] * 8, seed=3) for _ in range(2)))
