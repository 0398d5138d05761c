"""Calibration presets: a file for each engine, or for each engine and CPU kind, which a recipe can change in part."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from edgeplant.runtime.engines.spec import EngineSpec
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.machine import cpu_kind
from edgeplant.store.model_settings import BiasCorrection, ExportSettings, Method, Rounding
from edgeplant.store.section import AnyCase, Section, validate
from edgeplant.store.shipped import find_file, shipped
from edgeplant.store.text import read_yaml


class Calibration(Section):
    """How to quantize a model to INT8."""

    format_version: Literal[1] = 1
    engine: Annotated[str, AnyCase]
    method: Annotated[Method, AnyCase]  # how an activation's range is taken from the samples
    samples: int = Field(ge=1, le=100_000)  # train photos, balanced over the classes
    per_channel: bool  # a scale for each output channel of a weight, or one for all
    symmetric: bool  # activations have no zero point of their own; weights never do
    bias_correction: Annotated[BiasCorrection, AnyCase]
    reduce_range: bool  # 7-bit weights
    equalise: bool = False  # even out each tensor's channels first, and leave in float what cannot be evened out
    rounding: Annotated[Rounding, AnyCase] = "nearest"  # of weights; `error` keeps each layer's output closest


def resolve_calibration(settings: ExportSettings) -> Calibration | None:
    """The preset with the recipe's changes, or None for an export that is not quantized."""
    changes = settings.calibration.model_dump(exclude_none=True)
    if settings.precision != "int8":
        if settings.mixed:
            raise EdgeplantError(f"--mixed applies to int8, not {settings.precision}.")
        if changes:
            raise EdgeplantError(f"export.calibration.{next(iter(changes))} applies to int8, not {settings.precision}.")
        return None
    spec = ENGINES[settings.engine]
    if error := missing_precision(spec, settings.precision):
        raise error
    name = changes.pop("preset", None) or _default_preset(settings)
    if changes.get("per_channel") is False:
        changes.setdefault("equalise", False)
    calibration = read_preset(name).model_copy(update=changes)
    if calibration.engine != spec.name:
        raise EdgeplantError(f"The preset {Path(name).stem} is for {calibration.engine}, not {spec.name}.")
    _check_supported(calibration, spec)
    return calibration


def read_preset(name: str) -> Calibration:
    """Read a shipped preset by its name, or a file by its path."""
    path = find_file(name, "calibration", "calibration preset")
    return validate(Calibration, read_yaml(path), path)


def missing_precision(spec: EngineSpec, precision: str) -> EdgeplantError | None:
    """The error to give if the engine does not have the precision."""
    if precision in spec.precisions:
        return None
    others = " or ".join(other.name for other in ENGINES.values() if precision in other.precisions)
    problem = "would gain nothing" if precision == "fp16" else "is not available"
    return EdgeplantError(f"{precision} {problem} on {spec.name}. Use --engine {others}, or another --precision.")


def _default_preset(settings: ExportSettings) -> str:
    """The name of the engine's preset for this kind of CPU, or else of its one preset for all."""
    for_cpu = f"{settings.engine}-{settings.cpu_kind or cpu_kind()}"
    for name in (for_cpu, settings.engine):
        if name in shipped("calibration"):
            return name
    title = ENGINES[settings.engine].title
    raise EdgeplantError(f"{title} has no calibration preset. Give a file as export.calibration.preset.")


def _check_supported(calibration: Calibration, spec: EngineSpec) -> None:
    if calibration.bias_correction == "full" and not spec.int8.bias_correction:
        others = " or ".join(other.name for other in ENGINES.values() if other.int8.bias_correction)
        raise EdgeplantError(f"{spec.title}'s quantizer has no full bias correction. Set it to fast, or use {others}.")
    if calibration.equalise and not calibration.per_channel:
        raise EdgeplantError("Equalising needs a weight scale for each channel. Set equalise to false too.")
    if not calibration.symmetric and not spec.int8.asymmetric:
        raise EdgeplantError(f"{spec.title} takes only symmetric INT8. Leave export.calibration.symmetric out.")
