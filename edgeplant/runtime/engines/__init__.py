"""The engines that run a model file, behind one interface. `table.py` lists them."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol, cast

from edgeplant.runtime.engines.spec import PIXELS, EngineSpec, InputFormat
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import DeviceError, EdgeplantError, require, suggest

if TYPE_CHECKING:  # a device is surveyed through this package, and may lack numpy
    import numpy as np

MOST_IN_BATCH = 16


@dataclass(frozen=True)
class Options:
    """How to open a model. An engine reads only the options for which its row of the table has the capability."""

    precision: str = "fp32"  # of the model file; a bundle sets it from its manifest
    provider: str | None = None  # with `takes_provider`: the processor to run on; None is the CPU
    # With `int8.simulated`: work out each INT8 layer in float, between the same roundings. That is slower, but cannot
    # overflow on this CPU, so it can stand in for another device.
    exact: bool = False
    # With `builds_on_device`: build into the cache if need be, also keep the build beside the model, or never build
    # and raise NotBuiltError.
    build: Literal["cache", "keep", "never"] = "cache"
    batched: bool = False  # with `batches`: the engine is a `BatchEngine`, if its graph allows that
    remember: bool = False  # a hint to any engine: the model will be loaded again, so what speeds that up may be kept


class NotBuiltError(EdgeplantError):
    """The model has not been built for this device, and `Options.build` forbids building it."""


class Engine(Protocol):
    """One loaded model."""

    # Exactly three keys: `version`; the active `provider`, which for a CPU starts with "CPU"; and the `float_type` of
    # what is not quantized, such as "f32".
    details: dict[str, str]

    def run(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        """Run one input that has no batch axis. Outputs keep theirs, and the next call may overwrite them."""


class BatchEngine(Engine, Protocol):
    """A model that was opened with `Options.batched`."""

    def run_batch(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        """Run up to MOST_IN_BATCH inputs at once. Each output has a row for each."""


class EngineModule(Protocol):
    """An engine's runtime module. It imports only numpy, `runtime` and its own package, and never falls back."""

    def open_engine(self, model_file: Path, threads: int, options: Options) -> Engine:
        """Load a model. Its `run` is given inputs that already have the model's dtype and layout."""

    def providers(self) -> list[str]:
        """The processors that the engine can use on this machine."""

    def cpu_runs(self, precision: str) -> bool:
        """Whether this CPU runs one of the row's `cpu_precisions`. Only an engine that has some needs this."""


def engine_spec(name: str) -> EngineSpec:
    """The row for a name that nothing has checked yet, such as a manifest's."""
    if name not in ENGINES:
        raise EdgeplantError(f"This release has no engine {name!r}. {suggest(name, ENGINES)}")
    return ENGINES[name]


def runtime_module(spec: EngineSpec) -> EngineModule:
    return cast(EngineModule, importlib.import_module(spec.runtime_module))


def precisions_here(spec: EngineSpec) -> list[str]:
    """The engine's precisions, without those for which this CPU lacks the instructions."""
    return [precision for precision in spec.precisions if cpu_refusal(spec, precision) is None]


def cpu_refusal(spec: EngineSpec, precision: str) -> DeviceError | None:
    """The error to give if this CPU lacks the instructions for a precision."""
    if precision not in spec.cpu_precisions or runtime_module(spec).cpu_runs(precision):
        return None
    return DeviceError(
        f"{spec.title} cannot run {precision} on this CPU, which lacks the instructions. Choose another --precision."
    )


def open_engine(
    name: str,
    model_file: Path,
    threads: int,
    options: Options | None = None,
    input_format: InputFormat = PIXELS,
) -> Engine:
    """Load a model that takes `input_format`. Whatever that is, the engine's `run` takes (height, width, 3) uint8."""
    spec = engine_spec(name)
    options = options or Options()
    require(spec.package.import_name)
    if refusal := cpu_refusal(spec, options.precision):
        raise refusal
    try:
        engine = runtime_module(spec).open_engine(model_file, threads, options)
    except EdgeplantError:
        raise
    except Exception as error:  # the engines' own error types share no other base
        raise EdgeplantError(f"{name} cannot load {model_file}: {str(error).strip()}") from error
    if input_format == PIXELS:
        return engine
    return _InputConverter(engine, input_format)


class _InputConverter:
    """Feeds pixels to an engine whose model takes another dtype or layout."""

    def __init__(self, engine: Engine, input_format: InputFormat) -> None:
        self._engine = engine
        self._input_format = input_format
        self.details = engine.details

    def run(self, pixels: np.ndarray) -> Sequence[np.ndarray]:
        return self._engine.run(self._input_format.convert(pixels))
