"""Setting up a search for the descendants of a trained model, which is then its reference, parent and teacher."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from edgeplant.data.dataset import Dataset
from edgeplant.data.names import normalize_name
from edgeplant.pipeline.parents import Parent, read_parent
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.runtime.units import format_size_wh
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import VariableSettings
from edgeplant.tasks import BaseTask, get_task
from edgeplant.tuning.narrowing import shaped_like_photos
from edgeplant.tuning.variables import Variables

SPACE = "descendants"
SIZE_SHARES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3)  # of the model's own sides
PRUNED_SHARES = (0.25, 0.375, 0.5, 0.625, 0.75)
_LEAST_STEPS = 50  # in an epoch: a pruned network recovers by steps, so few photos go in small batches
_SMALLEST_BATCH = 4


def seeks_descendants(recipe: Recipe) -> bool:
    return recipe.search.space_file == SPACE


def with_descendants(recipe: Recipe, task: BaseTask, dataset: Dataset) -> Recipe:
    """Have a search with `train.init` seek that model's descendants, unless it is there to learn something new."""
    if seeks_descendants(recipe) and recipe.train.init is None:
        raise EdgeplantError(f"The space {SPACE} needs a trained model. Give --init with a run or a best.pt.")
    if recipe.train.init is None or recipe.search.space is not None:
        return recipe
    if recipe.search.space_file is None and _only_shrinks(recipe, read_parent(recipe.train.init), task, dataset):
        recipe = recipe.changed({"search.space_file": SPACE})
    if not seeks_descendants(recipe):
        return recipe
    usual = recipe.with_defaults(task.defaults(recipe)).train.batch_size
    batch_size = int(np.clip(len(dataset.split("train")) // _LEAST_STEPS, _SMALLEST_BATCH, max(usual, _SMALLEST_BATCH)))
    return recipe.with_defaults({"train.teacher": recipe.train.init, "train.batch_size": batch_size})


def with_sizes_and_pruning(
    variables: Variables, recipe: Recipe, dataset: Dataset, camera_wh: tuple[int, int] | None, flags: Collection[str]
) -> Variables:
    """Add the two variables whose choices follow from the model, unless they are fixed."""
    assert recipe.train.init is not None
    own = read_parent(recipe.train.init).recipe.model
    added: Variables = {}
    if "model.imgsz" not in flags and recipe.model.imgsz == own.imgsz:
        added["model.imgsz"] = _sizes(recipe, dataset, camera_wh)
    if "model.prune" not in flags:
        shares = [own.prune, *(share for share in PRUNED_SHARES if share > own.prune)]
        added["model.prune"] = VariableSettings.model_validate({"choices": shares, "when": {"train.mode": "finetune"}})
    return variables | added


def _only_shrinks(recipe: Recipe, parent: Parent, task: BaseTask, dataset: Dataset) -> bool:
    """Whether the model has nothing new to learn, and the recipe lets it be tried as it is."""
    if task.parts or parent.recipe.train.mode == "logistic" or recipe.adapt.target or recipe.train.pool:
        return False
    if "train.mode" in recipe.flat(only_given=True) or recipe.model.prune != parent.recipe.model.prune:
        return False
    if not set(map(normalize_name, dataset.classes)) <= set(map(normalize_name, parent.classes)):
        return False
    return parent.trained_on is None or all(sample.digest in parent.trained_on for sample in dataset.split("train"))


def _sizes(recipe: Recipe, dataset: Dataset, camera_wh: tuple[int, int] | None) -> VariableSettings:
    """The input sizes, the smallest first. A square one loses the padding that the photos would leave."""
    pads = get_task(str(recipe.task)).preprocess(recipe.model).resize == "letterbox"
    step = 32 if pads else 16
    sizes_wh = [recipe.model.imgsz]
    for share in SIZE_SHARES[1:]:
        width, height = (min(side, step * max(2, round(share * side / step))) for side in recipe.model.imgsz)
        sizes_wh.insert(0, (width, height))
    variables = {"model.imgsz": VariableSettings(choices=[format_size_wh(size) for size in sizes_wh])}
    if len(set(recipe.model.imgsz)) == 1:
        variables = shaped_like_photos(variables, recipe, dataset, camera_wh)
    return VariableSettings(choices=list(dict.fromkeys(variables["model.imgsz"].choices or ())), ordered=True)
