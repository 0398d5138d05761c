"""Loading a bundle, and what it takes and refuses. tests/runtime/engines has what each engine must do."""

import json
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import edgeplant
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.preprocess import Preprocess


def test_a_path_an_array_and_a_turned_photo_agree(bundle_of, leaves, tmp_path):
    bundle, photo = edgeplant.load(bundle_of()), next(leaves.glob("test/rust/*"))
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(photo).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    expected = bundle.predict(cv2.imread(str(photo)))
    for image in (photo, str(photo), tmp_path / "turned.png"):
        assert bundle.predict(image).to_dict() == expected.to_dict() | {"image": str(image)}


@pytest.mark.parametrize("image", [np.zeros((9, 9)), np.zeros((9, 9, 3)), np.zeros((0, 9, 3), np.uint8), None])
def test_what_is_not_a_bgr_frame_is_refused(image, bundle_of):
    with pytest.raises(edgeplant.EdgeplantError, match="Expected a"):
        edgeplant.load(bundle_of()).predict(image)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: m.update(format_version=99), "Upgrade edgeplant"),
        (lambda m: m.pop("classes"), "lacks 'classes'"),
        (lambda m: m["classes"].append("extra"), "lists 5 classes and the model has 4"),
        (lambda m: m["models"][0].update(files=["../model.onnx"]), "outside the bundle"),
        (lambda m: m["models"][0].update(engine="tflite"), "no engine 'tflite'"),
        (lambda m: m["models"][0]["input"].update(size_wh=[64, 64]), "does not fit its model"),
        (lambda m: m["models"][0]["input"].update(dtype="int4"), "input dtype is 'int4'"),
        (lambda m: m["models"][0]["input"].update(layout="NWHC"), "input layout is 'NWHC'"),
        (lambda m: m["models"][0]["input"].update(dtype="float32", layout="NCHW"), "does not fit its model"),
        (lambda m: m["hashes"].update({"model.onnx": "0"}), "does not match its hash"),
    ],
)
def test_a_damaged_bundle_is_refused_by_name(edit, message, bundle_of, tmp_path):
    folder = shutil.copytree(bundle_of(), tmp_path / "bundle")
    manifest = json.loads((folder / "manifest.json").read_text())
    edit(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(edgeplant.EdgeplantError, match=message):
        edgeplant.load(folder)


def test_a_bundle_that_takes_pixels_keeps_the_first_format(bundle_of):
    manifest = json.loads((bundle_of() / "manifest.json").read_text())
    assert manifest["format_version"] == 1
    assert manifest["models"][0]["input"] == {"size_wh": [32, 32], "dtype": "uint8", "layout": "NHWC"}
    assert "input_format" not in manifest["models"][0]


@given(st.integers(1, 300), st.integers(1, 300), st.integers(16, 70), st.integers(16, 70))
def test_preprocessing_gives_rgb_of_the_models_size(width, height, to_width, to_height):
    pixels = Preprocess((to_width, to_height))(np.full((height, width, 3), (10, 20, 200), np.uint8))
    assert pixels.shape == (1, to_height, to_width, 3)
    assert np.abs(pixels - np.array([200, 20, 10])).max() <= 1


@pytest.mark.parametrize("factors", [(4, 4), (4, 1), (1, 4), (2, 2)])
def test_shrinking_up_to_fourfold_is_an_area_average(factors):
    photo = np.random.default_rng(0).integers(0, 256, (128, 192, 3), np.uint8)
    expected = np.asarray(Image.fromarray(photo[..., ::-1]).reduce(factors), int)
    assert np.abs(Preprocess((192 // factors[0], 128 // factors[1]))(photo) - expected).max() <= 1


def test_each_class_of_a_multi_label_model_has_its_own_threshold():
    logits = np.float32([[0.0, 1.0, 3.0, -500]])
    result = Postprocess("sigmoid", (0.4, 0.8, 0.5, 0.5))([[logits]], tuple("abcd"), None)
    np.testing.assert_allclose(result.probabilities, torch.from_numpy(logits[0]).sigmoid(), atol=1e-6)
    assert (result.labels, result.label) == (("c", "a"), "c")
    assert Postprocess("sigmoid", (0.99,) * 4)([[logits]], tuple("abcd"), None).to_dict()["label"] is None


def test_the_runtime_loads_with_numpy_and_opencv_alone():
    code = (
        "import sys, numpy, cv2; before = set(sys.modules); import edgeplant.runtime.benchmark; "
        "print(*{name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["edgeplant"]


def test_a_compiled_model_is_kept_by_content_and_a_spoiled_or_closed_cache_changes_no_answer(
    bundle_of, leaves, tmp_path, monkeypatch
):
    import openvino

    def answer(precision="int8"):
        shutil.copytree(bundle_of("openvino", precision), tmp_path / "bundle", dirs_exist_ok=True)
        return edgeplant.load(tmp_path / "bundle").predict(next(leaves.glob("test/rust/*"))).to_dict()

    monkeypatch.setenv("EDGEPLANT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("edgeplant.runtime.engines.openvino_cache.LEAST_SECONDS", 0)
    first, (kept,) = answer(), (tmp_path / "cache" / "compiled").iterdir()
    with monkeypatch.context() as patch:
        patch.setattr(openvino.Core, "compile_model", None)
        assert answer() == first
    assert answer("fp32") != first
    kept.write_bytes(kept.read_bytes()[:-100])
    assert answer() == first
    monkeypatch.setenv("EDGEPLANT_CACHE", str(kept))  # a file, in which no folder can be made
    assert answer() == first
