"""From a recipe to the photos that a model learns from."""

from __future__ import annotations

import logging
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import BACKGROUND, SPLITS, Dataset, Sample
from edgeplant.data.load import load_dataset, log_skipped
from edgeplant.data.pixels import PixelCache
from edgeplant.data.subsets import balanced_subset
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.preprocess import Preprocess
from edgeplant.runtime.vote import is_healthy
from edgeplant.store.recipe import Recipe, resolve_recipe
from edgeplant.store.run import SplitLists, read_run
from edgeplant.store.study import run_for
from edgeplant.tasks import Pixels, Task, TwoStageTask, task_for

log = logging.getLogger("edgeplant")
_INHERITED = ("model.", "severity.", "classifier.name", "classifier.stages", "classifier.imgsz", "vote.")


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
        return lambda sample: self.cache.get(sample, preprocess)


def continuing(recipe: Recipe) -> Recipe:
    """With `train.init`, the recipe with that run's task and network. Only the input size and tiles may differ."""
    if recipe.train.init is None:
        return recipe
    theirs = read_run(recipe.train.init).recipe.flat()
    inherited = {key: value for key, value in theirs.items() if key == "task" or key.startswith(_INHERITED)}
    ours = (recipe := recipe.with_defaults(inherited)).flat()
    for key in (
        "task",
        "model.name",
        "model.stages",
        "model.width",
        "model.depth",
        "classifier.name",
        "classifier.stages",
    ):
        if ours[key] != theirs[key]:
            raise EdgeplantError(f"--init continues a run whose {key} is {theirs[key]}, not {ours[key]}. Leave it out.")
    if ours["model.prune"] < theirs["model.prune"]:
        raise EdgeplantError(
            f"--init continues a run that is pruned by {theirs['model.prune']}, so --prune cannot be less."
        )
    return recipe


def on_data(recipe: Recipe, data: str | Path | None, overrides: Mapping[str, Any]) -> Recipe:
    """A run's recipe, with DATA in place of its dataset if that is given."""
    if data is not None:
        given = resolve_recipe(data).data
        # A bare dataset is read as the run's own was; a recipe brings its own way.
        bare = given.model_fields_set <= {"root"}
        recipe = recipe.model_copy(
            update={"data": recipe.data.model_copy(update={"root": given.root}) if bare else given}
        )
    refuse_idle_map(changed := recipe.changed(overrides))
    if (root := changed.data.root) is None or not root.exists():
        raise EdgeplantError(f"The run's dataset, {root}, is not there. Say where it is with --data.")
    return recipe


def refuse_idle_map(recipe: Recipe) -> None:
    if recipe.external.label_map and not (recipe.external.test or recipe.external.val or recipe.search.transfer):
        raise EdgeplantError("--external-label-map needs an external dataset. For the model's own, give --label-map.")


def read_for_training(recipe: Recipe) -> tuple[Task | TwoStageTask, Dataset]:
    refuse_idle_map(recipe)
    dataset = load_dataset(recipe.data)
    task = task_for(dataset, recipe.task)
    dataset = _limited(task.view(dataset), recipe.train.limit)
    _check_splits(dataset)
    if rule := task.postprocess_overrides(recipe, dataset.classes).get("severity"):
        _check_lesions(dataset, [dataset.classes[index] for index in rule.lesions])
    counts = Counter(label for sample in dataset.split("train") for label in sample.labels)
    for split in ("train", "val"):
        if dataset.multi_label and not any(sample.labels for sample in dataset.split(split)):
            raise EdgeplantError(f"No {split} photo of {dataset.root} has a label. Add some, or change the split.")
    if len(counts) < 2 and not dataset.multi_label and dataset.kind == "labels":
        raise EdgeplantError(f"The train split of {dataset.root} has {len(counts)} class; a classifier needs two.")
    if absent := [name for name in dataset.classes if not counts[name] and name != BACKGROUND]:
        log.warning("No train photo shows %s, so the model cannot learn that.", ", ".join(absent))
    sizes = ", ".join(f"{count:,} {split}" for split, count in dataset.split_sizes().items())
    several = " (multi-label)" * (dataset.multi_label and dataset.kind == "labels")
    log.info("Task: %s. Classes: %d%s. Photos: %s.", task.name, len(dataset.classes), several, sizes)
    return task, dataset


def load_pixels(
    task: Task, dataset: Dataset, preprocesses: Sequence[Preprocess], cache_mb: int, train_photos: int | None = None
) -> PreparedData:
    """Decode val and train, or some of train, once for all the input sizes. Unreadable photos are skipped."""
    _check_splits(dataset)
    photo_sizes = sorted((sample.size_wh for sample in dataset.split("train")), key=math.prod)
    cache, dataset = PixelCache(cache_mb), _limited(dataset, train_photos)
    skipped = cache.preload(dataset.split("val") + dataset.split("train"), preprocesses)
    log_skipped(skipped)
    _check_splits(dataset := dataset.without(skipped))
    return PreparedData(task, dataset, cache, photo_sizes[len(photo_sizes) // 2])


def leak_warning(samples: Sequence[Sample], trained_on: Collection[str], what: str) -> str | None:
    """What to say if some of the samples are, byte for byte, among the train photos with these digests."""
    if leaked := sum(sample.digest in trained_on for sample in samples):
        return f"The model is trained on {leaked} of these {len(samples)} {what}, which flatters its score."
    return None


def learned_before(recipe: Recipe) -> frozenset[str]:
    """The digests of the photos that the recipe's start and its teacher were trained on."""
    folders = filter(None, (recipe.train.init, recipe.train.teacher and run_for(recipe.train.teacher)))
    return frozenset().union(*(read_run(folder).trained_on() for folder in folders))


def other_inputs(recipe: Recipe) -> list[Path]:
    """What a training reads besides its dataset."""
    named = recipe.train.init, recipe.train.teacher, recipe.adapt.target, recipe.external.test, recipe.external.val
    return [path for name in named if name and (path := Path(name)).exists()]


def leak_warnings(dataset: Dataset, recipe: Recipe) -> list[str]:
    trained_on = {*split_lists(dataset)["train"].values(), *learned_before(recipe)}
    found = (leak_warning(dataset.split(split), trained_on, f"{split} photos") for split in ("val", "test"))
    return [f"{warning} See `edgeplant data audit`." for warning in found if warning]


def split_lists(dataset: Dataset) -> SplitLists:
    return {split: {sample.name: sample.digest for sample in dataset.split(split)} for split in SPLITS}


def with_splits(dataset: Dataset, recorded: SplitLists) -> Dataset:
    """Put every photo that a run knew back in the split that it had there."""
    known = {photo: split for split in SPLITS for photo in recorded.get(split, {}).items()}
    samples = (replace(s, split=known.get((s.name, s.digest), s.split)) for s in dataset.samples)
    return replace(dataset, samples=tuple(samples))


def _limited(dataset: Dataset, count: int | None) -> Dataset:
    """The dataset with `count` train photos at most."""
    if count is None:
        return dataset
    kept = set(balanced_subset(dataset.split("train"), count))
    return replace(dataset, samples=tuple(s for s in dataset.samples if s.split != "train" or s in kept))


def _check_lesions(dataset: Dataset, lesions: Sequence[str]) -> None:
    for split in ("train", "val"):
        if not any(label in lesions for sample in dataset.split(split) for label in sample.labels):
            raise EdgeplantError(f"No {split} photo of {dataset.root} shows a lesion. Add some, or change the split.")
    for name in filter(is_healthy, lesions):
        log.warning("The class %s counts as a lesion. If it is sound leaf, name it in severity.leaf.", name)


def _check_splits(dataset: Dataset) -> None:
    sizes = dataset.split_sizes()
    if sizes.get("train", 0) < 2 or not sizes.get("val"):
        found = ", ".join(f"{count} {split}" for split, count in sizes.items()) or "none"
        raise EdgeplantError(
            f"This needs train and val photos, and {dataset.root} has {found}. Add photos (three or more of each "
            "class), or give val a share in data.split."
        )
