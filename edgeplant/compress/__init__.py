"""ONNX export, a converter for each engine, and the techniques that make a network smaller."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, cast

import numpy as np

from edgeplant.compress.presets import Calibration, missing_precision
from edgeplant.runtime.engines import cpu_refusal
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import EdgeplantError, missing_package
from edgeplant.store.model_settings import ExportSettings

if TYPE_CHECKING:
    from edgeplant.compress.source import ExportSource


class Converter(Protocol):
    """An engine's converter module, which makes its model files from a network or that network's ONNX file.

    The source and the calibration inputs already have the `input_format` of the engine's row.
    """

    FILES: tuple[str, ...]  # what it writes; `target` is the path of the first, and the others go beside it

    def convert(self, source: ExportSource, target: Path, precision: str) -> None:
        """Write the model in any precision but INT8."""

    def quantize(
        self,
        source: ExportSource,
        target: Path,
        calibration: Calibration,
        inputs: Sequence[np.ndarray],
        floats: Sequence[str],
    ) -> None:
        """Write the model in INT8, but for the ONNX nodes named in `floats`. Only an engine with INT8 needs this.

        Each of the calibration `inputs` lacks its batch axis.
        """

    def layer_precisions(self, model_file: Path) -> list[str]:
        """Read the precision of each layer with weights, such as `int8`, from the saved model."""


def missing_for(engine: str, precision: str) -> EdgeplantError | None:
    """The error to give if the engine or this CPU lacks the precision, or a package that it needs is missing."""
    spec = ENGINES[engine]
    if error := missing_precision(spec, precision):
        return error
    # The converter's own come first, since their extra brings the engine too.
    needed = list(spec.precisions[precision])
    if spec.host_stand_in is None:
        needed.append(spec.package)  # to score the bundle
    for package in needed:
        if importlib.util.find_spec(package.import_name) is None:
            return missing_package(package.import_name)
    return cpu_refusal(spec, precision)  # here too, since the bundle is scored here


def get_converter(settings: ExportSettings) -> Converter:
    """The converter for these settings. Raises what `missing_for` finds."""
    if error := missing_for(settings.engine, settings.precision):
        raise error
    return cast(Converter, importlib.import_module(ENGINES[settings.engine].converter_module))
