"""The one cheap trial that a search runs, whatever its budget, where it would otherwise end with no model."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from edgeplant.runtime.units import parse_size_wh
from edgeplant.search.space import Settings
from edgeplant.search.swarm import Accept
from edgeplant.store.recipe import Recipe
from edgeplant.store.trial import Trial
from edgeplant.tuning.scheduling.opening import nearest_candidate
from edgeplant.tuning.variables import choices_of


def has_result(trials: Sequence[Trial]) -> bool:
    """Whether a trial gave a model that passed its gate, or showed that the limits are in the way."""
    return any(trial.state == "dropped" or (trial.gate_result and trial.gate_result.passed) for trial in trials)


def plain_candidates(recipe: Recipe, is_sound: Accept, seconds_for: Callable[[Settings], float]) -> Iterator[Settings]:
    """The model that the search was given, or else each network's cuts and input sizes, the quickest first.

    The networks come in the space's order, which is that of their promise: the very cheapest may do little better than
    guessing. All are in FP32, which loses nothing in export.
    """
    space = recipe.search.space or {}
    sizes = choices_of(space, recipe, "model.imgsz")

    def candidate(wanted: Settings) -> Settings:
        return nearest_candidate(recipe, wanted | {"export.precision": "fp32"})

    if "unchanged" in choices_of(space, recipe, "train.mode"):
        own_size = max(sizes, key=lambda size: math.prod(parse_size_wh(size)))
        yield from filter(is_sound, [candidate({"train.mode": "unchanged", "model.imgsz": own_size})])
        return
    shapes = list(itertools.product(choices_of(space, recipe, "model.stages"), sizes))
    for name in choices_of(space, recipe, "model.name"):
        own = [candidate({"model.name": name, "model.stages": stages, "model.imgsz": size}) for stages, size in shapes]
        yield from sorted(filter(is_sound, own), key=seconds_for)
