"""A dataset's photos, decoded once and held for any number of trainings and exports."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.data.load import log_skipped
from edgeplant.data.pixels import PixelCache
from edgeplant.data.subsets import limit_train
from edgeplant.data.unlabelled import enough
from edgeplant.pipeline.data import check_splits, warn_of_leak
from edgeplant.pipeline.external import read_external, target_of
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.recipe import Recipe
from edgeplant.tasks import Pixels, Task


@dataclass(frozen=True)
class PreparedData:
    """A dataset as its task sees it, whose train and val photos are known to be readable."""

    task: Task
    dataset: Dataset
    cache: PixelCache
    photo_size_wh: tuple[int, int]  # of the train photo whose area is the median
    target: tuple[Sample, ...] = ()  # unlabelled, from the field
    external_test: tuple[Sample, ...] = ()

    def pixels(self, preprocess: Preprocess) -> Pixels:
        """Return the function that gives a photo as the inputs of this preprocessing."""
        return lambda sample: self.cache.get(sample, preprocess)

    def readable(self, samples: Sequence[Sample], preprocesses: Sequence[Preprocess]) -> tuple[Sample, ...]:
        """Decode further photos into the cache, and return those that could be read."""
        if not samples:
            return ()
        skipped = self.cache.preload(samples, preprocesses)
        log_skipped(skipped)
        lost = {entry.name for entry in skipped}
        return tuple(sample for sample in samples if sample.name not in lost)


class DecodedPhotos:
    """The `Photos` of one network. They are decoded again only for an input that is not among those loaded."""

    def __init__(self, task: Task, dataset: Dataset) -> None:
        self.task = task
        self.dataset = dataset
        self._prepared: PreparedData | None = None
        self._preprocesses: list[Preprocess] = []
        self._on_release: list[Callable[[], None]] = []

    def load(self, recipes: Sequence[Recipe], train_photos: int | None = None) -> None:
        self._release()
        self._preprocesses = list(dict.fromkeys(self.task.preprocess(recipe.model) for recipe in recipes))
        prepared = decode_photos(self.task, self.dataset, recipes[0], self._preprocesses, train_photos)
        self._prepared = with_field_photos(prepared, recipes[0], self._preprocesses, train_photos)
        self.dataset = self._prepared.dataset

    def warnings(self, recipe: Recipe) -> list[str]:
        return self.task.warnings(self.dataset, self.task.preprocess(recipe.model))

    def prepared_for(self, recipe: Recipe) -> PreparedData:
        """Return the photos as the recipe's inputs, decoding them first if need be."""
        if self._prepared is None or self.task.preprocess(recipe.model) not in self._preprocesses:
            self.load([recipe])
        assert self._prepared is not None
        return self._prepared

    def for_splits(self, dataset: Dataset) -> DecodedPhotos:
        """Return the same photos in other splits, without decoding them again."""
        other = DecodedPhotos(self.task, dataset)
        if self._prepared is not None:
            other._prepared = replace(self._prepared, dataset=dataset)
            other._preprocesses = self._preprocesses
        return other

    def on_release(self, callback: Callable[[], None]) -> None:
        """Have a holder of the photos let them go before others are decoded, so that memory never holds both."""
        self._on_release.append(callback)

    def _release(self) -> None:
        self._prepared = None
        for callback in self._on_release:
            callback()


def decode_photos(
    task: Task, dataset: Dataset, recipe: Recipe, preprocesses: Sequence[Preprocess], train_photos: int | None = None
) -> PreparedData:
    """Decode val and train, or some of train, once for all the input sizes. Unreadable photos are skipped."""
    check_splits(dataset)
    photo_sizes = sorted((sample.size_wh for sample in dataset.split("train")), key=math.prod)
    dataset = limit_train(dataset, train_photos)
    cache = PixelCache(recipe.train.cache_mb)
    skipped = cache.preload(dataset.split("val") + dataset.split("train"), preprocesses)
    log_skipped(skipped)
    dataset = dataset.without(skipped)
    check_splits(dataset)
    return PreparedData(task, dataset, cache, photo_size_wh=photo_sizes[len(photo_sizes) // 2])


def with_field_photos(
    prepared: PreparedData, recipe: Recipe, preprocesses: Sequence[Preprocess], target_photos: int | None = None
) -> PreparedData:
    """Add the recipe's target, or `target_photos` of it, and its external test photos, all decoded."""
    dataset = prepared.dataset
    target: tuple[Sample, ...] = ()
    if folder := recipe.adapt.target:
        target = enough(prepared.readable(target_of(folder, dataset)[:target_photos], preprocesses), folder)
    external = read_external(recipe.external, "test", prepared.task, dataset.classes)
    external_test = prepared.readable(external.samples if external else (), preprocesses)
    trained_on = {sample.digest for sample in (*target, *dataset.split("train"))}
    warn_of_leak(external_test, trained_on, "external test photos")
    return replace(prepared, target=target, external_test=external_test)
