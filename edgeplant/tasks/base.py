"""The protocols that tasks fit: `Task` for one network, `TwoStageTask` for a finder with a classifier."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.runtime.decode import Postprocess
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.products import Products
from edgeplant.runtime.results import Result
from edgeplant.store.adapt_settings import AdaptSettings
from edgeplant.store.model_settings import ModelSettings, TrainSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score

if TYPE_CHECKING:
    from edgeplant.training.adaptation import Unlabelled
    from edgeplant.training.loop import TrainSpec
    from edgeplant.training.network import Network
    from edgeplant.training.step import Loss, Targets

Pixels = Callable[[Sample], np.ndarray]  # a photo as the model's inputs, (windows, height, width, 3)


class WeightsUnavailableError(EdgeplantError):
    """A model's pretrained weights could not be downloaded."""

    def __init__(self, model: str, host: str, cause: BaseException) -> None:
        super().__init__(
            f"The pretrained weights of {model} cannot be had ({type(cause).__name__}). Check the connection to "
            f"{host}, choose another --model, or train from random weights with --no-pretrained."
        )


class BaseTask(Protocol):
    """What every task declares and does. None of it may import torch."""

    name: str
    metrics: tuple[str, ...]  # those that a search may go by
    # The task-specific recipe keys that it takes. Listing a key here makes the other tasks refuse it,
    # unless they list it too. A key that no task lists is for all.
    accepts: tuple[str, ...]
    parts: tuple[str, ...] = ()  # the names of its models, in the order in which they run, if it has more than one
    calibratable: bool = False  # its confidence is fitted on val, where it gives one label to a photo
    has_logistic_mode: bool = False  # its head can be fitted to frozen features, as `train.mode: logistic` asks
    taught_on_own_input: bool = False  # a teacher sees the student's input as it is, whatever its own size
    searched_by_descent: bool = False  # a search trains one network at length, and then shrinks it step by step
    warm_startable: bool = True  # a search may start one candidate from another's weights

    def produces(self, model: ModelSettings, dataset: Dataset) -> Products:
        """What each result of this model holds, once it has learnt from the dataset's `view`."""

    def main_metric(self, dataset: Dataset) -> str:
        """The metric that gates and searches go by on the dataset's `view`, unless they are told another."""
        return self.metrics[0]

    def is_explainable(self, model: ModelSettings) -> bool:
        """Whether Grad-CAM can show where this model looks."""
        return False

    def latency_depends_on_weights(self, model: ModelSettings) -> bool:
        """Whether what the model finds takes time too, so that each set of weights needs its own timing."""
        return False

    def is_known_to_export(self, model: ModelSettings) -> bool:
        """Whether the model may train without a trial export."""
        return True

    def defaults(self, recipe: Recipe) -> Mapping[str, Any]:
        """The dotted keys for which this task has its own default, with those defaults."""
        return {}

    def check(self, recipe: Recipe) -> None:
        """Refuse a setting that does not apply, and a model that is known not to export as the recipe asks."""

    def view(self, dataset: Dataset) -> Dataset:
        """The dataset as this task sees it."""

    def preprocess(self, model: ModelSettings) -> Preprocess:
        """How photos are made into this model's inputs."""

    def warnings(self, dataset: Dataset, preprocess: Preprocess) -> list[str]:
        """Warnings of what is lost when the photos are made into these inputs."""
        return []

    def postprocess_overrides(self, recipe: Recipe, classes: Sequence[str]) -> Mapping[str, Any]:
        """The fields of `Postprocess` that the recipe decides. It refuses a class that is not among these."""
        return {}

    def score(self, results: Sequence[Result], samples: Sequence[Sample], post: Postprocess) -> Score:
        """Score the results by `post`'s thresholds. They were decoded `for_scoring`, by any thresholds."""

    def apply_thresholds(self, result: Result, post: Postprocess) -> Result:
        """Turn a result that was decoded `for_scoring` into the one that `post` itself would have given."""
        return result

    def truth(self, sample: Sample, like: Result) -> Result:
        """A photo's labels in the form of a model's result, to draw beside it."""
        probabilities = np.isin(like.classes, sample.labels).astype(float)
        return Result(like.classes, probabilities, sample.labels, multi_label=like.multi_label)

    def agree(self, first: Result, second: Result) -> bool:
        """Whether two answers are the same."""
        return set(first.labels) == set(second.labels)

    def similarity(self, first: Result, second: Result) -> float:
        """How much of two answers is the same, from 0 to 1."""
        in_either = set(first.labels) | set(second.labels)
        if not in_either:
            return 1.0
        in_both = set(first.labels) & set(second.labels)
        return len(in_both) / len(in_either)

    def mistake(self, answer: Result, sample: Sample) -> tuple[str, float] | None:
        """The class and the confidence of the surest wrong claim in an answer, if it has one."""
        wrong = [name for name in answer.labels if name not in sample.labels]
        claims = [(name, float(answer.probabilities[answer.classes.index(name)])) for name in wrong]
        return max(claims, key=lambda claim: claim[1], default=None)

    def learns_in_few_epochs(self, model: ModelSettings) -> bool:
        """Whether this model is the one to prefer to the task's others where there is time for few epochs."""
        return False

    def missed(self, answer: Result, sample: Sample) -> int | None:
        """How many of the photo's labelled objects an answer lacks. None unless the task looks for objects."""
        return None


class Task(BaseTask, Protocol):
    """A task of one network. Only the methods that make or take a network, a `TrainSpec` or a loss may import torch."""

    draws_whole_photos: bool = False  # so that a TrainSpec at another input size gives the same batches

    def network(self, model: ModelSettings, classes: int) -> Network:
        """Build the model's network, with its pretrained weights if the settings ask for them."""

    def make_train_spec(
        self,
        dataset: Dataset,
        pixels: Pixels,
        preprocess: Preprocess,
        settings: TrainSettings,
        model: ModelSettings,
    ) -> TrainSpec:
        """The batches and the loss by which the model learns from the dataset's train split."""

    def adaptation_defaults(self, multi_label: bool) -> tuple[Sequence[str], AdaptSettings]:
        """The task's methods of adaptation, and its defaults, whose `lr` is a share of the run's own rate."""
        return (), AdaptSettings()

    def make_adaptation_spec(
        self, source: TrainSpec, network: Network, target: Unlabelled, settings: AdaptSettings, train: TrainSettings
    ) -> AbstractContextManager[TrainSpec]:
        """The batches and the loss by which it learns from the labelled `source` and the `target` photos at once."""
        raise EdgeplantError(f"The task {self.name} cannot be adapted.")

    def inputs_in_epoch(self, dataset: Dataset, preprocess: Preprocess) -> float:
        """About how many inputs, which are photos or their tiles, an epoch trains on."""
        return sum(len(preprocess.layout(sample.size_wh).windows) for sample in dataset.split("train"))

    def dummy_loss_and_targets(self, photos: int, size_wh: tuple[int, int]) -> tuple[Loss, Targets]:
        """A loss and made-up targets for a batch, which cost what real ones do."""

    def postprocess(self, dataset: Dataset, network: Network) -> Postprocess:
        """The network's decoding, before `postprocess_overrides` and before any threshold is chosen."""

    def tune_suppression(self, post: Postprocess, results: Sequence[Result], samples: Sequence[Sample]) -> Postprocess:
        """The decoding with its way of thinning out boxes chosen on these photos, whose results `post` decoded."""
        return post

    def tune_thresholds(self, post: Postprocess, results: Sequence[Result], samples: Sequence[Sample]) -> Postprocess:
        """The decoding with its thresholds chosen on these photos, whose results were decoded `for_scoring`."""
        return post


@runtime_checkable
class TwoStageTask(BaseTask, Protocol):
    """A task of a finder and a classifier, each of which is a `Task`. The recipe's `model` is the finder."""

    def recipes(self, recipe: Recipe) -> dict[str, Recipe]:
        """The recipe of each of its `parts`, by the part's name."""

    def dataset_of(self, part: str, recipe: Recipe, dataset: Dataset, folder: Path) -> Dataset:
        """A part's dataset, as its own task sees it. Photos that are made for it are kept in `folder`."""
