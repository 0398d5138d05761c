"""The table of engines. The device survey, recipes, flags, install hints and default spaces all derive from it.

A new engine is a runtime module, a converter module and a row here. This module needs only the standard library, since
a device is surveyed before it is known to have numpy.
"""

from __future__ import annotations

from collections.abc import Iterable

from edgeplant.runtime.engines.spec import BASE_INSTALL, EngineSpec, InputFormat, Int8Support, Package

TENSORRT_FP16_GRAPH = "model-fp16.onnx"  # an INT8 model with FP16 around its Q/DQ nodes

_ROWS = (
    EngineSpec(
        name="onnxruntime",
        title="ONNX Runtime",
        package=Package("onnxruntime", pip_name="onnxruntime", extra=BASE_INSTALL, termux="python-onnxruntime"),
        runtime_module="edgeplant.runtime.engines.onnxruntime",
        converter_module="edgeplant.compress.converters.onnxruntime",
        precisions={"fp32": (), "int8": ()},
        input_format=InputFormat(dtype="uint8", layout="NHWC"),
        int8=Int8Support(simulated=True),
        preference=10,
        batches=True,
        reads_onnx=True,
        runs_in_browser=True,
    ),
    EngineSpec(
        name="openvino",
        title="OpenVINO",
        package=Package("openvino", pip_name="openvino", extra="openvino"),
        runtime_module="edgeplant.runtime.engines.openvino",
        converter_module="edgeplant.compress.converters.openvino",
        precisions={"fp32": (), "fp16": (), "bf16": (), "int8": (Package("nncf", pip_name="nncf", extra="all"),)},
        cpu_precisions=("bf16",),
        input_format=InputFormat(dtype="uint8", layout="NHWC"),
        int8=Int8Support(bias_correction=True, depthwise_by_channel=True, simulated=True),
        preference=20,
        batches=True,
        reads_onnx=True,
        takes_provider=True,
    ),
    EngineSpec(
        name="tensorrt",
        title="TensorRT",
        package=Package(
            "tensorrt",
            pip_name="tensorrt",
            extra="tensorrt",
            jetpack="python3-libnvinfer",
            driver_files=("/proc/driver/nvidia", "/dev/dxg"),  # on Linux, and under WSL
        ),
        runtime_module="edgeplant.runtime.engines.tensorrt",
        converter_module="edgeplant.compress.converters.tensorrt",
        precisions={"fp32": (), "fp16": (), "int8": ()},
        input_format=InputFormat(dtype="uint8", layout="NHWC"),
        int8=Int8Support(asymmetric=False, matrix_products=False, second_graph=TENSORRT_FP16_GRAPH),
        preference=30,
        reads_onnx=True,
        searched_by_default=False,
        dynamic_outputs=False,
        accelerator=True,
        builds_on_device=True,
        host_stand_in="onnxruntime",
    ),
    EngineSpec(
        name="litert",
        title="LiteRT",
        package=Package("ai_edge_litert", pip_name="ai-edge-litert", extra="litert"),
        runtime_module="edgeplant.runtime.engines.litert",
        converter_module="edgeplant.compress.converters.litert",
        precisions={"fp32": (), "int8": ()},
        input_format=InputFormat(dtype="uint8", layout="NHWC"),
        preference=5,
        searched_by_default=False,
        dynamic_outputs=False,
    ),
)
ENGINES = {spec.name: spec for spec in _ROWS}

DEFAULT_ENGINE = "onnxruntime"  # of an export that names neither an engine nor a device
ONNX_ENGINE = "onnxruntime"  # runs the FP32 ONNX file with which every bundle is compared

# What the runtime needs, whatever the engine.
BASE_PACKAGES = (
    Package("numpy", pip_name="numpy", extra=BASE_INSTALL, jetpack="python3-numpy", termux="python-numpy"),
    Package(
        "cv2",
        pip_name="opencv-python-headless",
        extra=BASE_INSTALL,
        jetpack="libopencv-python",
        termux="x11-repo && pkg install opencv-python",
    ),
)
_ACCELERATOR_PROVIDERS = ("GPU", "NPU")


def by_preference() -> list[EngineSpec]:
    """Every engine, starting with the one that a device should use if it can."""
    return sorted(ENGINES.values(), key=lambda spec: -spec.preference)


def engine_packages() -> dict[str, Package]:
    """Every package that an engine or its converter needs, by import name."""
    packages = []
    for spec in ENGINES.values():
        packages.append(spec.package)
        for needed in spec.precisions.values():
            packages.extend(needed)
    return {package.import_name: package for package in packages}


def fp16_pays(engines: Iterable[str], provider: str | None) -> bool:
    """Whether FP16 is worth trying for speed on a device with these engines. On a CPU it only halves the size."""
    if provider and provider.upper().startswith(_ACCELERATOR_PROVIDERS):
        return True
    return any(ENGINES[name].accelerator for name in engines)
