"""OpenVINO on a CPU, or on Intel's GPU or NPU."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import openvino as ov

from edgeplant.runtime.engines import Options
from edgeplant.runtime.engines.openvino_cache import compiled_for_cpu
from edgeplant.runtime.errors import DeviceError, EdgeplantError

_PRECISION_HINT = "INFERENCE_PRECISION_HINT"
_GROUP = 4  # a batch runs in groups of one size, since a size that varies costs more than batching gains


class OpenVinoEngine:
    """A model compiled for one of OpenVINO's devices, with one inference request."""

    def __init__(self, model_file: Path, threads: int, options: Options) -> None:
        core = ov.Core()
        device = (options.provider or "CPU").upper()
        if device != "CPU":
            _check_present(core, device)
            if options.precision == "bf16":
                raise EdgeplantError(f"A bf16 bundle is for a CPU. For the {device}, export with --precision fp16.")
        settings = _settings_for(device, threads, options)
        if options.batched:
            model = core.read_model(model_file)
            model.reshape([_GROUP, *list(model.input().shape)[1:]])
            self._group_request = core.compile_model(model, device, settings).create_infer_request()
        if options.remember and device == "CPU":
            compiled = compiled_for_cpu(core, model_file, settings)
        else:
            compiled = core.compile_model(model_file, device, settings)
        self._request = compiled.create_infer_request()
        # Where shapes are static, these views of the request's own buffers hold for every frame.
        self._input = self._request.get_input_tensor().data[0]
        is_dynamic = any(port.partial_shape.is_dynamic for port in compiled.outputs)
        self._static_outputs = None if is_dynamic else self._output_views()
        float_type = "f16" if device.startswith("NPU") else compiled.get_property(_PRECISION_HINT).get_type_name()
        self.details = {
            "version": ov.__version__.partition("-")[0],
            "provider": "".join(compiled.get_property("EXECUTION_DEVICES")),
            "float_type": float_type,
        }

    def run(self, pixels: np.ndarray) -> list[np.ndarray]:
        self._input[...] = pixels
        self._request.infer(share_outputs=True)
        if self._static_outputs is None:
            return self._output_views()
        return self._static_outputs

    def run_batch(self, pixels: np.ndarray) -> list[np.ndarray]:
        grouped = len(pixels) - len(pixels) % _GROUP
        runs = [self._group_request.infer(pixels[at : at + _GROUP]).to_tuple() for at in range(0, grouped, _GROUP)]
        runs += [tuple(output.copy() for output in self.run(each)) for each in pixels[grouped:]]
        return [np.concatenate(outputs) for outputs in zip(*runs, strict=True)]

    def _output_views(self) -> list[np.ndarray]:
        return [tensor.data for tensor in self._request.output_tensors]


def _check_present(core: ov.Core, device: str) -> None:
    # One of several GPUs is listed as GPU.0, and answers to GPU too.
    if not any(device in (name, name.partition(".")[0]) for name in core.available_devices):
        raise DeviceError(
            f"OpenVINO finds no {device} here, only {', '.join(providers())}. Install Intel's driver for it."
        )


def _settings_for(device: str, threads: int, options: Options) -> dict[str, object]:
    settings: dict[str, object] = {"PERFORMANCE_HINT": "LATENCY"}
    if device == "CPU":
        settings["INFERENCE_NUM_THREADS"] = threads
        # Left alone, it picks bf16 or fp16 on some CPUs, whatever was scored.
        settings[_PRECISION_HINT] = "bf16" if options.precision == "bf16" else "f32"
        settings["ENABLE_CPU_PINNING"] = False  # pinned, it stalls behind whatever else runs on its cores
        if options.exact:  # each layer is then worked out in float, between the same roundings
            settings["LP_TRANSFORMS_MODE"] = False
    elif device.startswith("GPU"):  # an NPU has only FP16
        settings[_PRECISION_HINT] = "f32" if options.precision == "fp32" else "f16"
    return settings


def providers() -> list[str]:
    return ov.Core().available_devices


def cpu_runs(precision: str) -> bool:
    return precision.upper() in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


open_engine = OpenVinoEngine
