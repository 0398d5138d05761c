import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from edgeplant import EdgeplantError, workflows
from edgeplant.compress.conversion import convert_model
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.compress.presets import resolve_calibration
from edgeplant.compress.source import ExportSource
from edgeplant.compress.techniques.distillation import Teacher, distilling
from edgeplant.compress.techniques.mixed_precision import fewest, ranked_layers
from edgeplant.compress.techniques.pruning import shrink_to
from edgeplant.compress.techniques.qat import quantization_aware
from edgeplant.pipeline.model_io import load_run, new_network
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.store.model_settings import ExportSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import read_run
from edgeplant.tasks import get_task
from edgeplant.training.loop import TrainSpec

PIXELS = torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def widths_of(network):
    layers = torch.nn.Conv2d | torch.nn.Linear
    return {name: len(module.weight) for name, module in network.named_modules() if isinstance(module, layers)}


def built(name, task="classify", **model):
    settings = {"name": name, "pretrained": False, "stages": 2, "imgsz": 32} | model
    return new_network(get_task(task), Recipe().changed({"model": settings}), "abc").eval()


@pytest.mark.parametrize(
    ("name", "task"),
    [
        *((name, "classify") for name in ("resnet18", "mobilenetv3_small_100", "efficientnet_lite0")),
        *(
            (name, "segment")
            for name in ("unet-resnet18", "unet-mobilenetv2_100", "unet", "unet-small", "fdunet-lrsa", "attention-unet")
        ),
    ],
)
def test_a_pruned_network_is_narrow_in_whole_blocks_and_loads_again(name, task):
    whole, pruned = built(name, task), built(name, task, prune=0.5)
    before, after = widths_of(whole), widths_of(pruned)
    assert all(count % 8 == 0 or count == before[layer] for layer, count in after.items())
    assert sum(p.numel() for p in pruned.parameters()) < 0.45 * sum(p.numel() for p in whole.parameters())
    shrink_to(whole, pruned.state_dict())
    whole.load_state_dict(pruned.state_dict())
    assert torch.equal(whole(PIXELS), pruned(PIXELS))


def test_pruning_distillation_and_qat_give_an_ordinary_run(run, leaves, tmp_path, cli):
    flags = ["--init", run.folder, "--prune", 0.5, "--teacher", run.folder, "--imgsz", 24, "--epochs", 6, "--lr", 0.004]
    cli("train", leaves, "--out", tmp_path / "half", *flags, "--batch-size", 16)
    further = {"train.init": tmp_path / "half", "train.qat": True, "train.epochs": 1, "train.lr": 1e-4}
    aware = workflows.train(leaves, tmp_path / "aware", further)
    assert set(widths_of(load_run(aware).network).values()) == {32, 4}
    assert read_run(tmp_path / "half").unexported_val.metrics["accuracy"] > 0.5
    manifest = workflows.export(aware.folder, tmp_path / "bundle")
    assert manifest.gate["agreement"] > 0.8 and str(tmp_path) not in str(manifest.provenance)
    for settings, message in (
        (further | {"model.prune": 0.25}, "cannot be less"),
        ({"train.distill": 0.5}, "needs a --teacher"),
        ({"model": "convnext_atto", "model.pretrained": False, "model.prune": 0.5}, "can be pruned"),
    ):
        with pytest.raises(EdgeplantError, match=message):
            workflows.train(leaves, tmp_path / "refused", settings)


@pytest.mark.parametrize("shape", [(5, 3), (5, 3, 4, 4)])
def test_the_distillation_loss_is_hintons(shape):
    ours, theirs = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    teacher = Teacher(torch.nn.Identity(), [2, 0, 1], None, False)
    loss = distilling(TrainSpec(None, None, lambda network, x: network(x).sum() * 0 + 1), teacher, 0.75, 2.0).loss
    wanted, said = (theirs[:, [2, 0, 1]] / 2).softmax(1), (ours / 2)
    expected = 4 * (functional.cross_entropy(said, wanted) - functional.cross_entropy(wanted.log(), wanted))
    assert loss(lambda x: x, ours, theirs).item() == pytest.approx(0.75 * expected.item() + 0.25, rel=1e-4)


def test_qat_rounds_as_torch_does_and_leaves_no_trace():
    layer, inputs = torch.nn.Linear(20, 3), torch.randn(6, 20)
    weight = torch.fake_quantize_per_channel_affine(
        layer.weight, layer.weight.detach().abs().amax(1) / 63, torch.zeros(3, dtype=torch.int32), 0, -63, 63
    )
    expected = functional.linear(
        torch.fake_quantize_per_tensor_affine(inputs, inputs.abs().max().item() / 127, 0, -127, 127), weight, layer.bias
    )
    before = layer(inputs)
    with quantization_aware(layer):
        assert torch.allclose(layer(inputs), expected, atol=1e-5)
    assert torch.equal(layer(inputs), before) and set(layer.state_dict()) == {"weight", "bias"}


@pytest.mark.parametrize("engine", [name for name, spec in ENGINES.items() if "int8" in spec.precisions])
def test_the_layer_that_int8_ruins_ranks_first_and_is_whole_again_in_float(engine, tmp_path):
    network, inputs = built("resnet18", stages=1), list(PIXELS.numpy())
    block, source = network.backbone.layer1[1], tmp_path / "fp32.onnx"
    with torch.no_grad():  # one channel a thousand times its neighbours, which the next layer undoes
        block.bn2.weight.fill_(3)
        block.bn1.weight[0], block.bn1.bias[0] = 1000, 1000
        block.conv2.weight[:, 0] /= 1000
    export_onnx(network, source, inputs)
    settings = ExportSettings(engine=engine, calibration={"equalise": False, "rounding": "nearest"})
    calibration = resolve_calibration(settings)
    ranked = ranked_layers(source, calibration, inputs)
    assert {name.split("/")[-2] for name in ranked[:2]} == {"conv1", "conv2"} and "layer1.1" in ranked[0]
    errors, floats = [], []
    for kept in ((), ranked[:2]):
        folder = tmp_path / f"{len(kept)}-in-float"
        converted = convert_model(ExportSource(network, source), settings, folder, calibration, inputs, kept)
        errors.append(np.abs(converted.open_on_host().run(inputs[0])[0] - next(network.infer(inputs))[0]).max())
        floats.append(converted.layers_by_precision.get("fp32", 0))
    assert errors[1] < errors[0] / 3 and floats[1] == floats[0] + 2
    assert set(ranked) < {node.name for node in onnx.load(source).graph.node}


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
def test_only_nncf_clips_a_depthwise_layers_input_by_channel(engine, tmp_path):
    """A photo of one colour excites some channels only, so each channel's mean extreme is far below its highest."""
    torch.manual_seed(0)
    inputs = [np.full((32, 32, 3), colour, np.uint8) for colour in PIXELS[0, 0, :16].numpy()]
    export_onnx(built("mobilenetv2_100", stages=1), source := tmp_path / "fp32.onnx", inputs)
    calibration = resolve_calibration(ExportSettings(engine=engine, calibration={"method": "average"}))
    assert ("conv_dw" in ranked_layers(source, calibration, inputs)[0]) == (engine == "openvino")


def test_qat_can_clip_a_depthwise_layers_input_by_channel():
    layer = torch.nn.Conv2d(2, 2, 1, groups=2, bias=False)
    torch.nn.init.ones_(layer.weight)
    with quantization_aware(layer, by_channel=True):
        whole, clipped = (layer(torch.tensor([[1.0, 10.0], [3.0, 30.0]])[..., None, None]) for _ in range(2))
    assert whole[1].flatten().tolist() == pytest.approx([3, 30], abs=30 / 255)
    assert clipped[1].flatten().tolist() == pytest.approx([2, 20])


@given(st.integers(1, 40), st.integers(1, 30))
def test_the_fewest_that_pass_are_found_in_few_tries(enough, most):
    tried = []
    assert fewest(lambda count: tried.append(count) or count >= enough, most) == (enough if enough <= most else None)
    assert len(tried) <= 10 and len(set(tried)) == len(tried)
