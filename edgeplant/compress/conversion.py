"""Writing one engine's model files, and checking what came out."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgeplant.compress import get_converter
from edgeplant.compress.presets import Calibration
from edgeplant.compress.source import ExportSource
from edgeplant.runtime.engines import Engine, Options, open_engine
from edgeplant.runtime.engines.spec import EngineSpec, InputFormat
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.machine import cpu_kind
from edgeplant.store.model_settings import ExportSettings

_MOST_CAUSE_CHARACTERS = 300


@dataclass(frozen=True)
class ConvertedModel:
    """An engine's model files, with what a manifest says of them."""

    engine: str
    precision: str
    folder: Path
    files: tuple[str, ...]
    input_format: InputFormat
    layers_by_precision: dict[str, int]
    seconds: float
    stand_in: str | None  # the engine that scores it here in float, if this machine cannot run it as its device will

    def open_on_host(self, threads: int = 1) -> Engine:
        """Load the model in the way that it is scored on this machine."""
        options = Options(precision=self.precision, exact=self.stand_in is not None)
        return open_engine(
            self.stand_in or self.engine, self.folder / self.files[0], threads, options, self.input_format
        )


def convert_model(
    source: ExportSource,
    settings: ExportSettings,
    folder: Path,
    calibration: Calibration | None = None,
    inputs: Sequence[np.ndarray] = (),
    floats: Sequence[str] = (),
) -> ConvertedModel:
    """Write the model into `folder`, for the engine and precision of `settings`.

    INT8 needs a `calibration` and its `inputs`, each (height, width, 3) uint8. It leaves the layers `floats` in float.
    """
    spec = ENGINES[settings.engine]
    converter = get_converter(settings)
    folder.mkdir(parents=True, exist_ok=True)
    model_file = folder / converter.FILES[0]
    started = time.monotonic()
    try:
        with source.with_input_format(spec.input_format) as own_source:
            if calibration is None:
                converter.convert(own_source, model_file, settings.precision)
            else:
                own_inputs = [spec.input_format.convert(pixels) for pixels in inputs]
                converter.quantize(own_source, model_file, calibration, own_inputs, floats)
    except (OSError, MemoryError):
        raise
    except Exception as error:  # the converters' own error types share no other base
        cause = " ".join(str(error).split())[:_MOST_CAUSE_CHARACTERS]
        raise EdgeplantError(f"{spec.name} fails on it ({cause}). Try another --engine or --precision.") from error
    seconds = time.monotonic() - started

    layers = Counter(converter.layer_precisions(model_file))
    precision = next((each for each in ("int8", "fp16", "bf16") if each in layers), "fp32")
    if precision != settings.precision:
        raise EdgeplantError(f"The {spec.name} graph came out in {precision}. Try another engine.")
    files = converter.FILES
    if precision == "int8" and spec.int8.second_graph:
        files = (*files, spec.int8.second_graph)
    return ConvertedModel(
        engine=spec.name,
        precision=precision,
        folder=folder,
        files=files,
        input_format=spec.input_format,
        layers_by_precision=dict(layers),
        seconds=seconds,
        stand_in=stand_in_for(spec, calibration),
    )


def stand_in_for(spec: EngineSpec, calibration: Calibration | None) -> str | None:
    """The engine that must score a model in float on this machine, or None if it runs here as on its device."""
    if spec.host_stand_in:
        return spec.host_stand_in
    # Without VNNI, x86 adds products in 16 bits, which 8-bit weights can overflow.
    may_overflow = calibration is not None and not calibration.reduce_range and cpu_kind() == "x86-avx2"
    if may_overflow and spec.int8.simulated:
        return spec.name
    return None
