"""Where a study's accuracy was still rising when it ended, and what to try next."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from edgeplant.runtime.units import parse_size_wh
from edgeplant.store.model_settings import ModelSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.study import MOST_ACCURATE
from edgeplant.store.trial import TrainingRecord, Trial
from edgeplant.tuning import selection
from edgeplant.tuning.epoch_costs import Architecture
from edgeplant.tuning.model_summary import describe_size
from edgeplant.tuning.variables import choices_of
from edgeplant.tuning.weights_pool import Training

_LAST_SHARE = 4  # the last quarter of a curve shows whether it was still improving
_LEAST_GAIN_POINTS = 1.0  # in that quarter; a falling learning rate alone gives a little
_FEWEST_EPOCHS = 4
_CLEAR_GAIN_POINTS = 3.0
_LEAST_ROOM_POINTS = 0.5  # below 100%: with less, val could not show that anything had helped


@dataclass(frozen=True)
class _Tried:
    trial: Trial
    model: ModelSettings

    @property
    def pixels(self) -> int:
        return math.prod(self.model.imgsz)

    @property
    def depth(self) -> tuple[float, float]:
        return self.model.stages or math.inf, self.model.depth


def advice(
    trials: Sequence[Trial],
    recipe: Recipe,
    reference: Trial | None,
    winner: Trial | None,
    trainings: Mapping[int, Training],
) -> list[str]:
    """Describe each way in which accuracy was still rising. `trainings` are by the trial that made them."""
    if reference is None:
        return []
    best = _Tried(reference, _model_of(reference, recipe))
    tried = [_Tried(trial, _model_of(trial, recipe)) for trial in trials if trial.state == "complete"]
    family = [each for each in tried if each.model.name == best.model.name]
    found = [_rising_with_input(best, family), _untried_input(best, family, recipe), _rising_with_depth(best, family)]
    if not _has_room(reference):
        found = []
    if selection.original(trials):  # such a search only goes down from it
        found = [_above_original(reference, trials)]
    roles = {reference.trained_in: ("reference", reference)}
    if winner:
        roles[winner.trained_in] = "winner", winner
    for number, (role, trial) in roles.items():
        if number is not None and number in trainings and _has_room(trial):
            found.append(_rising_with_time(role, trainings[number].record))
    return [sentence for sentence in found if sentence]


def _has_room(trial: Trial) -> bool:
    """Whether its val score could still rise."""
    return 100 * (1 - (trial.value or 0.0)) >= _LEAST_ROOM_POINTS


def _model_of(trial: Trial, recipe: Recipe) -> ModelSettings:
    return recipe.changed({key: value for key, value in trial.settings.items() if key.startswith("model.")}).model


def _above_original(original: Trial, trials: Sequence[Trial]) -> str | None:
    best = max(trials, key=lambda trial: trial.value or 0.0)
    points = selection.points_below(original, best)
    if points < _CLEAR_GAIN_POINTS:
        return None
    return (
        f"Trial {best.number} is {points:.1f} points above the model that you gave on val, so that model had more to "
        f"learn. Train it on, or search again with --init on this study's {MOST_ACCURATE} folder."
    )


def _rising_with_input(best: _Tried, family: Sequence[_Tried]) -> str | None:
    smaller = [each for each in family if each.pixels < best.pixels and each.depth == best.depth]
    if not smaller or any(each.pixels > best.pixels for each in family):
        return None
    below = max(smaller, key=lambda each: (each.pixels, each.trial.value))
    if selection.points_below(below.trial, best.trial) <= 0:
        return None
    return (
        f"Accuracy was still rising with the input size: {Architecture.of(best.model)} scored {best.trial.value:.1%} "
        f"on val at {describe_size(best.model.imgsz)}, the largest that was tried, and {below.trial.value:.1%} at "
        f"{describe_size(below.model.imgsz)}. Try a larger --imgsz, with a larger --budget."
    )


def _untried_input(best: _Tried, family: Sequence[_Tried], recipe: Recipe) -> str | None:
    """Point out a reference that had only one input size, where the space has a larger."""
    if any(each.pixels != best.pixels for each in family):
        return None
    sizes = choices_of(recipe.search.space or {}, recipe, "model.imgsz")
    if all(math.prod(parse_size_wh(size)) <= best.pixels for size in sizes):
        return None
    return (
        f"The reference, {best.model.name}, was tried only at {describe_size(best.model.imgsz)}, and a larger input "
        "may be more accurate. Try a larger --imgsz, or a larger --budget."
    )


def _rising_with_depth(best: _Tried, family: Sequence[_Tried]) -> str | None:
    shallower = [each for each in family if each.depth < best.depth]
    if not shallower or any(each.depth > best.depth for each in family):
        return None
    below = max(shallower, key=lambda each: (each.depth, each.trial.value))
    if selection.points_below(below.trial, best.trial) <= 0:
        return None
    lesser = _describe_depth(below.model)
    if below.pixels != best.pixels:
        lesser += f" (at {describe_size(below.model.imgsz)}, against {describe_size(best.model.imgsz)})"
    remedy = "more --stages" if best.model.stages else "a larger --model"
    return (
        f"Accuracy was still rising with depth: {best.model.name} scored {best.trial.value:.1%} on val "
        f"{_describe_depth(best.model)}, the deepest that was tried, and {below.trial.value:.1%} "
        f"{lesser}. Try {remedy}, with a larger --budget."
    )


def _describe_depth(model: ModelSettings) -> str:
    if model.stages:
        return f"to stage {model.stages}"
    return "whole" if model.depth == 1 else f"at depth {model.depth:g}"


def _rising_with_time(role: str, record: TrainingRecord) -> str | None:
    if record.result is None:
        return None
    errors = record.result.errors
    if record.result.cut_short:
        return (
            f"The budget cut the {role}'s training short, after epoch {len(errors)}. "
            "Run the same command with a larger --budget, which extends the study."
        )
    if len(errors) < _FEWEST_EPOCHS:
        return None
    last = len(errors) // _LAST_SHARE
    gain_points = 100 * (min(errors[:-last]) - min(errors[-last:]))
    if gain_points < _LEAST_GAIN_POINTS:
        return None
    return (
        f"Accuracy was still rising with time: the {role} gained {gain_points:.1f} points on val in the last {last} of "
        f"its {len(errors)} epochs. Try a larger --budget, which extends the study, or more --epochs in a new one."
    )
