"""What an epoch of each network costs on the training hardware, from a few timed steps."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from edgeplant.pipeline.protocols import EpochCost
from edgeplant.runtime.child import ChildTimeoutError
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.units import format_size_wh, parse_size_wh
from edgeplant.search.space import Settings, holds
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.recipe import Recipe
from edgeplant.tuning.budget import LEAST_EPOCHS, TRAININGS
from edgeplant.tuning.executors.client import WorkerClient
from edgeplant.tuning.executors.messages import TimeEpoch
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.variables import Variables, choices_of, is_excluded

SizeWH = tuple[int, int]
_TELLING_PIXELS = 96**2
_MOST_TIMED_PIXELS = 128**2  # or four times the smallest input's: a step on more takes long, and tells no more


class Architecture(NamedTuple):
    """A model, and the stage after which it is cut."""

    name: str
    stages: int | None

    @classmethod
    def of(cls, model: ModelSettings) -> Architecture:
        return cls(model.name, model.stages)

    def settings(self, size_wh: SizeWH) -> Settings:
        return {"model.name": self.name, "model.stages": self.stages, "model.imgsz": format_size_wh(size_wh)}

    def __str__(self) -> str:
        return self.name if self.stages is None else f"{self.name} to stage {self.stages}"


@dataclass(frozen=True)
class CostLine:
    """The seconds of one network's epoch, as a line over its input's pixels."""

    fixed_s: float
    per_pixel_s: float
    fixed_input_size: bool  # its weights fit only the input size that they were trained at


@dataclass(frozen=True)
class EpochCosts:
    """The cost of each network that could be timed."""

    sizes_wh: list[SizeWH]  # that are searched
    lines: dict[Architecture, CostLine]

    def epoch_s(self, architecture: Architecture, size_wh: SizeWH) -> float:
        """An epoch's seconds, which are infinite for a network that could not be timed."""
        if architecture not in self.lines:
            return math.inf
        line = self.lines[architecture]
        return line.fixed_s + line.per_pixel_s * math.prod(size_wh)

    def has_fixed_input_size(self, architecture: Architecture) -> bool:
        return architecture in self.lines and self.lines[architecture].fixed_input_size

    def table(self) -> dict[tuple[Architecture, SizeWH], float]:
        """An epoch's seconds for every network at every size."""
        return {(each, size): self.epoch_s(each, size) for each in self.lines for size in self.sizes_wh}

    def to_dict(self) -> dict[str, Any]:
        lines = [
            [architecture.name, architecture.stages, line.fixed_s, line.per_pixel_s, line.fixed_input_size]
            for architecture, line in self.lines.items()
        ]
        return {"sizes_wh": self.sizes_wh, "lines": lines}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> EpochCosts:
        lines = {Architecture(name, stages): CostLine(*line) for name, stages, *line in stored["lines"]}
        return cls([(width, height) for width, height in stored["sizes_wh"]], lines)


def measure_epoch_costs(variables: Variables, recipe: Recipe, worker: WorkerClient, notes: Notes) -> EpochCosts:
    """Time each network of the space. One that cannot be built is left out, with a note."""
    sizes = sorted(map(parse_size_wh, choices_of(variables, recipe, "model.imgsz")), key=math.prod)
    others = {key: max(choices_of(variables, recipe, key)) for key in ("model.width", "model.depth")}
    for key in sorted(key for key in variables if key.startswith("classifier.")):
        choices = choices_of(variables, recipe, key)
        others[key] = choices[(len(choices) - 1) // 2]  # a middling one stands for all
    if recipe.train.mode == "logistic":
        others["train.mode"] = "finetune"  # from which a probe's cost follows
    lines = {}
    problems = []
    for architecture in _architectures(variables, recipe):
        try:
            own = [size for size in sizes if not is_excluded(recipe, architecture.settings(size))]
            lines[architecture] = _measure_line(architecture, own or sizes, others, recipe.search.budget, worker)
        except (ChildTimeoutError, DeviceError):
            raise
        except EdgeplantError as error:
            problems.append(error)
            notes.add(f"{architecture} is left out. {error}")
    if not lines:
        raise problems[0]
    return EpochCosts(sizes, lines)


def _measure_line(
    architecture: Architecture, sizes: list[SizeWH], others: dict[str, Any], budget_s: float, worker: WorkerClient
) -> CostLine:
    """Time a network at the smallest size that it takes, and at the largest that might fit the budget."""
    refusals: list[EdgeplantError] = []

    def first_timed(candidates: Iterable[SizeWH]) -> tuple[int, EpochCost] | None:
        """The pixels and the cost of the first of these sizes that the network takes."""
        for size_wh in candidates:
            try:
                return math.prod(size_wh), worker.call(TimeEpoch(architecture.settings(size_wh) | others))
            except (ChildTimeoutError, DeviceError):
                raise
            except EdgeplantError as error:
                refusals.append(error)
        return None

    on_gpu = worker.start().gpu
    smallest = first_timed(sizes)
    if smallest is None:
        raise refusals[0]
    small_pixels, small = smallest
    per_pixel_s = small.seconds / small_pixels
    larger = [size for size in sizes if math.prod(size) > small_pixels]
    if not on_gpu:
        # In proportion to its pixels, a larger size is overestimated: little on a CPU, many times on a GPU.
        affordable_s = budget_s / TRAININGS / LEAST_EPOCHS
        most_pixels = 1.5 * affordable_s / per_pixel_s
        if small_pixels < _TELLING_PIXELS:  # at which a step is mostly overhead
            most_pixels = max(most_pixels, _TELLING_PIXELS)
        larger = [
            size for size in larger if math.prod(size) <= min(most_pixels, max(4 * small_pixels, _MOST_TIMED_PIXELS))
        ]
    if largest := first_timed(reversed(larger)):
        large_pixels, large = largest
        slope = (large.seconds - small.seconds) / (large_pixels - small_pixels)
        least = 0 if on_gpu else per_pixel_s / 10
        per_pixel_s = float(np.clip(slope, least, per_pixel_s * 2))
    return CostLine(small.seconds - per_pixel_s * small_pixels, per_pixel_s, small.fixed_input_size)


def _architectures(variables: Variables, recipe: Recipe) -> Iterator[Architecture]:
    conditions = variables["model.stages"].when if "model.stages" in variables else {}
    for name in choices_of(variables, recipe, "model.name"):
        if holds(conditions.get("model.name", name), name):
            depths = choices_of(variables, recipe, "model.stages")
        else:
            depths = [recipe.model.stages]
        for stages in depths:
            yield Architecture(name, stages)
