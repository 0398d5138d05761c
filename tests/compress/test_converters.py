"""What is particular to each engine's converter and presets. tests/runtime/engines has the contract that all keep."""

from collections import Counter
from dataclasses import replace

import cv2
import onnx
import onnxruntime
import openvino
import pytest

from edgeplant import EdgeplantError
from edgeplant.compress import get_converter, onnx_export
from edgeplant.compress.presets import resolve_calibration
from edgeplant.pipeline.model_io import load_run
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.model_settings import ExportSettings


@pytest.fixture(scope="module")
def inputs(leaves):
    return [Preprocess((32, 32))(cv2.imread(str(path)))[0] for path in sorted(leaves.glob("train/*/*"))[::6]]


def test_onnx_runtime_runs_every_convolution_in_integers(bundle_of, tmp_path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(bundle_of("onnxruntime") / "model.onnx", options)
    kinds = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert (kinds["QLinearConv"], kinds["Conv"], kinds["FusedConv"]) == (5, 0, 0)


def test_openvino_runs_every_convolution_in_integers(bundle_of):
    graph = openvino.compile_model(bundle_of("openvino") / "model.xml", "CPU").get_runtime_model()
    layers = [node.get_rt_info() for node in graph.get_ops()]
    precisions = [i["runtimePrecision"].astype(str) for i in layers if i["layerType"].astype(str) == "Convolution"]
    assert len(precisions) == 5
    assert set(precisions) <= {"u8", "i8"}


@pytest.mark.parametrize("kind", ["x86-avx2", "x86-vnni", "arm64"])
@pytest.mark.parametrize("engine", ["onnxruntime", "openvino"])
def test_the_preset_follows_the_engine_and_cpu_and_a_recipe_can_change_it(engine, kind, monkeypatch):
    monkeypatch.setattr("edgeplant.compress.presets.cpu_kind", lambda: kind)
    calibration = resolve_calibration(ExportSettings(engine=engine, calibration={"samples": 7}))
    assert (calibration.engine, calibration.reduce_range, calibration.samples) == (engine, kind == "x86-avx2", 7)


def test_one_weight_scale_for_all_channels_turns_the_presets_equalising_off():
    assert resolve_calibration(ExportSettings()).equalise
    assert not resolve_calibration(ExportSettings(calibration={"per_channel": False})).equalise


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"precision": "fp32", "calibration": {"samples": 5}}, "applies to int8"),
        ({"calibration": {"bias_correction": "full"}}, "^ONNX Runtime's quantizer has no full bias .* or use openvino"),
        ({"calibration": {"per_channel": False, "equalise": True}}, "needs a weight scale for each channel"),
        ({"engine": "tensorrt", "calibration": {"bias_correction": "full"}}, "^TensorRT's quantizer has no full"),
        ({"engine": "tensorrt", "calibration": {"symmetric": False}}, "only symmetric"),
        ({"calibration": {"preset": "openvino-arm64"}}, "is for openvino"),
        ({"calibration": {"preset": "onnxruntime-arm"}}, "Did you mean 'onnxruntime-arm64'"),
    ],
)
def test_a_setting_that_does_not_apply_is_an_error(settings, message):
    with pytest.raises(EdgeplantError, match=message):
        resolve_calibration(ExportSettings(**settings))


@pytest.mark.parametrize(
    ("precision", "message"),
    [("fp16", "fp16 would gain nothing on onnxruntime. Use --engine openvino"), ("int8", "int8 is not available on")],
)
def test_a_precision_that_the_engine_lacks_is_an_error(precision, message, monkeypatch):
    monkeypatch.setitem(ENGINES, "onnxruntime", replace(ENGINES["onnxruntime"], precisions={"fp32": ()}))
    with pytest.raises(EdgeplantError, match=message):
        get_converter(ExportSettings(precision=precision))


def test_an_onnx_file_that_disagrees_with_torch_is_refused(run, inputs, tmp_path):
    network = load_run(run).network
    # A trace freezes the first photo's brightness into the graph.
    network.register_forward_hook(lambda _, given, logits: logits + given[0].float().mean().item())
    with pytest.raises(EdgeplantError, match="differ from torch's"):
        onnx_export.export_onnx(network, tmp_path / "model.onnx", inputs)
