"""Plain ONNX files, whose bundles must answer as the networks that they were exported from."""

import shlex

import cv2
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

from edgeplant.runtime.bundle import Bundle
from edgeplant.runtime.manifest import read_manifest

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of the exporter that most files come from
CONFIG = timm.get_pretrained_cfg("test_resnet")
AS_TRAINED = (
    *("--resize", "crop", "--crop-pct", CONFIG.crop_pct, "--interpolation", CONFIG.interpolation),
    *("--mean", list(CONFIG.mean), "--std", list(CONFIG.std)),
)


class Wrapped(nn.Module):
    def __init__(self, model, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.model, self.before, self.after = model, before, after

    def forward(self, x):
        return self.after(self.model(self.before(x)))


def save(model, path, shape=(1, 3, 64, 64), **options):
    torch.onnx.export(model.eval(), (torch.zeros(shape),), path, dynamo=False, input_names=["x"], **options)
    return path


def test_a_classifier_gives_the_logits_of_timms_pipeline(export, timm_model, tmp_path, logits_of, timm_logits):
    any_size = {"x": {0: "batch", 2: "height", 3: "width"}}
    file = save(timm_model, tmp_path / "model.onnx", dynamic_axes=any_size, opset_version=11)
    assert "--imgsz" in export(file, code=1).stderr
    export(file, "--imgsz", 64, *AS_TRAINED)
    np.testing.assert_allclose(logits_of(tmp_path / "bundle"), timm_logits, atol=1e-4)


@pytest.mark.parametrize("engine", ["onnxruntime", "litert", pytest.param("openvino", marks=pytest.mark.slow)])
def test_a_classifier_in_the_manner_of_keras_keeps_its_score_in_int8(engine, cli, timm_model, leaves, tmp_path):
    model = Wrapped(timm_model, before=lambda x: x.permute(0, 3, 1, 2), after=lambda x: x.softmax(dim=1))
    file = save(model, tmp_path / "model.onnx", shape=(1, 64, 64, 3))
    flags = ("--engine", engine, "--max-drop", 7, "--set", "export.calibration.samples=24")
    cli("export", file, "--data", leaves, *AS_TRAINED, *flags, "--out", tmp_path / "bundle")
    manifest = read_manifest(tmp_path / "bundle")
    assert manifest.gate_result.exported > 0.85
    assert manifest.export_info.layers_by_precision["int8"] > 10


def test_a_model_that_takes_bgr_stops_with_the_flag_for_that(export, timm_model, tmp_path, logits_of, timm_logits):
    file = save(Wrapped(timm_model, before=lambda x: x.flip(1)), tmp_path / "model.onnx")
    flags = shlex.split(export(file, *AS_TRAINED, code=1).stderr.splitlines()[-2])
    assert flags == ["--color", "bgr"]
    export(file, *AS_TRAINED, *flags)
    np.testing.assert_allclose(logits_of(tmp_path / "bundle"), timm_logits, atol=1e-4)


def test_files_that_cannot_be_read_say_why(export, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(b"\x08\x07garbage")
    assert "is damaged" in export(tmp_path / "cut.onnx", code=1).stderr
    grey = save(nn.Conv2d(1, 2, 1), tmp_path / "grey.onnx", shape=(1, 1, 8, 8))
    assert "colour photos" in export(grey, code=1).stderr
    table = save(nn.Flatten(2), tmp_path / "table.onnx", shape=(1, 3, 8, 8))
    assert "gives an output of the shape (1, 3, 64)" in export(table, code=1).stderr
    assert "does not exist" in export(tmp_path / "absent.onnx", code=1).stderr


def test_a_segmenter_of_one_sigmoid_marks_the_pixels_that_torch_does(cli, tmp_path):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    model = nn.Sequential(nn.Conv2d(3, 1, 3, padding=1), nn.Sigmoid())
    nn.init.zeros_(model[0].bias)
    for split, count in (("train", 4), ("val", 3)):
        for folder in ("images", "masks"):
            (tmp_path / "data" / folder / split).mkdir(parents=True)
        for number in range(count):
            rgb = rng.integers(256, size=(32, 48, 3), dtype=np.uint8)
            mask = model(torch.from_numpy(rgb).permute(2, 0, 1) / 127.5 - 1)[0].detach().numpy() > 0.5
            Image.fromarray(rgb).save(photo := tmp_path / "data" / "images" / split / f"{split}{number}.png")
            cv2.imwrite(str(tmp_path / "data" / "masks" / split / photo.name), mask.astype(np.uint8) * 255)
    file = save(model, tmp_path / "model.onnx", shape=(1, 3, 32, 48))
    command = ("export", file, "--data", tmp_path / "data", "--precision", "fp32", "--out", tmp_path / "bundle")
    cli(*command, "--mean", 0.5, "--std", 0.5)
    np.testing.assert_array_equal(Bundle(tmp_path / "bundle").predict(photo).segments.class_map.pixels(), mask)
