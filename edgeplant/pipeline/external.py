"""Photos from another source than the model's own: labelled ones in its classes, and a target without labels."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from edgeplant.data.dataset import BACKGROUND, Dataset, Sample
from edgeplant.data.label_map import orient_label_map
from edgeplant.data.load import load_dataset
from edgeplant.data.model_classes import in_model_classes
from edgeplant.data.names import normalize_name
from edgeplant.data.splits import assign_splits
from edgeplant.data.unlabelled import read_target
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.data_settings import DataSettings
from edgeplant.store.external_settings import ExternalSettings
from edgeplant.store.recipe import Recipe, resolve_recipe
from edgeplant.store.section import normal_key
from edgeplant.tasks import BaseTask

log = logging.getLogger("edgeplant")
_CLASSES_SHOWN = 3


def has_idle_map(recipe: Recipe) -> bool:
    """Whether the recipe has an external label map, and no external dataset to apply it to."""
    external = recipe.external
    return bool(external.label_map) and not (external.test or external.val or recipe.search.transfer)


def refuse_idle_map(recipe: Recipe, overrides: Mapping[str, Any] | None) -> None:
    """Refuse an idle external label map if the overrides, which the recipe already includes, give it.

    One that was stored passes: a transfer search's winner may hold the map without the dataset that it was for.
    """
    external = {key: value for key, value in (overrides or {}).items() if normal_key(key).startswith("external")}
    if has_idle_map(recipe) and Recipe().changed(external).external.label_map:
        raise EdgeplantError("--external-label-map needs an external dataset. For the model's own, give --label-map.")


def settings_of(name: str, settings: ExternalSettings, classes: Sequence[str]) -> DataSettings:
    """Return how to read the external dataset `name`, with its label map pointing to a model's classes."""
    overrides = {"data.label_map": settings.label_map} if settings.label_map else {}
    return orient_label_map(resolve_recipe(name, overrides).data, classes)


def read_external(
    settings: ExternalSettings, split: Literal["val", "test"], task: BaseTask, classes: Sequence[str]
) -> Dataset | None:
    """Read `external.val` or `external.test` in a model's classes. None if the settings name no such dataset."""
    name = getattr(settings, split)
    if name is None:
        return None
    data = settings_of(name, settings, classes)
    whole = load_dataset(data, make_split=False)
    if settings.val == settings.test:  # then the photos that choose must not be those that are reported
        whole = assign_splits(whole, data)
    dataset = task.view(replace(whole, samples=_samples_for(whole, split)))

    # Asked first, since `in_model_classes` would point to --label-map, which renames the model's own dataset.
    related = set(map(normalize_name, classes)) & set(map(normalize_name, dataset.classes)) - {BACKGROUND}
    if related:
        dataset = in_model_classes(dataset, classes, "--external-label-map")
    if not related or not dataset.samples:
        theirs = list(whole.classes[-_CLASSES_SHOWN:])
        ours = list(classes[-_CLASSES_SHOWN:])
        raise EdgeplantError(
            f"No {split} photo of {whole.root} shows a class of the model: it has such as {theirs}, "
            f"and the model {ours}. Give --external-label-map FILE to say which is which."
        )
    shared = {label for sample in dataset.samples for label in sample.labels}
    log.info("External %s: %d photos, of %d shared classes.", split, len(dataset.samples), len(shared))
    return dataset


def pool_of(folder: Path, dataset: Dataset) -> tuple[Sample, ...]:
    """Read the unlabelled photos to distil on, less any that the dataset has in any split."""
    in_train = {sample.digest for sample in dataset.split("train")}
    held_out = {sample.digest for sample in dataset.samples} - in_train
    return tuple(sample for sample in read_target(folder, held_out, role="pool") if sample.digest not in in_train)


def target_of(folder: Path, dataset: Dataset) -> tuple[Sample, ...]:
    """Read the unlabelled photos to adapt to, less any that are in the dataset's val or test split."""
    return read_target(folder, {sample.digest for sample in dataset.samples if sample.split != "train"})


def _samples_for(whole: Dataset, split: Literal["val", "test"]) -> tuple[Sample, ...]:
    """A dataset without splits counts whole. So does a lone split as test, which is reported but chooses nothing."""
    splits = whole.split_sizes()
    if not splits or (len(splits) == 1 and split == "test"):
        samples = tuple(replace(sample, split=split) for sample in whole.samples)
    else:
        samples = whole.split(split)
    if not samples:
        found = ", ".join(splits)
        raise EdgeplantError(f"--external-{split} reads the {split} split, and {whole.root} has only: {found}.")
    return samples
