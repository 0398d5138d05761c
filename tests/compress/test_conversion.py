"""What a converter is given, and which engine scores what it makes."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from edgeplant.compress.conversion import stand_in_for
from edgeplant.compress.onnx_export import export_onnx
from edgeplant.compress.presets import read_preset
from edgeplant.compress.source import ExportSource
from edgeplant.pipeline.model_io import load_run
from edgeplant.runtime.engines import open_engine
from edgeplant.runtime.engines.spec import INPUT_DTYPES, INPUT_LAYOUTS, InputFormat, Int8Support
from edgeplant.runtime.engines.table import ENGINES

PIXELS = np.random.default_rng(0).integers(0, 256, (32, 48, 3), np.uint8)


@pytest.fixture(scope="module")
def source(run, tmp_path_factory):
    source = ExportSource(load_run(run).network, tmp_path_factory.mktemp("source") / "fp32.onnx")
    export_onnx(source.network, source.onnx_file, [PIXELS])
    return source


@pytest.mark.parametrize("layout", INPUT_LAYOUTS)
@pytest.mark.parametrize("dtype", INPUT_DTYPES)
def test_both_forms_of_a_source_take_the_engines_input_format(dtype, layout, source):
    input_format = InputFormat(dtype, layout)
    ((expected,),) = source.network.infer([PIXELS])
    batch = torch.from_numpy(input_format.convert(PIXELS)[None])
    assert batch.shape == {"NHWC": (1, 32, 48, 3), "NCHW": (1, 3, 32, 48)}[layout]
    with source.with_input_format(input_format) as own:
        example = own.example_input()
        assert (example.shape, example.dtype) == (batch.shape, getattr(torch, dtype))
        np.testing.assert_allclose(own.torch_module()(batch).detach(), expected, atol=1e-3)
        engine = open_engine("onnxruntime", own.onnx_file, threads=1, input_format=input_format)
        np.testing.assert_allclose(engine.run(PIXELS)[0], expected, atol=1e-3)
    assert list(source.onnx_file.parent.iterdir()) == [source.onnx_file]


@pytest.mark.parametrize(
    ("spec", "preset", "host", "stand_in"),
    [
        (ENGINES["tensorrt"], None, "arm64", "onnxruntime"),
        (ENGINES["openvino"], None, "x86-avx2", None),
        (ENGINES["openvino"], "openvino-x86-avx2", "x86-avx2", None),
        (ENGINES["openvino"], "openvino-arm64", "x86-vnni", None),
        (ENGINES["openvino"], "openvino-arm64", "x86-avx2", "openvino"),
        (replace(ENGINES["openvino"], name="new"), "openvino-arm64", "x86-avx2", "new"),
        (replace(ENGINES["openvino"], int8=Int8Support(simulated=False)), "openvino-arm64", "x86-avx2", None),
    ],
)
def test_the_stand_in_is_the_engine_that_scores(spec, preset, host, stand_in, monkeypatch):
    monkeypatch.setattr("edgeplant.compress.conversion.cpu_kind", lambda: host)
    calibration = read_preset(preset) if preset else None
    assert stand_in_for(spec, calibration) == stand_in
