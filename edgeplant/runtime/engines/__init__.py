"""The engines that run a model file. A new one is a module with `open_engine` and `providers`, and a row of ENGINES."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from edgeplant.runtime.errors import EdgeplantError, require, suggest

# Name -> (our module, the package that it needs).
ENGINES = {
    "onnxruntime": ("edgeplant.runtime.engines.onnxruntime", "onnxruntime"),
    "openvino": ("edgeplant.runtime.engines.openvino", "openvino"),
    "tensorrt": ("edgeplant.runtime.engines.tensorrt", "tensorrt"),
}


@dataclass(frozen=True)
class Options:
    precision: str = "fp32"  # of the model
    provider: str | None = None  # OpenVINO's device; None is the CPU
    exact: bool = False  # slower INT8 that cannot overflow on this CPU, to stand in for another device
    build: Literal["cache", "keep", "never"] = "cache"  # a plan for this device; keep also stores it beside the model
    remember: bool = False  # keep what OpenVINO compiles for the CPU, since this model will be loaded again


class NotBuiltError(EdgeplantError):
    pass


class Engine(Protocol):
    details: dict[str, str]  # `version`, the active `provider`, and the `float_type` of what is not quantized

    def run(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        """Run one (height, width, 3) uint8 input. The next call may overwrite the outputs."""


def open_engine(name: str, model_file: Path, threads: int, options: Options | None = None) -> Engine:
    if name not in ENGINES:
        raise EdgeplantError(f"This release has no engine {name!r}. {suggest(name, ENGINES)}")
    module, package = ENGINES[name]
    require(package)
    try:
        return importlib.import_module(module).open_engine(model_file, threads, options or Options())
    except EdgeplantError:
        raise
    except Exception as error:  # the engines' own error types share no other base
        raise EdgeplantError(f"{name} cannot load {model_file}: {str(error).strip()}") from error
