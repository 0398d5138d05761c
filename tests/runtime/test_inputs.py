"""The forms in which Python hands over photos, and what a result does with its own."""

import io
import json
import pickle

import cv2
import numpy as np
import pytest
from PIL import Image

import edgeplant
from edgeplant import EdgeplantError, PhotoError


@pytest.fixture(scope="module")
def model(bundle_of):
    return edgeplant.load(bundle_of())


@pytest.fixture
def photo(leaves, tmp_path):
    """A PNG, which every library decodes alike, stored on its side."""
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = Image.open(min(leaves.glob("test/rust/*"))).crop((0, 0, 128, 100))
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    return tmp_path / "turned.png", np.array(upright)


def test_every_form_of_a_photo_gives_the_same_answer_and_picture(model, photo):
    path, rgb = photo
    expected = model.predict(rgb[..., ::-1])

    def forms():
        contents = path.read_bytes()
        return [path, contents, io.BytesIO(contents), Image.open(path), Image.fromarray(rgb).convert("RGBA"), rgb]

    results = [*(model.predict(form, rgb=True) for form in forms()), *model.predict_each(iter(forms()), rgb=True)]
    assert len(results) == 12
    for result in results:
        assert (result.probabilities == expected.probabilities).all()
        assert result.plot() == expected.plot()
    assert (model.predict(rgb).probabilities != expected.probabilities).any()


def test_a_picture_has_the_photos_own_colours(model, photo):
    _, rgb = photo
    picture = np.array(model.predict(rgb, rgb=True).plot())
    assert picture[-500:].mean(axis=(0, 1)) == pytest.approx(rgb.mean(axis=(0, 1)), abs=1)  # below the caption
    bare = model.predict_frame(rgb[..., ::-1])
    assert (np.array(bare.plot(rgb, rgb=True)) == picture).all()
    with pytest.raises(EdgeplantError, match=r"plot\(photo\)"):
        bare.plot()


def test_a_lone_photo_or_folder_is_not_taken_apart(model, photo, leaves):
    path, rgb = photo
    for lone in (str(path), path.read_bytes(), rgb, Image.open(path)):
        (result,) = model.predict_each(lone)
        assert result.labels
    assert len(list(model.predict_each(str(leaves / "test/rust")))) == 10
    assert len(list(model.predict_each(np.stack([rgb, rgb])))) == 2


def test_what_cannot_be_read_is_an_error_in_its_place(model, photo):
    path, _ = photo
    cut = Image.open(io.BytesIO(path.read_bytes()[:500]))
    as_text = io.TextIOWrapper(io.BytesIO(path.read_bytes()), "utf-8")
    *errors, result = model.predict_each([b"text", cut, as_text, None, np.zeros((9, 9)), "none.jpg", path])
    assert all(isinstance(error, PhotoError) for error in errors)
    assert json.loads(json.dumps(errors[-1].to_dict())) == {"image": "none.jpg", "error": "No such file or directory"}
    assert result.image == str(path)


def test_a_buffer_that_is_filled_again_gives_each_frames_answer(model, leaves):
    frames = [cv2.imread(str(min(folder.iterdir()))) for folder in sorted(leaves.glob("test/*"))]

    def camera():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    for result, frame in zip(list(model.predict_each(camera())), frames, strict=True):
        assert result.plot() == model.predict(frame).plot()


@pytest.mark.parametrize(("level", "flaw"), [(0, "dark"), (20, "dark"), (128, "blurred"), (255, "glare")])
def test_a_photo_that_shows_nothing_is_unusable(level, flaw, model):
    noise = np.random.default_rng(0).normal(0, 1, (480, 640, 3))
    pixels = (level + noise).clip(0, 255).astype(np.uint8)
    for form in (pixels, cv2.imencode(".jpg", pixels)[1].tobytes()):
        result = model.predict(form)
        unchecked = model.predict(form, check_quality=False).to_dict()
        assert unchecked["label"] in model.classes
        assert result.to_dict() == unchecked | {"label": "unusable", "confidence": 0, "labels": [], "flaw": flaw}
        assert repr(result) == f"<Result: unusable: {flaw}>"


def test_a_pale_leaf_keeps_its_answer_beside_the_verdict(model, photo):
    _, rgb = photo
    assert model.predict(rgb, rgb=True).flaw is None
    pale = 160 + rgb // 3
    pale[: len(pale) // 4] = 255
    result = pickle.loads(pickle.dumps(model.predict(pale)))
    assert result.to_dict() == model.predict_frame(pale).to_dict() | {"flaw": "glare"}
    assert repr(result).endswith("check the photo: glare>")


def test_conf_holds_for_one_call(model, photo):
    path, _ = photo
    confidence = model.predict(path).confidence
    assert model.predict(path, conf=(1 + confidence) / 2).label == "unsure"
    assert next(model.predict_each([path], conf=(1 + confidence) / 2)).label == "unsure"
    assert model.predict(path, conf=confidence / 2).label == model.predict(path).label != "unsure"
    with pytest.raises(EdgeplantError, match="at most 1"):
        model.predict(path, conf=25)
