"""What an epoch of each candidate costs on this machine, from a few timed steps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeplant.runtime.child import ChildTimeoutError
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.units import format_size_wh, parse_size_wh
from edgeplant.search.budget import LEAST_EPOCHS, TRAININGS
from edgeplant.search.space import holds
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import BaseTask, TwoStageTask
from edgeplant.workflows.searching.notes import Notes
from edgeplant.workflows.searching.spaces import Variables, choices_of, without_choices
from edgeplant.workflows.searching.workshop import Workshop

Network = tuple[str, int | None]  # a model's name and stages
SizeWH = tuple[int, int]


@dataclass(frozen=True)
class Costs:
    sizes_wh: list[SizeWH]
    lines: dict[Network, tuple[float, float]]  # seconds for an epoch: a fixed part, and a part for each pixel
    of_one_size: frozenset[Network] = frozenset()  # whose weights fit only the input size that they were trained at

    def to_dict(self) -> dict[str, Any]:
        lines = [[*network, *line, network in self.of_one_size] for network, line in self.lines.items()]
        return {"sizes_wh": self.sizes_wh, "lines": lines}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Costs:
        lines = {(name, stages): (fixed, per_pixel) for name, stages, fixed, per_pixel, _ in stored["lines"]}
        of_one_size = frozenset((name, stages) for name, stages, *_, only in stored["lines"] if only)
        return cls([(width, height) for width, height in stored["sizes_wh"]], lines, of_one_size)

    def epoch_s(self, network: Network, size_wh: SizeWH) -> float:
        fixed, per_pixel = self.lines.get(network, (math.inf, 0.0))
        return fixed + per_pixel * math.prod(size_wh)

    def table(self) -> dict[tuple[Network, SizeWH], float]:
        return {(network, size): self.epoch_s(network, size) for network in self.lines for size in self.sizes_wh}


def with_available_weights(variables: Variables, recipe: Recipe, workshop: Workshop, notes: Notes) -> Variables:
    if recipe.train.init:
        return variables
    for key, others in _pretrained(variables, recipe, workshop.task):
        names = choices_of(variables, recipe, key)
        absent = [
            name for name in names if not workshop.call("has_weights", settings={key: name} | others)["available"]
        ]
        if absent == names:
            raise EdgeplantError(
                f"The pretrained weights of {', '.join(absent)} cannot be had. Check the connection, choose another "
                "--model, or search from random weights with --no-pretrained."
            )
        notes.add(*(f"{name} is left out: its pretrained weights cannot be had." for name in absent))
        variables = without_choices(variables, key, absent)
    return variables


def _pretrained(variables: Variables, recipe: Recipe, task: BaseTask) -> Iterator[tuple[str, dict[str, bool]]]:
    """The key that names each model which may need weights, with the settings under which only that one does."""
    if first := True in choices_of(variables, recipe, "model.pretrained"):
        yield "model.name", {"model.pretrained": True, "classifier.pretrained": False}
    own = choices_of(variables, recipe, "classifier.pretrained")
    if isinstance(task, TwoStageTask) and (True in own or (first and None in own)):
        yield "classifier.name", {"model.pretrained": False, "classifier.pretrained": True}


def measure_costs(variables: Variables, recipe: Recipe, workshop: Workshop, notes: Notes) -> Costs:
    """Time each network at its smallest size, and at the largest that might fit the budget."""
    sizes = sorted(map(parse_size_wh, choices_of(variables, recipe, "model.imgsz")), key=math.prod)
    largest = {key: max(choices_of(variables, recipe, key)) for key in ("model.width", "model.depth")}
    for key in sorted(key for key in variables if key.startswith("classifier.")):  # a middling one stands for all
        largest[key] = (choices := choices_of(variables, recipe, key))[(len(choices) - 1) // 2]
    affordable_s = recipe.search.budget / TRAININGS / LEAST_EPOCHS
    of_one_size: set[Network] = set()

    def epoch_s(network: Network, size_wh: SizeWH) -> float:
        answer = workshop.call("pace", settings=settings_of(network, size_wh) | largest)
        of_one_size.update([network] * answer["one_size"])
        return answer["seconds"]

    lines, problems = {}, []
    for network in _networks(variables, recipe):
        try:
            small, small_s = math.prod(sizes[0]), epoch_s(network, sizes[0])
            # In proportion to its pixels, a larger size is overestimated: little on a CPU, many times on a GPU.
            larger = [s for s in sizes if small < math.prod(s) <= small * affordable_s / small_s * 1.5]
            larger = [size for size in sizes if math.prod(size) > small] if workshop.on_gpu else larger
            per_pixel = small_s / small
            if larger:
                slope = (epoch_s(network, larger[-1]) - small_s) / (math.prod(larger[-1]) - small)
                per_pixel = float(np.clip(slope, 0 if workshop.on_gpu else per_pixel / 3, per_pixel * 2))
            lines[network] = small_s - per_pixel * small, per_pixel
        except (ChildTimeoutError, DeviceError):
            raise
        except EdgeplantError as error:
            problems.append(error)
            notes.add(f"{describe(network)} is left out. {error}")
    if not lines:
        raise problems[0]
    return Costs(sizes, lines, frozenset(of_one_size))


def settings_of(network: Network, size_wh: SizeWH) -> dict[str, Any]:
    return {"model.name": network[0], "model.stages": network[1], "model.imgsz": format_size_wh(size_wh)}


def _networks(variables: Variables, recipe: Recipe) -> Iterator[Network]:
    conditions = variables["model.stages"].when if "model.stages" in variables else {}
    for name in choices_of(variables, recipe, "model.name"):
        searched = holds(conditions.get("model.name", name), name)
        yield from ((name, stages) for stages in choices_of(variables if searched else {}, recipe, "model.stages"))


def photos_cached(cache_mb: int, sizes_wh: Sequence[SizeWH]) -> float:
    """How many inputs memory holds, at all of these sizes."""
    return 1e6 * cache_mb / (3 * sum(map(math.prod, sizes_wh)))


def describe(network: Network) -> str:
    return network[0] if network[1] is None else f"{network[0]} to stage {network[1]}"
