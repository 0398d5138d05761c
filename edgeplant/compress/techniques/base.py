"""The hooks through which a compression technique takes part in training, export and search."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from edgeplant.store.model_settings import ExportSettings
from edgeplant.store.recipe import Recipe

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

    from edgeplant.compress.techniques.distillation import Teacher
    from edgeplant.training.loop import TrainSpec
    from edgeplant.training.network import Network

Shapes = Mapping[str, Sequence[int]]  # of a network's weights, by their names in its state dict


@dataclass(frozen=True)
class FailedExport:
    """An export that failed its gate, with the means to try it again."""

    settings: ExportSettings
    onnx_file: Path  # in FP32
    calibration_inputs: Callable[[int], Sequence[np.ndarray]]  # count -> inputs, each (height, width, 3) uint8
    excess_points: float  # how much more of the val score it lost than the gate allows
    excess_with: Callable[[Sequence[str]], float]  # exports and scores it with these layers in float; 0 or less passes


class Technique:
    """A compression technique. Every hook but `is_used` does nothing unless it is overridden.

    The hooks that take only recipes must not import torch, since a search's main process calls them. The others import
    the technique's module when they are called.
    """

    name: str
    stage: Literal["train", "export"] = "train"
    switch: str  # the recipe key by which a search turns it on and off
    other_keys: tuple[str, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        return (self.switch, *self.other_keys)

    def is_used(self, recipe: Recipe) -> bool:
        raise NotImplementedError

    def describe(self, recipe: Recipe) -> str | None:
        """Return a few words on how the technique changes the network, such as "pruned by 50%"."""
        return None

    def epoch_cost(self, recipe: Recipe, timed: Recipe) -> float:
        """Return the factor on an epoch's time, which was measured with plain steps on the network of `timed`."""
        return 1.0

    def why_cannot_start_from(self, recipe: Recipe, parent: Recipe) -> str | None:
        """Return the error message if the recipe cannot start from the weights of a run of `parent`."""
        return None

    def continues(self, recipe: Recipe, parent: Recipe) -> bool:
        """Whether the network keeps all that a run of `parent` learned, so that the epochs of the two add up."""
        return True

    def check_export(self, recipe: Recipe) -> None:
        """Raise an EdgeplantError, with the remedy, if a network trained by the recipe must not be exported by it."""

    def transform(self, network: Network, recipe: Recipe, original: Shapes, examples: Tensor | None) -> None:
        """Change a network before training. `original` has its shapes as built, before it took any run's weights.

        `examples` is a batch of train inputs, where the network is to be refitted to what it gave before the change.
        """

    def restore(self, network: Network, weights: Mapping[str, Tensor]) -> None:
        """Change a newly built network so that the stored weights of a transformed one fit it."""

    def wrap_spec(self, spec: TrainSpec, recipe: Recipe, load_teacher: Callable[[], Teacher]) -> TrainSpec:
        """Return the batches and the loss to train with."""
        return spec

    def training_context(self, network: Network, recipe: Recipe) -> AbstractContextManager[None]:
        """Return the context to train in. On leaving it, the network is an ordinary one again."""
        return nullcontext()

    def float_layers(self, failed: FailedExport) -> Sequence[str]:
        """Return the layers to leave in float: either none, or a choice that `failed.excess_with` has tried."""
        return ()
