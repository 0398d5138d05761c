"""What a pipeline offers, whether its task has one network or two. This module does not import torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from edgeplant.data.dataset import Dataset, Sample
    from edgeplant.pipeline.export.staged import StagedBundle
    from edgeplant.pipeline.inference import Answers
    from edgeplant.store.recipe import Recipe
    from edgeplant.store.run import Run
    from edgeplant.store.score import Score
    from edgeplant.tasks import BaseTask
    from edgeplant.training.hardware import Hardware
    from edgeplant.training.loop import TrainerCallbacks


@dataclass(frozen=True)
class TrainResult:
    """A finished training."""

    run: Run
    reused_weights: bool = False  # some came from an earlier training, so its time says little of what one costs
    notes: tuple[str, ...] = ()  # sentences on what it had to go without
    shallower: Mapping[int, Score] = field(default_factory=dict)  # of a logistic probe: val, were it cut after a stage


@dataclass(frozen=True)
class EpochCost:
    """What one epoch of a recipe is estimated to take."""

    seconds: float
    fixed_input_size: bool = False  # the network's weights are tied to its input size


class Photos(Protocol):
    """A dataset and its decoded photos, which a pipeline's trainer and exporter share."""

    @property
    def task(self) -> BaseTask: ...

    @property
    def dataset(self) -> Dataset:
        """The dataset as the task sees it, less the photos that turned out to be unreadable."""

    def load(self, recipes: Sequence[Recipe], train_photos: int | None = None) -> None:
        """Decode val and train, or `train_photos` of train, once for the inputs of all these recipes."""

    def warnings(self, recipe: Recipe) -> list[str]:
        """Say what is lost when the photos are made into the recipe's inputs."""


class Trainer(Protocol):
    """Trains recipes into run folders."""

    def check_weights(self, recipe: Recipe) -> None:
        """Build the recipe's networks. Raises WeightsUnavailableError if pretrained weights cannot be had."""

    def prepare(self, recipe: Recipe) -> None:
        """Refuse all that can be refused before training, the quickest first, and decode the photos."""

    def train(
        self,
        recipe: Recipe,
        out: Path,
        hardware: Hardware,
        val_chooses: bool = True,
        callbacks: TrainerCallbacks | None = None,
    ) -> TrainResult:
        """Train into `out`, or resume the run there. Without `val_chooses`, val picks no epoch and no threshold."""

    def for_splits(self, dataset: Dataset) -> Trainer:
        """Return a trainer for the same photos in other splits."""


class Exporter(Protocol):
    """Makes bundles. Their files are written to `folder`, and the caller saves the manifest."""

    def draft(self, recipe: Recipe, folder: Path) -> StagedBundle:
        """Export the untrained model, roughly calibrated: good for timing, and as proof that it can be exported."""

    def export(self, run: Run, recipe: Recipe, folder: Path) -> StagedBundle:
        """Export a run as the recipe says, score it on val, and gate it against FP32."""


class CostProbe(Protocol):
    """Estimates what a training will cost."""

    def epoch_cost(self, recipe: Recipe, hardware: Hardware) -> EpochCost:
        """Time a few steps on made-up batches. No photo is decoded for it, and no weights are downloaded."""


@dataclass(frozen=True)
class Pipeline:
    """All that is done with one task on one dataset, for `train`, `export` and a search alike."""

    photos: Photos
    trainer: Trainer
    exporter: Exporter
    probe: CostProbe


class UnexportedModel(Protocol):
    """A run's torch weights, used without its dataset."""

    def load_answers(self) -> Answers:
        """Load the weights, and return the function that answers photos with them."""

    def check_input_size(self, size_wh: tuple[int, int]) -> None:
        """Refuse an input size that the weights do not fit."""

    def export_for_timing(self, samples: Sequence[Sample], frame_wh: tuple[int, int], folder: Path) -> StagedBundle:
        """Write an unscored FP32 bundle. The photos only check the export and fill the timed frame."""
