"""A recipe's teacher, found and checked against the student. This module does not import torch."""

from __future__ import annotations

from collections.abc import Sequence

from edgeplant.data.names import normalize_name
from edgeplant.pipeline.parents import Parent, read_parent
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.store.recipe import Recipe
from edgeplant.store.study import run_for


def teacher_of(recipe: Recipe, task: str, classes: Sequence[str]) -> Parent | None:
    """Return the teacher, or None where nothing is distilled. A study stands for its most accurate run."""
    folder = recipe.train.teacher
    if folder is None and recipe.train.distill:
        raise EdgeplantError("--distill needs a --teacher: a run, or a study.")
    if folder is None or recipe.train.distill == 0:
        if recipe.train.pool:
            raise EdgeplantError("--pool needs a --teacher to label its photos. A search finds one by itself.")
        return None
    teacher = read_parent(run_for(folder))
    if teacher.task != task:
        raise EdgeplantError(f"The teacher {folder} is for the task {teacher.task}, and not {task}. Choose another.")
    known = {normalize_name(name) for name in teacher.classes}
    if lacking := [name for name in classes if normalize_name(name) not in known]:
        raise EdgeplantError(f"The teacher {folder} does not know {', '.join(lacking)}. Choose another.")
    return teacher
