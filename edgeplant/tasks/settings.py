"""The refusal of recipe settings that do not apply to a task, and the groups of keys that several tasks accept."""

from __future__ import annotations

from collections.abc import Sequence

from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.recipe import Recipe
from edgeplant.tasks.base import BaseTask
from edgeplant.tasks.registry import TASKS, get_task

# Here and in a task's `accepts`, an entry is a whole key, or the start of several if it ends in a dot or `_`.
COMPRESSION = ("model.prune", "train.teacher", "train.distill", "train.temperature", "train.qat")
SCALING = ("model.width", "model.depth")
TILING = ("model.tile", "model.tile_overlap")


def foreign_keys(task: BaseTask) -> list[str]:
    """The recipe keys that some other task accepts, and this one does not."""
    specific = tuple(start for name in TASKS for start in get_task(name).accepts)
    return [key for key in Recipe().flat() if _is_among(key, specific) and not _is_among(key, task.accepts)]


def refuse_foreign_keys(recipe: Recipe, task: BaseTask, subject: str) -> None:
    """Refuse any task-specific setting that the task does not accept. The message calls the task `subject`."""
    refuse_keys(recipe, foreign_keys(task), subject)
    refuse_logistic_mode(recipe, task, subject)


def refuse_logistic_mode(recipe: Recipe, task: BaseTask, subject: str) -> None:
    if recipe.train.mode == "logistic" and not task.has_logistic_mode:
        raise EdgeplantError(f"The mode logistic does not apply to {subject}. Use linear-probe.")


def refuse_keys(recipe: Recipe, keys: Sequence[str], subject: str) -> None:
    """Refuse any setting that is among these keys, and is not at its default."""
    values = recipe.flat()
    for key, default in Recipe().flat().items():
        if _is_among(key, keys) and values[key] != default:
            raise EdgeplantError(f"{key} does not apply to {subject}. Leave it out.")


def _is_among(key: str, entries: Sequence[str]) -> bool:
    return any(key.startswith(entry) if entry.endswith((".", "_")) else key == entry for entry in entries)
