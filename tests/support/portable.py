"""The part of every model's contract that concerns the engines."""

import importlib

import numpy as np
import pytest

from edgeplant.compress import CONVERTERS
from edgeplant.compress.presets import resolve_calibration
from edgeplant.runtime.engines import Options, open_engine, tensorrt_plans
from edgeplant.store.model_settings import ExportSettings


def assert_runs_everywhere(network, pixels, source):
    """On each engine in each precision, from its ONNX file. TensorRT builds it, and ONNX Runtime runs its graph."""
    (expected,) = network.infer(pixels[:1])
    for engine, (module, precisions) in CONVERTERS.items():
        for precision in () if engine == "tensorrt" and network.outputs_are_rows else precisions:
            settings, converter = ExportSettings(engine=engine, precision=precision), importlib.import_module(module)
            target = source.with_name(f"{precision}-{converter.FILES[0]}")
            if calibration := resolve_calibration(settings):
                converter.quantize(source, target, calibration, pixels)
                least = 0.0 if engine == "tensorrt" else 0.6  # there, a transformer's products stay in float
                assert np.mean(np.array(converter.layer_precisions(target)) == "int8") > least
            else:
                converter.convert(source, target, precision)
            if engine == "tensorrt":
                assert_builds_a_plan(target, precision)
            running = open_engine(
                engine.replace("tensorrt", "onnxruntime"), target, 1, Options(exact=engine == "tensorrt")
            )
            assert len(running.run(np.zeros_like(pixels[0]))) == len(expected)
            tolerance = {"fp32": 1e-3, "fp16": 0.02, "int8": 0.2}[precision]
            assert running.run(pixels[0])[0].max() == pytest.approx(expected[0].max(), rel=tolerance)


def assert_builds_a_plan(model_file, precision):
    """With TensorRT for RTX, which needs no GPU for that. It only warns where it reads uint8 weights as int8."""
    trt = pytest.importorskip("tensorrt_rtx")
    _, plan, _ = tensorrt_plans.build(trt, model_file.read_bytes(), precision)
    assert len(plan) > 1000
    assert [words for words in tensorrt_plans.logger(trt).messages if "uint8" in words.lower()] == []
