"""A search space: named variables, each of which reads one coordinate of the unit cube."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edgeplant.store.search_settings import Choice, VariableSettings

Settings = dict[str, Choice]


def is_categorical(variable: VariableSettings) -> bool:
    """Whether the variable's values have no order, so that there is no halfway between two."""
    if variable.choices is None:
        return False
    numbers = all(type(choice) in (int, float) for choice in variable.choices)
    return not (numbers if variable.ordered is None else variable.ordered)


def value_at(variable: VariableSettings, position: float) -> Choice:
    """The value at a position from 0 to 1. Each of a discrete variable's values has an equal share of that span."""
    if variable.choices is not None:
        return variable.choices[_bin(position, len(variable.choices))]
    low, high = variable.low, variable.high
    assert low is not None and high is not None
    whole = isinstance(low, int) and isinstance(high, int)
    if variable.steps:
        position = _bin(position, variable.steps) / (variable.steps - 1)
    elif whole and not variable.log:
        return low + _bin(position, int(high - low) + 1)
    value = low * (high / low) ** position if variable.log else low + (high - low) * position
    return round(value) if whole else min(max(float(f"{value:.4g}"), low), high)  # four digits can be typed again


def position_of(variable: VariableSettings, value: Choice) -> float:
    """The inverse of `value_at`; of a discrete value, the middle of its share."""
    if variable.choices is not None:
        return (variable.choices.index(value) + 0.5) / len(variable.choices)
    low, high = variable.low, variable.high
    assert low is not None and high is not None and isinstance(value, int | float)
    share = math.log(value / low) / math.log(high / low) if variable.log else (value - low) / (high - low)
    count = variable.steps
    if not count and isinstance(low, int) and isinstance(high, int) and not variable.log:
        count = high - low + 1
    if count:
        share = (round(share * (count - 1)) + 0.5) / count
    return min(max(share, 0.0), 1.0)


def values_of(variable: VariableSettings, most: int = 16) -> list[Choice]:
    """All of a discrete variable's values; of a continuous one, `most`, from end to end."""
    count = len(variable.choices or ()) or variable.steps
    positions = (np.arange(count) + 0.5) / count if count else np.linspace(0, 1, most)
    return list(dict.fromkeys(value_at(variable, float(position)) for position in positions))


def holds(condition: Choice | list[Choice], value: Choice) -> bool:
    """Whether a value is the one that a condition names, or among its list."""
    return value in (condition if isinstance(condition, list) else [condition])


def _feature_count(variable: VariableSettings) -> int:
    return len(variable.choices or ()) if is_categorical(variable) else 1


def _bin(position: float, count: int) -> int:
    return min(math.floor(position * count), count - 1)


@dataclass(frozen=True)
class Space:
    """Variables in order. One that has a condition comes after those that the condition names."""

    variables: Mapping[str, VariableSettings]

    def __post_init__(self) -> None:
        names = list(self.variables)
        for index, (name, variable) in enumerate(self.variables.items()):
            for other in variable.when:
                if other not in names[:index]:
                    raise ValueError(f"{name} depends on {other}, which must be listed before it.")

    def decode(self, position: np.ndarray) -> Settings:
        """The values at a position, (variables,), less those whose conditions do not hold there."""
        settings: Settings = {}
        for (name, variable), coordinate in zip(self.variables.items(), position.tolist(), strict=True):
            if all(other in settings and holds(wanted, settings[other]) for other, wanted in variable.when.items()):
                settings[name] = value_at(variable, coordinate)
        return settings

    def admits(self, settings: Settings) -> bool:
        """Whether each of these names is a variable that can take its value."""
        return all(
            name in self.variables and value in values_of(self.variables[name]) for name, value in settings.items()
        )

    def active(self, position: np.ndarray) -> np.ndarray:
        """(variables,) bool: which variables count at this position."""
        settings = self.decode(position)
        return np.array([name in settings for name in self.variables], bool)

    def encode(self, settings: Settings, otherwise: np.ndarray | None = None) -> np.ndarray:
        """A position that has these values. Other variables are as in `otherwise`, or in the middle."""
        position = np.full(len(self.variables), 0.5) if otherwise is None else otherwise.copy()
        for index, (name, variable) in enumerate(self.variables.items()):
            if name in settings:
                position[index] = position_of(variable, settings[name])
        return position

    def features(self, settings: Settings) -> np.ndarray:
        """For a model of the space: a number for each ordered variable and each choice of the others, all around 0."""
        values: list[float] = []
        for name, variable in self.variables.items():
            if name not in settings:
                values += [0.0] * _feature_count(variable)
            elif is_categorical(variable):
                values += [0.25 if settings[name] == choice else -0.25 for choice in variable.choices or ()]
            else:
                values.append(position_of(variable, settings[name]) - 0.5)
        return np.array(values, float)

    def feature_names(self) -> list[str]:
        """Each feature's variable."""
        return [name for name, variable in self.variables.items() for _ in range(_feature_count(variable))]
