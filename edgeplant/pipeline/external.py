"""Photos from another source than the model's own: labelled ones in its classes, and a target without labels."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from edgeplant.data.dataset import BACKGROUND, Dataset, Sample
from edgeplant.data.label_map import orient_label_map
from edgeplant.data.load import load_dataset, log_skipped
from edgeplant.data.names import normalize_name
from edgeplant.data.splits import assign_splits
from edgeplant.data.unlabelled import enough, read_target
from edgeplant.pipeline.data import PreparedData, leak_warning
from edgeplant.pipeline.inference import in_model_classes
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.store.adapt_settings import ExternalSettings
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.recipe import Recipe, resolve_recipe
from edgeplant.tasks import BaseTask

log = logging.getLogger("edgeplant")


def settings_of(name: str, settings: ExternalSettings, classes: Sequence[str]) -> DataSettings:
    return orient_label_map(
        resolve_recipe(name, {"data.label_map": settings.label_map} if settings.label_map else {}).data, classes
    )


def read_external(
    settings: ExternalSettings, split: Literal["val", "test"], task: BaseTask, classes: Sequence[str]
) -> Dataset | None:
    """That split of the dataset named for it. One that brings no splits counts whole, unless it is named for both."""
    if (name := getattr(settings, split)) is None:
        return None
    whole = load_dataset(data := settings_of(name, settings, classes), make_split=False)
    if settings.val == settings.test:
        whole = assign_splits(whole, data)
    counts_whole = len(whole.split_sizes()) <= (split == "test")  # a lone split may be reported, but not choose
    samples = tuple(replace(each, split=split) for each in whole.samples) if counts_whole else whole.split(split)
    if not samples:
        found = ", ".join(whole.split_sizes())
        raise EdgeplantError(f"--external-{split} reads the {split} split, and {whole.root} has only: {found}.")
    dataset = task.view(replace(whole, samples=samples))
    # Asked first, since `in_model_classes` would point to --label-map, which renames the model's own dataset.
    related = set(map(normalize_name, classes)) & set(map(normalize_name, dataset.classes)) - {BACKGROUND}
    if not related or not (dataset := in_model_classes(dataset, classes, "--external-label-map")).samples:
        raise EdgeplantError(
            f"No {split} photo of {whole.root} shows a class of the model: it has such as {list(whole.classes[-3:])}, "
            f"and the model {list(classes[-3:])}. Give --external-label-map FILE to say which is which."
        )
    shared = {label for sample in dataset.samples for label in sample.labels}
    log.info("External %s: %d photos, of %d shared classes.", split, len(dataset.samples), len(shared))
    return dataset


def with_field_photos(
    prepared: PreparedData, recipe: Recipe, preprocesses: Sequence[Preprocess], target_photos: int | None = None
) -> PreparedData:
    """With the recipe's target, or some of it, and its external test photos, all decoded."""
    dataset, target = prepared.dataset, tuple[Sample, ...]()
    if folder := recipe.adapt.target:
        target = enough(readable(prepared, target_of(folder, dataset)[:target_photos], preprocesses), folder)
    external = read_external(recipe.external, "test", prepared.task, dataset.classes)
    test = readable(prepared, external.samples if external else (), preprocesses)
    if leak := leak_warning(test, {s.digest for s in (*target, *dataset.split("train"))}, "external test photos"):
        log.warning("%s", leak)
    return replace(prepared, target=target, external_test=test)


def readable(
    prepared: PreparedData, samples: Sequence[Sample], preprocesses: Sequence[Preprocess]
) -> tuple[Sample, ...]:
    """Decode them into the material's cache."""
    log_skipped(skipped := prepared.cache.preload(samples, preprocesses) if samples else [])
    lost = {entry.name for entry in skipped}
    return tuple(sample for sample in samples if sample.name not in lost)


def target_of(folder: Path, dataset: Dataset) -> tuple[Sample, ...]:
    return read_target(folder, {sample.digest for sample in dataset.samples if sample.split != "train"})
