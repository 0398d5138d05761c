"""The `search` section of a recipe."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from edgeplant.runtime.units import parse_duration
from edgeplant.store.model_settings import expand_engine_keywords
from edgeplant.store.section import AnyCase, FileOrName, Section, Share

Choice = bool | int | float | str | None
Metric = Literal["accuracy", "macro_f1", "map50", "map50_95", "f1", "lesion_iou", "miou", "dice"]
Objective = Annotated[Literal["score", "latency", "p99", "size", "memory", "energy", "parameters", "transfer"], AnyCase]
Algorithm = Literal["mopso", "pso", "ndwpso", "mo-ndwpso", "qd", "random"]
SCORES = ("score", "transfer")  # the objectives of which more is better


class VariableSettings(Section):
    """One dimension of the space: `choices`, or a range from `low` to `high`. A bare list stands for choices."""

    choices: list[Choice] | None = Field(default=None, min_length=1)
    ordered: bool | None = None  # whether neighbouring choices are alike; None: if they are numbers
    low: int | float | None = None
    high: int | float | None = None
    log: bool = False
    steps: int | None = Field(default=None, ge=2)  # use only this many evenly spaced values of the range
    when: dict[str, Choice | list[Choice]] = {}  # noqa: RUF012  (active only while these variables have these values)

    @model_validator(mode="after")
    def _one_form(self) -> VariableSettings:
        if self.choices is not None:
            if self.low is not None or self.high is not None or self.log or self.steps:
                raise ValueError("give either choices, or a range with low and high")
        elif self.low is None or self.high is None or self.low >= self.high:
            raise ValueError("give choices, or a range with low below high")
        elif self.log and self.low <= 0:
            raise ValueError("a log range must start above 0")
        return self


def _as_variable(value: Any) -> Any:
    return {"choices": value} if isinstance(value, list) else value


SpaceSettings = dict[str, Annotated[VariableSettings, BeforeValidator(_as_variable)]]


class Limits(Section):
    """What a trial must keep to, if it is to win."""

    max_latency_ms: float | None = Field(default=None, gt=0)
    max_energy_mj: float | None = Field(default=None, gt=0)  # for a frame
    max_size_mb: float | None = Field(default=None, gt=0)
    min_recall: dict[str, Share] = {}  # noqa: RUF012  (class -> val recall)

    @property
    def any_set(self) -> bool:
        return bool(self.max_latency_ms or self.max_energy_mj or self.max_size_mb or self.min_recall)


class SearchSettings(Section):
    """The `search` section. docs/search.md explains each key."""

    budget: Annotated[float, BeforeValidator(parse_duration)] = 1200.0  # seconds of wall-clock time
    trials: int | None = Field(default=None, ge=1)
    fit: bool = True  # leave out what is too slow to train, and take `train.epochs` as a ceiling
    full_epochs: int | None = Field(default=None, ge=1)  # a finalist's; None: `train.epochs`, or 4 times its default
    algorithm: Annotated[Algorithm, AnyCase] = "mopso"
    particles: int | None = Field(default=None, ge=2, le=1000)  # None: 5, or 10 on a GPU
    metric: Annotated[Metric | None, AnyCase] = None
    tolerance: float = Field(default=1.0, ge=0)  # points below the best val score that the winner may be
    loss_tolerance: float = Field(default=0.03, ge=0)  # val loss above its rivals' best that the winner may have
    objective: Objective = "latency"  # in which the winner is best
    objectives: list[Objective] | None = Field(default=None, max_length=5)  # of the front; None: score, that, and size
    weights: dict[Objective, Annotated[float, Field(gt=0)]] = {}  # noqa: RUF012  (for a point of score or a doubling)
    transfer: Annotated[str | None, FileOrName] = None  # a second dataset or recipe, whose val split is scored too
    device: str | Annotated[list[str], Field(min_length=1, max_length=16)] | None = None  # None: this machine
    ray: str | None = None  # a cluster's address, or `local`
    screen: bool | None = None  # choose among several moves by a model of past trials; None: unless it is random
    stop_early: bool = True
    warm_start: bool = True
    max_disk_mb: float = Field(default=2000.0, ge=0)  # for the weights and bundles that are kept
    threads: int | None = Field(default=None, ge=1)
    limits: Limits = Limits()
    space_file: Annotated[str | None, FileOrName] = None  # in place of the task's default space
    space: Annotated[SpaceSettings | None, BeforeValidator(expand_engine_keywords)] = None  # None: the default
    exclude: list[dict[str, Choice | list[Choice]]] = []  # noqa: RUF012  (combinations of the space's values)

    @model_validator(mode="before")
    @classmethod
    def _named_space(cls, given: Any) -> Any:
        """`space: training` stands for `space_file: training`."""
        if isinstance(given, dict) and isinstance(given.get("space"), str):
            return {key: value for key, value in given.items() if key != "space"} | {"space_file": given["space"]}
        return given

    @model_validator(mode="after")
    def _transfer_has_data(self) -> SearchSettings:
        if "transfer" in {self.objective, *self.weights, *(self.objectives or ())} and not self.transfer:
            raise ValueError("the objective transfer needs a second dataset, from --transfer")
        return self

    @property
    def axes(self) -> tuple[str, ...]:
        """All the objectives, the score first."""
        cost = "latency" if self.objective in (*SCORES, "size") else self.objective
        listed = (cost, "size") if self.objectives is None else self.objectives
        names = ["score", *listed, self.objective, *self.weights]
        if self.transfer:
            names.append("transfer")
        return tuple(dict.fromkeys(names))

    @property
    def devices(self) -> list[str | None]:
        """The devices to search for. None stands for this machine."""
        return [*self.device] if isinstance(self.device, list) else [self.device]
