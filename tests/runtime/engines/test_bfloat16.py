"""bfloat16 on OpenVINO. The contract tests run it where this CPU has it; these run on any."""

import json
import os
import subprocess
import sys
from pathlib import Path

import openvino
import pytest

import edgeplant
from edgeplant import EdgeplantError
from edgeplant.runtime.engines import openvino as openvino_engine

HAS_BF16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def test_where_the_cpu_has_it_the_layers_run_in_it_and_elsewhere_export_is_refused(bundle_of):
    if not HAS_BF16:
        with pytest.raises(EdgeplantError, match="cannot run bf16 on this CPU"):
            bundle_of("openvino", "bf16")
        return
    folder = bundle_of("openvino", "bf16")
    bundle = edgeplant.load(folder)
    assert bundle.manifest.gate_passed
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == 3
    assert (folder / "model.bin").stat().st_size < 0.51 * (bundle_of("openvino", "fp32") / "model.bin").stat().st_size
    layers = [node.get_rt_info() for node in bundle.engine._request.get_compiled_model().get_runtime_model().get_ops()]
    kinds = {each["runtimePrecision"].astype(str) for each in layers if each["layerType"].astype(str) == "Convolution"}
    assert kinds == {"bf16"}


def test_a_cpu_without_it_refuses_the_model_and_does_not_list_the_precision(bundle_of):
    code = (
        "import sys; from edgeplant.runtime.engines import *; print(*precisions_here(engine_spec('openvino')));"
        "open_engine('openvino', sys.argv[1], 1, Options(precision='bf16'))"
    )
    command = [sys.executable, "-c", code, bundle_of("openvino", "fp32") / "model.xml"]
    done = subprocess.run(command, env=os.environ | {"OV_CPU_MAX_ISA": "AVX2"}, capture_output=True, text=True)
    assert done.stdout.split() == ["fp32", "fp16", "int8"]
    assert "OpenVINO cannot run bf16 on this CPU" in done.stderr


def test_a_gpu_does_not_run_it_in_another_precision(monkeypatch):
    monkeypatch.setattr(openvino.Core, "available_devices", ["CPU", "GPU"])
    options = openvino_engine.Options(precision="bf16", provider="GPU")
    with pytest.raises(EdgeplantError, match="--precision fp16"):
        openvino_engine.open_engine(Path("model.xml"), 1, options)
