"""The part of every model's contract that concerns the engines."""

import numpy as np
import pytest

from edgeplant.compress.conversion import convert_model
from edgeplant.compress.presets import resolve_calibration
from edgeplant.compress.source import ExportSource
from edgeplant.runtime.engines import precisions_here, tensorrt_plans
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.store.model_settings import ExportSettings
from tests.support.engines import skip_without

TOLERANCES = {"fp32": 1e-3, "fp16": 0.02, "bf16": 0.1, "int8": 0.2}


def assert_runs_everywhere(network, pixels, onnx_file):
    """Convert a network for each engine that can take it, in each precision, and run it as its export is scored."""
    source = ExportSource(network, onnx_file)
    (expected,) = network.infer(pixels[:1])
    for spec in ENGINES.values():
        if network.outputs_are_rows and not spec.dynamic_outputs:
            continue
        skip_without(spec.name)
        for precision in precisions_here(spec):
            settings = ExportSettings(engine=spec.name, precision=precision)
            folder = onnx_file.with_name(f"{spec.name}-{precision}")
            converted = convert_model(source, settings, folder, resolve_calibration(settings), pixels)
            if precision == "int8":
                layers = converted.layers_by_precision
                least = 0.6 if spec.int8.matrix_products else 0.0  # they are most of a transformer
                assert layers["int8"] / sum(layers.values()) > least, (settings.engine, layers)
            if spec.name in BUILD_CHECKS:
                BUILD_CHECKS[spec.name](folder / converted.files[0], precision)
            engine = converted.open_on_host()
            assert len(engine.run(np.zeros_like(pixels[0]))) == len(expected)
            assert engine.run(pixels[0])[0].max() == pytest.approx(expected[0].max(), rel=TOLERANCES[precision])


def assert_builds_a_plan(model_file, precision):
    """With TensorRT for RTX, which needs no GPU for that. It only warns where it reads uint8 weights as int8."""
    trt = pytest.importorskip("tensorrt_rtx")
    graph_file = tensorrt_plans.graph_for(trt, model_file, precision)  # like version 11, it has no flag for FP16
    _, plan, _ = tensorrt_plans.build(trt, graph_file.read_bytes(), precision)
    assert len(plan) > 1000
    assert [message for message in tensorrt_plans.logger(trt).messages if "uint8" in message.lower()] == []
    if graph_file != model_file:
        builder = tensorrt_plans.new_builder(trt)
        network = builder.create_network(0)
        assert trt.OnnxParser(network, tensorrt_plans.logger(trt)).parse(model_file.read_bytes())


# For engines that build on the device, and whose builder also works without one.
BUILD_CHECKS = {"tensorrt": assert_builds_a_plan}
