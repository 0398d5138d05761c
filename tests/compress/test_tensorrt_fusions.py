"""Where the Q/DQ nodes of a graph for TensorRT lie, by the rules of NVIDIA's guide and Model Optimizer."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn

from edgeplant.compress.conversion import convert_model
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.compress.presets import resolve_calibration
from edgeplant.compress.source import ExportSource
from edgeplant.runtime.engines import Options, open_engine
from edgeplant.store.model_settings import ExportSettings
from edgeplant.training.network import Network, Normalise
from tests.support.portable import assert_builds_a_plan


class Blocks(Network):
    """One of each pattern, in modules that name their nodes."""

    output_names = ("logits",)

    def __init__(self):
        super().__init__()
        self.normalise = Normalise((0, 0, 0), (1, 1, 1))
        self.stem = nn.Conv2d(3, 16, 3, padding=1)
        self.residual = Residual(nn.Conv2d(16, 16, 3, padding=1))
        self.with_silu = Residual(nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.SiLU()))
        self.depthwise = Residual(nn.Conv2d(16, 16, 3, padding=1, groups=16))
        self.wider = nn.Conv2d(16, 16, 1)
        self.joined = nn.Conv2d(32, 16, 1)
        self.class_head = nn.Sequential(nn.Conv2d(16, 16, 3, groups=16), nn.SiLU())
        self.mixer = Residual(nn.Linear(16, 16))
        self.head = nn.Linear(16, 4)
        self.wider.weight.data *= 8

    def forward(self, pixels):
        maps = self.depthwise(self.with_silu(self.residual(self.stem(self.normalise(pixels)).relu())))
        maps = self.class_head(self.joined(torch.cat([maps, self.wider(maps)], dim=1)))
        return self.head(self.mixer(maps.flatten(2).transpose(1, 2)).mean(dim=1))


class Residual(nn.Module):
    def __init__(self, branch):
        super().__init__()
        self.branch = branch

    def forward(self, maps):
        return maps + self.branch(maps)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fusions")
    torch.manual_seed(0)
    network = Blocks().eval()
    inputs = list(np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8))
    export_onnx(network, folder / "float.onnx", inputs)
    settings = ExportSettings(engine="tensorrt")
    source = ExportSource(network, folder / "float.onnx")
    return network, inputs, convert_model(source, settings, folder / "int8", resolve_calibration(settings), inputs)


@pytest.fixture(scope="module")
def graph(exported):
    return onnx.load(exported[2].folder / "model.onnx").graph


def feeding(graph, name):
    producers = {output: node for node in graph.node for output in node.output}
    (node,) = (node for node in graph.node if node.name == name)
    return [producers[value] for value in node.input if value in producers]


@pytest.mark.parametrize(
    ("node", "kinds"),
    [
        ("/residual/Add", ["DequantizeLinear", "Conv"]),
        ("/with_silu/Add", ["DequantizeLinear", "Mul"]),
        ("/depthwise/Add", ["DequantizeLinear", "DequantizeLinear"]),
        ("/mixer/branch/Add", ["MatMul"]),
        ("/mixer/Add", ["Transpose", "Add"]),
        ("/class_head/class_head.0/Conv", ["Conv"]),
    ],
)
def test_only_what_fuses_is_left_unrounded(graph, node, kinds):
    assert [each.op_type for each in feeding(graph, node)] == kinds


def test_a_value_that_feeds_a_convolution_and_a_concat_has_one_scale(graph):
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    beside, after = (stored[feeding(graph, name)[0].input[1]] for name in ("/wider/Conv", "/joined/Conv"))
    assert beside == after


def test_the_graph_is_sound_answers_like_torch_and_builds(exported):
    network, inputs, converted = exported
    onnx.checker.check_model(converted.folder / "model.onnx")
    ((expected,),) = network.infer(inputs[:1])
    np.testing.assert_allclose(converted.open_on_host().run(inputs[0])[0], expected, atol=0.02)
    assert_builds_a_plan(converted.folder / "model.onnx", "int8")


def test_version_8_gets_its_scales_in_fp32_and_version_11_the_same_graph_in_fp16(exported, graph):
    _, inputs, converted = exported
    in_fp16 = converted.folder / "model-fp16.onnx"
    onnx.checker.check_model(in_fp16, full_check=True)
    halved = onnx.load(in_fp16).graph
    assert onnx.TensorProto.FLOAT16 not in {tensor.data_type for tensor in graph.initializer}
    assert onnx.TensorProto.FLOAT not in {tensor.data_type for tensor in halved.initializer}
    for node in graph.node:  # so no cast has come between layers that fuse
        if node.op_type in ("Conv", "Add", "QuantizeLinear"):
            assert [each.name for each in feeding(halved, node.name)] == [
                each.name for each in feeding(graph, node.name)
            ]
    engine = open_engine("onnxruntime", in_fp16, threads=1, options=Options(exact=True))
    np.testing.assert_allclose(engine.run(inputs[0])[0], converted.open_on_host().run(inputs[0])[0], atol=0.005)
