"""The translation to LiteRT, held to torch operator by operator. The contracts try whole networks."""

import importlib.util
import json
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

import edgeplant
from edgeplant import EdgeplantError, workflows
from edgeplant.compress.conversion import convert_model
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.compress.onnx_network import OnnxNetwork
from edgeplant.compress.presets import resolve_calibration
from edgeplant.compress.source import ExportSource
from edgeplant.store.model_settings import ExportSettings, ModelSettings
from edgeplant.tasks import get_task
from edgeplant.training.network import Network, Normalise

interpreter = pytest.importorskip("ai_edge_litert.interpreter", reason='LiteRT needs: pip install "edgeplant[litert]"')

PIXELS = np.random.default_rng(0).integers(256, size=(8, 12, 17, 3), dtype=np.uint8)


class Around(Network):
    """A convolution of 8 channels, and then the part under test."""

    output_names = ("output",)

    def __init__(self, part):
        super().__init__()
        self.normalise = Normalise((0.5, 0.4, 0.5), (0.2, 0.3, 0.2))
        self.stem = nn.Conv2d(3, 8, 1)
        self.part = part
        self.head = nn.Identity()

    def forward(self, pixels):
        return self.head(self.part(self.stem(self.normalise(pixels))))


def converted(network, folder, precision, pixels=PIXELS, **calibration):
    export_onnx(network, folder / "source.onnx", pixels[:1])
    chosen = ExportSettings(engine="litert", precision=precision, calibration=calibration)
    source = ExportSource(network, folder / "source.onnx")
    return convert_model(source, chosen, folder, resolve_calibration(chosen), pixels)


def error_of(network, folder, precision, **calibration):
    """The root mean square of the difference from torch, as a share of the output's own."""
    (actual,) = converted(network, folder, precision, **calibration).open_on_host().run(PIXELS[0])
    ((expected,),) = network.infer(PIXELS[:1])
    assert actual.shape == expected.shape
    return np.sqrt(np.mean((actual - expected) ** 2) / np.mean(expected**2))


def with_statistics(norm):
    for values in (norm.weight, norm.bias, *(each for each in norm.buffers() if each.is_floating_point())):
        nn.init.uniform_(values, 0.5, 1.5)
    return norm


def operators_of(model_file):
    loaded = interpreter.Interpreter(str(model_file))
    return Counter(operator["op_name"] for operator in loaded._get_ops_details())


torch.manual_seed(0)
# Each keeps the 8 channels.
PARTS = {
    "grouped": nn.Conv2d(8, 8, 3, padding=1, groups=2),
    "depthwise twice": nn.Sequential(nn.Conv2d(8, 16, (3, 5), 2, (1, 2), groups=8), nn.ReLU6(), nn.Conv2d(16, 8, 1)),
    "transposed": nn.ConvTranspose2d(8, 8, 3, 2, padding=1, output_padding=1),
    "transposed past its reach": nn.ConvTranspose2d(8, 8, 2, 2, output_padding=1),
    "nearest": nn.Upsample(scale_factor=2),
    "bilinear": nn.Upsample((20, 9), mode="bilinear"),
    "aligned": nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
    "gelu": nn.GELU(),
    "silu": nn.SiLU(),
    "hard swish": nn.Hardswish(),
    "hard sigmoid": nn.Hardsigmoid(),
    "leaky": nn.LeakyReLU(0.2),
    "clip": nn.Hardtanh(-0.2, 0.7),
    "softmax": nn.Softmax(1),
    "batch norm": nn.Sequential(nn.ReLU(), with_statistics(nn.BatchNorm2d(8))),
    "group norm": with_statistics(nn.GroupNorm(2, 8)),
    "layer norm": nn.Sequential(with_statistics(nn.LayerNorm(17)), nn.Linear(17, 5)),
    "pad": lambda x: functional.pad(functional.pad(x, (1, 2, 0, 3)), (2, 0), value=0.5),
    "slices": lambda x: torch.cat([x[:, 5:, 1::2, -9:], x[:, :5, ::2, :9]], 1).flip(3),
    "chunks": lambda x: torch.cat([x.chunk(2, 1)[1] + x.chunk(2, 1)[0], x.chunk(2, 1)[0].relu()], 1),
    "gathers": lambda x: x[:, :, [3, 0, -1]] - x[0, 2, 1],
    "shuffle": lambda x: x.reshape(1, 2, 4, 12, 17).transpose(1, 2).reshape(1, 8, 12, 17),
    "reductions": lambda x: (
        x * x.mean((2, 3), keepdim=True).sigmoid() + x.amax(1)[:, None] / (2 + x.sum(2).abs().mean())
    ),
    "attention": lambda x: (x @ x.transpose(2, 3)).softmax(-1) @ x.tanh(),
}


@pytest.mark.parametrize("name", PARTS)
def test_each_operator_gives_what_torch_gives_in_both_precisions(name, tmp_path):
    torch.manual_seed(0)
    network = Around(PARTS[name])
    assert error_of(network, tmp_path, "fp32") < 1e-5
    network.head = nn.Sequential(nn.Conv2d(8, 8, 1), nn.Conv2d(8, 4, 1))  # what follows the last layers stays in float
    assert 0 < error_of(network, tmp_path, "int8", equalise=False, symmetric=name == "clip") < 0.04


@settings(max_examples=40)
@given(
    kind=st.sampled_from(["convolution", "max", "max after relu", "average", "average of the inside"]),
    kernel=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    stride=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    padding=st.tuples(st.integers(0, 2), st.integers(0, 2)),
    option=st.booleans(),
)
def test_windows_lie_where_torch_puts_them(tmp_path_factory, kind, kernel, stride, padding, option):
    if kind == "convolution":
        part = nn.Conv2d(8, 4, kernel, stride, padding, dilation=1 + option)
    else:
        assume(all(2 * pad <= side for pad, side in zip(padding, kernel, strict=True)))
        if kind.startswith("max"):
            part = nn.MaxPool2d(kernel, stride, padding, ceil_mode=option)
        else:
            part = nn.AvgPool2d(kernel, stride, padding, ceil_mode=option, count_include_pad=kind == "average")
    network = Around(nn.Sequential(nn.ReLU(), part) if kind == "max after relu" else part)
    assert error_of(network, tmp_path_factory.mktemp("window"), "fp32") < 1e-5


def test_a_layer_that_is_all_but_dead_keeps_its_bias(tmp_path):
    torch.manual_seed(0)
    network = Around(nn.Sequential(nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1), nn.ReLU(), nn.Conv2d(8, 4, 1)))
    with torch.no_grad():
        network.part[0].weight *= 1e-12
    assert error_of(network, tmp_path, "int8", equalise=False) < 0.02


def test_a_mobile_network_stays_in_integers_and_channels_last_from_end_to_end(tmp_path):
    model = ModelSettings(name="mobilenetv2_100", pretrained=False, stages=2, imgsz=32)
    pixels = np.random.default_rng(0).integers(256, size=(4, 32, 32, 3), dtype=np.uint8)
    result = converted(get_task("classify").network(model, 3), tmp_path, "int8", pixels)
    operators = operators_of(tmp_path / "model.tflite")
    assert result.layers_by_precision["fp32"] == 1  # the stem
    assert (operators["QUANTIZE"], operators["DEQUANTIZE"]) == (1, 2)  # the pixels are one of those
    assert operators.keys().isdisjoint({"TRANSPOSE", "RELU6", "MAXIMUM"})


def test_attention_counts_among_the_layers_that_stay_in_float(tmp_path):
    network = Around(PARTS["attention"])
    network.head = nn.Linear(17, 4)
    assert converted(network, tmp_path, "int8", equalise=False).layers_by_precision == {"int8": 2, "fp32": 2}


def test_a_pruned_and_quantization_aware_run_keeps_its_answers(run, leaves, tmp_path):
    further = {"train.init": run.folder, "model.prune": 0.5, "train.qat": True, "train.epochs": 3, "train.lr": 0.004}
    workflows.train(leaves, tmp_path / "run", further)
    manifest = workflows.export(tmp_path / "run", tmp_path / "bundle", {"export.engine": "litert"})
    assert manifest.export_info.layers_by_precision.keys() == {"int8"}
    assert manifest.gate_result.agreement > 0.9


def test_the_engines_own_notice_stays_off_stdout(bundle_of):
    folder = bundle_of("litert", "int8")
    command = [sys.executable, "-m", "edgeplant", "predict", folder, folder / "reference.jpg", "--json"]
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    assert json.loads(printed)["label"] == json.loads((folder / "reference.json").read_text())["result"]["label"]


def test_a_model_that_came_as_onnx_converts_and_has_a_signature(tmp_path):
    network = Around(nn.Conv2d(8, 4, 3))
    export_onnx(network, tmp_path / "theirs.onnx", PIXELS[:1])
    converted(OnnxNetwork(onnx.load(tmp_path / "theirs.onnx")), tmp_path, "fp32")
    answer = interpreter.Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()(pixels=PIXELS[:1])
    np.testing.assert_allclose(answer["output"], next(network.infer(PIXELS[:1]))[0], atol=1e-5)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize(
    ("part", "cause"),
    [
        (lambda x: x.sin().erf(), "cannot write the ONNX operator Erf, Sin for LiteRT"),
        (nn.Upsample(scale_factor=2, mode="bicubic"), "resizes by cubic"),
        (nn.ReflectionPad2d(1), "does not pad each axis with a constant"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(part, cause, precision, tmp_path):
    with pytest.raises(EdgeplantError, match=f"{cause}.* Try another --engine"):
        converted(Around(part), tmp_path, precision)


def test_without_the_extra_an_export_gives_the_line_that_installs_it(run, cli, monkeypatch, tmp_path):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "ai_edge_litert" else find_spec(name))
    result = cli("export", run.folder, "--engine", "litert", "--out", tmp_path / "bundle", code=1)
    assert 'Run: pip install "edgeplant[litert]"' in result.output
    assert not (tmp_path / "bundle").exists()


@pytest.mark.long
def test_a_search_times_litert_and_its_winner_has_a_reference_photo(leaves, tiny, tmp_path):
    space = {"search.space": {"export.precision": ["fp32", "int8"]}, "search.trials": 2}
    study = workflows.search(leaves, tmp_path, tiny | space | {"train.epochs": 12, "export.engine": "litert"})
    assert [trial.state for trial in study.trials] == ["complete"] * 2
    winner = edgeplant.load(tmp_path / "best")
    expected = json.loads((tmp_path / "best" / "reference.json").read_text())["result"]
    assert winner.manifest.engine == "litert"
    assert winner.predict(tmp_path / "best" / "reference.jpg").label == expected["label"]
