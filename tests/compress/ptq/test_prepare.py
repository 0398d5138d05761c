"""Preparing a model for INT8 keeps its float answers, and brings its INT8 answers closer to them."""

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from timm.layers import SqueezeExcite
from timm.models.vision_transformer import Block
from torch import nn

from edgeplant.compress import ptq
from edgeplant.compress.conversion import convert_model
from edgeplant.compress.converters.onnx_layers import gated_first_block, load_unshared
from edgeplant.compress.presets import resolve_calibration
from edgeplant.compress.ptq.statistics import run_each
from edgeplant.compress.ptq.swishes import GATE
from edgeplant.compress.source import ExportSource
from edgeplant.store.model_settings import ExportSettings

WIDTH = 16
INPUTS = list(np.random.default_rng(0).integers(256, size=(24, 16, 16, 3), dtype=np.uint8))
UNEVEN = torch.logspace(0, -2, WIDTH)  # the widest channel reaches a hundred times as far as the narrowest


class InvertedResidual(nn.Module):
    """A mobile block whose inner channels are uneven, and all matter alike to its output."""

    def __init__(self, activation, excitation):
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, stride=2)
        expand = nn.Conv2d(8, WIDTH, 1)
        depthwise = nn.Conv2d(WIDTH, WIDTH, 3, padding=1, groups=WIDTH)
        project = nn.Conv2d(WIDTH, 8, 1)
        for layer, factor in ((expand, UNEVEN * 4), (depthwise, torch.ones(WIDTH))):
            layer.weight.data *= factor[:, None, None, None]
            layer.bias.data *= UNEVEN
        project.weight.data /= UNEVEN.sqrt()[None, :, None, None]
        gate = SqueezeExcite(WIDTH, rd_channels=8) if excitation else nn.Identity()
        self.block = nn.Sequential(expand, activation(), depthwise, activation(), gate, project)
        self.head = nn.Linear(8 * 7 * 7, 32)

    def forward(self, pixels):
        features = self.stem(pixels.permute(0, 3, 1, 2).float() / 128 - 1)
        return self.head((features / 8 + self.block(features)).flatten(1))


class Transformer(nn.Module):
    """One block, after whose layer norms the channels are uneven."""

    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, WIDTH, 4, stride=4)
        self.block = Block(WIDTH, num_heads=2, qkv_bias=True)
        for norm, layer in ((self.block.norm1, self.block.attn.qkv), (self.block.norm2, self.block.mlp.fc1)):
            norm.weight.data /= UNEVEN
            norm.bias.data.normal_(std=0.1)
            layer.weight.data *= 4 * UNEVEN
        self.head = nn.Linear(WIDTH * 16, 32)

    def forward(self, pixels):
        tokens = self.patches(pixels.permute(0, 3, 1, 2).float() / 128 - 1).flatten(2).transpose(1, 2)
        return self.head(self.block(tokens).flatten(1))


DESIGNS = {
    "relu": lambda: InvertedResidual(nn.ReLU, excitation=False),
    "relu6": lambda: InvertedResidual(nn.ReLU6, excitation=False),
    "hard swish": lambda: InvertedResidual(nn.Hardswish, excitation=True),
    "silu": lambda: InvertedResidual(nn.SiLU, excitation=True),
    "transformer": Transformer,
}


@pytest.fixture(scope="module", params=DESIGNS)
def design(request, tmp_path_factory):
    """A network's ONNX file, and torch's outputs for INPUTS."""
    torch.manual_seed(0)
    network = DESIGNS[request.param]().eval()
    path = tmp_path_factory.mktemp("design") / "fp32.onnx"
    pixels = torch.from_numpy(np.stack(INPUTS))
    torch.onnx.export(network, (pixels[:1],), path, opset_version=17, dynamo=False)
    return path, network(pixels).detach().numpy()


def relative_error(outputs, expected):
    return np.linalg.norm(np.concatenate(outputs) - expected) / np.linalg.norm(expected - expected.mean(axis=0))


@pytest.mark.parametrize("swish_kernel", ["separate", "fused", "fixed"])
def test_equalising_keeps_torchs_answers(design, swish_kernel):
    path, expected = design
    calibration = resolve_calibration(ExportSettings(calibration={"rounding": "nearest"}))
    prepared = ptq.prepare(
        load_unshared(path),
        calibration,
        INPUTS,
        in_float=(),
        swish_kernel=swish_kernel,
        weight_levels=127,
        correct_bias=False,
    )
    onnx.checker.check_model(prepared)
    assert relative_error([outputs[0] for outputs in run_each(prepared, INPUTS)], expected) < 2e-3


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino", "litert"])
def test_the_default_int8_is_far_closer_to_torch_than_plain_int8(design, engine, tmp_path):
    path, expected = design
    errors = []
    for changes in ({}, {"equalise": False, "rounding": "nearest", "bias_correction": "none"}):
        settings = ExportSettings(engine=engine, calibration=changes)
        converted = convert_model(ExportSource(None, path), settings, tmp_path, resolve_calibration(settings), INPUTS)
        model = converted.open_on_host()
        errors.append(relative_error([model.run(pixels)[0].copy() for pixels in INPUTS], expected))
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize(
    ("name", "count"), [("mobilenetv3_small_050", 6), ("mobilenetv2_035", 0), ("seresnext26t_32x4d", 0)]
)
def test_only_a_first_block_with_a_gate_stays_in_float(name, count, tmp_path):
    """Those six are the stem, the depthwise layer, the gate's two, the projection, and the next block's expansion."""
    network = timm.create_model(name, features_only=True, out_indices=[2]).eval()
    torch.onnx.export(network, (torch.zeros(1, 3, 32, 32),), tmp_path / "fp32.onnx", opset_version=17, dynamo=False)
    assert len(gated_first_block(onnx.load(tmp_path / "fp32.onnx").graph)) == count


def test_onnx_runtime_has_an_integer_kernel_for_each_layer_that_is_said_to_be_int8(design, tmp_path):
    settings = ExportSettings(engine="onnxruntime")
    converted = convert_model(ExportSource(None, design[0]), settings, tmp_path, resolve_calibration(settings), INPUTS)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
    in_integers = [
        node
        for node in onnx.load(tmp_path / "fused.onnx").graph.node
        if node.op_type in ("QLinearConv", "QGemm", "MatMulIntegerToFloat") and GATE not in node.name
    ]
    assert len(in_integers) == converted.layers_by_precision["int8"] >= 3
