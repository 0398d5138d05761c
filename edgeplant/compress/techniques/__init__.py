"""Compression techniques, applied together: each function calls one hook of every row in the table.

Importing this package imports no torch.
"""

from __future__ import annotations

import copy
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from edgeplant.compress.techniques.base import FailedExport, Shapes, Technique
from edgeplant.compress.techniques.table import TECHNIQUES
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.recipe import Recipe

if TYPE_CHECKING:
    from torch import Tensor

    from edgeplant.compress.techniques.distillation import Teacher
    from edgeplant.training.loop import TrainSpec
    from edgeplant.training.network import Network

log = logging.getLogger("edgeplant")
# The recipe keys that turn on the techniques which act on a training.
TRAINING_SWITCHES = tuple(technique.switch for technique in TECHNIQUES if technique.stage == "train")


def used_by(recipe: Recipe) -> list[Technique]:
    """Return the techniques that the recipe turns on."""
    return [technique for technique in TECHNIQUES if technique.is_used(recipe)]


def describe(recipe: Recipe) -> list[str]:
    """Return a phrase, such as "pruned by 50%", for each technique that changes the recipe's network."""
    phrases = [technique.describe(recipe) for technique in used_by(recipe)]
    return [phrase for phrase in phrases if phrase is not None]


def epoch_cost(recipe: Recipe, timed: Recipe) -> float:
    """Return the factor on an epoch's time, which was measured on the network of `timed`. A teacher's time is extra."""
    return math.prod(technique.epoch_cost(recipe, timed) for technique in TECHNIQUES)


def can_start_from(recipe: Recipe, parent: Recipe) -> bool:
    """Whether every technique lets the recipe start from the weights of a run of `parent`."""
    return all(technique.why_cannot_start_from(recipe, parent) is None for technique in TECHNIQUES)


def check_start(recipe: Recipe, parent: Recipe) -> None:
    """Raise an EdgeplantError unless the recipe can start from the weights of a run of `parent`."""
    for technique in TECHNIQUES:
        if reason := technique.why_cannot_start_from(recipe, parent):
            raise EdgeplantError(reason)


def continues(recipe: Recipe, parent: Recipe) -> bool:
    """Whether the network keeps all that a run of `parent` learned, so that the epochs of the two add up."""
    return all(technique.continues(recipe, parent) for technique in TECHNIQUES)


def retries_export(recipe: Recipe) -> bool:
    """Whether an export may be made many times over, into a graph that depends on the weights and the calibration."""
    return any(technique.stage == "export" for technique in used_by(recipe))


def check_export(recipe: Recipe) -> None:
    """Raise an EdgeplantError, with the remedy, if a network trained by the recipe must not be exported by it."""
    for technique in used_by(recipe):
        technique.check_export(recipe)


def warn_about_export(recipe: Recipe) -> None:
    """Before a training, warn if its own export settings will be refused. `export` can still be given others."""
    try:
        check_export(recipe)
    except EdgeplantError as error:
        log.warning("%s", error)


def shapes_of(network: Network) -> Shapes:
    """Return the shapes of the network's weights, for `transform`."""
    untied = copy.deepcopy(network)
    untied.untie_channels()
    return {name: tuple(tensor.shape) for name, tensor in untied.state_dict().items()}


def transform(network: Network, recipe: Recipe, original: Shapes, examples: Tensor | None = None) -> None:
    """Change a network before training. `original` has its shapes as built, before it took any run's weights."""
    for technique in used_by(recipe):
        technique.transform(network, recipe, original, examples)


def restore(network: Network, recipe: Recipe, weights: Mapping[str, Tensor]) -> None:
    """Change a newly built network so that the weights of a run of `recipe` fit it."""
    for technique in used_by(recipe):
        technique.restore(network, weights)


def wrap_spec(spec: TrainSpec, recipe: Recipe, load_teacher: Callable[[], Teacher]) -> TrainSpec:
    """Return the batches and the loss to train with. The teacher is loaded only if a technique needs it."""
    for technique in used_by(recipe):
        spec = technique.wrap_spec(spec, recipe, load_teacher)
    return spec


@contextmanager
def training_context(network: Network, recipe: Recipe) -> Iterator[None]:
    """Enter the training context of every technique that the recipe uses."""
    with ExitStack() as stack:
        for technique in used_by(recipe):
            stack.enter_context(technique.training_context(network, recipe))
        yield


def float_layers(failed: FailedExport) -> Sequence[str]:
    """Return the layers to leave in float: either none, or a choice that `failed.excess_with` has tried."""
    for technique in TECHNIQUES:
        if layers := technique.float_layers(failed):
            return layers
    return ()
