"""What a bundle holds for an app: the portable model, and the reference photo."""

import json
import shutil

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image, ImageOps

import edgeplant
from edgeplant.compress.conversion import convert_model
from edgeplant.compress.converters.onnx_layers import weighted_nodes
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.compress.portable import portable_model
from edgeplant.compress.presets import resolve_calibration
from edgeplant.compress.source import ExportSource
from edgeplant.pipeline.model_io import load_run
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.model_settings import ExportSettings


def as_an_app(model, rgb):
    return onnxruntime.InferenceSession(model).run(["probabilities"], {"photo": np.asarray(rgb)[None]})[0][0]


@pytest.mark.parametrize(("engine", "precision"), [("onnxruntime", "int8"), ("litert", "fp32")])
def test_an_app_gets_the_stored_answer_from_the_reference_photo(engine, precision, run, bundle_of, cli, tmp_path):
    out = tmp_path / "bundle"
    printed = cli("export", run.folder, "--engine", engine, "--portable", "--out", out).output
    manifest = read_manifest(out)
    check = manifest.provenance["portable"]
    assert (check["precision"], check["photos"], check["sizes"]) == (precision, 32, 4)
    assert check["agreement"] == 1 if engine == "onnxruntime" else check["agreement"] > 0.9
    assert f"portable.onnx: {precision}" in printed
    assert manifest.size_bytes(out) == (out / manifest.models[0].files[0]).stat().st_size

    expected = json.loads((out / "reference.json").read_text())
    upright = ImageOps.exif_transpose(Image.open(out / "reference.jpg"))
    probabilities = as_an_app(out / "portable.onnx", upright)
    assert probabilities == pytest.approx(list(expected["portable"]["probabilities"].values()), abs=0.01)
    assert manifest.classes[probabilities.argmax()] == expected["result"]["label"]

    shutil.move(out / "portable.onnx", tmp_path)  # into the app
    assert edgeplant.load(out).predict(out / "reference.jpg").label == expected["result"]["label"]


def test_the_reference_photo_is_small_and_tells_a_wrong_resize_from_the_right_one(bundle_of):
    folder = bundle_of("onnxruntime", "fp32")
    bundle = edgeplant.load(folder)
    expected = json.loads((folder / "reference.json").read_text())["result"]
    assert bundle.predict(folder / "reference.jpg").to_dict()["probabilities"] == expected["probabilities"]
    assert (folder / "reference.jpg").stat().st_size < 10_000
    assert dict(Image.open(folder / "reference.jpg").getexif()) == {274: 6}  # its orientation, and nothing else

    def distance_from_the_inputs(bgr, antialias):
        pixels = Preprocess((32, 32), antialias=antialias)(bgr).astype(int)
        return np.abs(np.load(folder / "references.npz")["inputs"] - pixels).mean(axis=(1, 2, 3)).min()

    upright = cv2.imread(str(folder / "reference.jpg"))
    sideways = cv2.imread(str(folder / "reference.jpg"), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    right = distance_from_the_inputs(upright, antialias=True)
    assert distance_from_the_inputs(upright, antialias=False) > 1.3 * right
    assert distance_from_the_inputs(sideways, antialias=True) > 2 * right


def test_a_layer_left_in_float_stays_so_in_an_app_with_default_options(run, leaves, tmp_path):
    trained = load_run(run)
    inputs = [trained.preprocess(cv2.imread(str(path)))[0] for path in sorted(leaves.glob("train/*/*"))[::10]]
    export_onnx(trained.network, tmp_path / "fp32.onnx", inputs[:1])
    floats = [weighted_nodes(onnx.load(tmp_path / "fp32.onnx").graph)[1].name]
    settings = ExportSettings()
    source = ExportSource(trained.network, tmp_path / "fp32.onnx")
    converted = convert_model(source, settings, tmp_path, resolve_calibration(settings), inputs, floats)
    model = portable_model(onnx.load(tmp_path / "model.onnx"), trained.classes, trained.preprocess, trained.postprocess)
    result = trained.postprocess([converted.open_on_host().run(inputs[0])], trained.classes, None)
    np.testing.assert_allclose(as_an_app(model.SerializeToString(), inputs[0]), result.probabilities, rtol=1e-4)
