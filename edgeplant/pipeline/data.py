"""From a recipe to the dataset that a model learns from, and the checks on both. This module does not import torch."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from edgeplant.compress import techniques
from edgeplant.data.dataset import BACKGROUND, Dataset, Sample
from edgeplant.data.load import load_dataset
from edgeplant.data.model_classes import merged_for, without_leaves
from edgeplant.data.subsets import limit_train
from edgeplant.pipeline.external import has_idle_map, refuse_idle_map
from edgeplant.pipeline.parents import read_parent
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.vote import is_healthy, is_leaf
from edgeplant.store.recipe import Recipe, resolve_recipe
from edgeplant.store.run import Run
from edgeplant.store.study import run_for
from edgeplant.tasks import BaseTask, Task, TwoStageTask, task_for

log = logging.getLogger("edgeplant")
# The starts of the keys that `train.init` takes from its run, unless they are given.
_INHERITED = ("model.", "severity.", "classifier.name", "classifier.stages", "classifier.imgsz", "vote.")
# The keys that decide the shapes of the weights, and so cannot differ from that run's.
_ARCHITECTURE = (
    "task",
    "model.name",
    "model.stages",
    "model.width",
    "model.depth",
    "classifier.name",
    "classifier.stages",
)


def continuing(recipe: Recipe) -> Recipe:
    """With `train.init`, give the recipe that run's task and model. It refuses another architecture."""
    if recipe.train.init is None:
        if recipe.train.mode == "unchanged":
            raise EdgeplantError("The mode unchanged takes a trained model as it is. Give --init with one.")
        return recipe
    parent = read_parent(recipe.train.init).recipe
    theirs = parent.flat()
    inherited = {key: value for key, value in theirs.items() if key == "task" or key.startswith(_INHERITED)}
    recipe = recipe.with_defaults(inherited)
    ours = recipe.flat()
    for key in _ARCHITECTURE:
        if ours[key] != theirs[key]:
            raise EdgeplantError(f"--init continues a run whose {key} is {theirs[key]}, not {ours[key]}. Leave it out.")
    techniques.check_start(recipe, parent)
    return recipe


def on_data(recipe: Recipe, data: str | Path | None, overrides: Mapping[str, Any]) -> Recipe:
    """Put DATA, if it is given, in place of the dataset of a run's recipe. The overrides are checked, not applied."""
    if data is not None:
        settings = resolve_recipe(data).data
        if settings.model_fields_set <= {"root"}:  # a bare dataset is read as the run's own was; a recipe has its way
            settings = recipe.data.model_copy(update={"root": settings.root})
        recipe = recipe.model_copy(update={"data": settings})
    changed = recipe.changed(overrides)
    refuse_idle_map(changed, overrides)
    root = changed.data.root
    if root is None or not root.exists():
        raise EdgeplantError(f"The run's dataset, {root}, is not there. Say where it is with --data.")
    return recipe


def read_for_training(recipe: Recipe) -> tuple[Task | TwoStageTask, Dataset]:
    """Read the recipe's dataset as its task sees it, and refuse one that nothing can be learned from."""
    if has_idle_map(recipe):
        log.warning("external.label_map is not used, since the recipe names no external dataset.")
    dataset = load_dataset(recipe.data)
    task = task_for(dataset, recipe.task)
    if recipe.train.init:
        dataset = view_for_model(task, dataset, read_parent(recipe.train.init).classes)
    else:
        dataset = task.view(dataset)
    dataset = limit_train(dataset, recipe.train.limit)
    check_splits(dataset)
    if rule := task.postprocess_overrides(recipe, dataset.classes).get("severity"):
        _check_lesions(dataset, [dataset.classes[index] for index in rule.lesions])
        if not rule.leaf and recipe.severity.leaf is None:
            log.info("No class is a leaf, so severity will be a share of the whole photo. severity.leaf can name one.")
    _check_labels(dataset)
    sizes = ", ".join(f"{count:,} {split}" for split, count in dataset.split_sizes().items())
    multi_label = " (multi-label)" if dataset.multi_label and dataset.kind == "labels" else ""
    log.info("Task: %s. Classes: %d%s. Photos: %s.", task.name, len(dataset.classes), multi_label, sizes)
    return task, dataset


def read_for_run(recipe: Recipe, task: BaseTask, run: Run) -> Dataset:
    """Read the recipe's dataset as its task sees it, with each photo that the run knew in the split that it had."""
    return view_for_model(task, load_dataset(recipe.data), run.classes).with_splits(run.splits())


def view_for_model(task: BaseTask, dataset: Dataset, classes: Sequence[str]) -> Dataset:
    """The dataset as its task sees it, for a trained model of these classes.

    A mask marks the leaf whether or not it is sought, so a model of lesions alone is not asked for it.
    """
    viewed = task.view(dataset)
    if dataset.kind == "masks" and viewed.kind == "shapes" and not any(map(is_leaf, classes)):
        viewed = without_leaves(viewed)
    return merged_for(viewed, classes)


def other_inputs(recipe: Recipe) -> list[Path]:
    """List what a training reads besides its dataset."""
    train = recipe.train
    named = train.init, train.teacher, train.pool, recipe.adapt.target, recipe.external.test, recipe.external.val
    return [Path(name) for name in named if name and Path(name).exists()]


def learned_before(recipe: Recipe) -> frozenset[str]:
    """Return the digests of the photos that the recipe's start and its teacher were trained on."""
    digests: set[str] = set()
    if recipe.train.init:
        digests |= read_parent(recipe.train.init).trained_on or set()
    if recipe.train.teacher:
        digests |= read_parent(run_for(recipe.train.teacher)).trained_on or set()
    return frozenset(digests)


def leak_warnings(dataset: Dataset, recipe: Recipe) -> list[str]:
    """Return a warning for val and for test, if the recipe would train on some of their photos."""
    trained_on = {sample.digest for sample in dataset.split("train")} | learned_before(recipe)
    leaks = (_describe_leak(dataset.split(split), trained_on, f"{split} photos") for split in ("val", "test"))
    return [f"{leak} See `edgeplant data audit`." for leak in leaks if leak]


def warn_of_leak(samples: Sequence[Sample], trained_on: Collection[str], what: str) -> None:
    """Warn if some of the samples are, byte for byte, among the train photos with these digests."""
    if leak := _describe_leak(samples, trained_on, what):
        log.warning("%s", leak)


def check_splits(dataset: Dataset) -> None:
    """Refuse a dataset without enough train and val photos."""
    sizes = dataset.split_sizes()
    if sizes.get("train", 0) < 2 or not sizes.get("val"):
        found = ", ".join(f"{count} {split}" for split, count in sizes.items()) or "none"
        raise EdgeplantError(
            f"This needs train and val photos, and {dataset.root} has {found}. Add photos (three or more of each "
            "class), or give val a share in data.split."
        )


def _describe_leak(samples: Sequence[Sample], trained_on: Collection[str], what: str) -> str | None:
    if leaked := sum(sample.digest in trained_on for sample in samples):
        return f"The model is trained on {leaked} of these {len(samples)} {what}, which flatters its score."
    return None


def _check_labels(dataset: Dataset) -> None:
    for split in ("train", "val"):
        if dataset.multi_label and not any(sample.labels for sample in dataset.split(split)):
            raise EdgeplantError(f"No {split} photo of {dataset.root} has a label. Add some, or change the split.")
    counts = Counter(label for sample in dataset.split("train") for label in sample.labels)
    if len(counts) < 2 and not dataset.multi_label and dataset.kind == "labels":
        raise EdgeplantError(f"The train split of {dataset.root} has {len(counts)} class; a classifier needs two.")
    if absent := [name for name in dataset.classes if not counts[name] and name != BACKGROUND]:
        log.warning("No train photo shows %s, so the model cannot learn that.", ", ".join(absent))


def _check_lesions(dataset: Dataset, lesions: Sequence[str]) -> None:
    for split in ("train", "val"):
        if not any(label in lesions for sample in dataset.split(split) for label in sample.labels):
            raise EdgeplantError(f"No {split} photo of {dataset.root} shows a lesion. Add some, or change the split.")
    for name in filter(is_healthy, lesions):
        log.warning("The class %s counts as a lesion. If it is sound leaf, name it in severity.leaf.", name)
