"""ONNX export, and a converter for each engine. A new engine's is one module and a row of CONVERTERS."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, cast

import numpy as np

from edgeplant.compress.presets import Calibration
from edgeplant.runtime.errors import EdgeplantError, missing_package
from edgeplant.store.model_settings import ExportSettings

# Engine -> (our module, the packages that each precision needs).
CONVERTERS: dict[str, tuple[str, dict[str, tuple[str, ...]]]] = {
    "onnxruntime": ("edgeplant.compress.converters.onnxruntime", {"fp32": (), "int8": ()}),
    "openvino": (
        "edgeplant.compress.converters.openvino",
        {"fp32": ("openvino",), "fp16": ("openvino",), "int8": ("openvino", "nncf")},
    ),
    "tensorrt": ("edgeplant.compress.converters.tensorrt", {"fp32": (), "fp16": (), "int8": ()}),
}


class Converter(Protocol):
    """A module that makes an engine's files from an FP32 ONNX file."""

    FILES: tuple[str, ...]  # what it writes; the engine is given the first

    def convert(self, source: Path, target: Path, precision: str = "fp32") -> None:
        """Write the model in FP32 or FP16."""

    def quantize(
        self,
        source: Path,
        target: Path,
        calibration: Calibration,
        inputs: Sequence[np.ndarray],
        floats: Sequence[str] = (),
    ) -> None:
        """Write the model in INT8 but for the layers `floats`, calibrated on inputs, each (height, width, 3) uint8."""

    def layer_precisions(self, model_file: Path) -> list[str]:
        """`int8`, `fp16` or `fp32` for each layer with weights, read from the saved graph."""


def missing_for(engine: str, precision: str) -> EdgeplantError | None:
    """The error to give if the engine lacks the precision, or a package that this export needs is not installed."""
    if precision not in CONVERTERS[engine][1]:
        others = " or ".join(name for name, (_, precisions) in CONVERTERS.items() if precision in precisions)
        return EdgeplantError(
            f"{precision} would gain nothing on {engine}. Use --engine {others}, or another --precision."
        )
    absent = [name for name in CONVERTERS[engine][1][precision] if importlib.util.find_spec(name) is None]
    return missing_package(absent[-1]) if absent else None


def get_converter(settings: ExportSettings) -> Converter:
    if error := missing_for(settings.engine, settings.precision):
        raise error
    return cast(Converter, importlib.import_module(CONVERTERS[settings.engine][0]))
