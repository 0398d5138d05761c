"""The table of tasks, and the look-ups in it."""

from __future__ import annotations

import importlib

from edgeplant.data.dataset import Dataset
from edgeplant.runtime.errors import EdgeplantError
from edgeplant.tasks.base import Task, TwoStageTask

# Each task's module, and its attribute there. A module is imported on first use, since scoring may need an extra.
TASKS = {
    "classify": ("edgeplant.tasks.classify.task", "CLASSIFY"),
    "detect": ("edgeplant.tasks.objects.task", "DETECT"),
    "instances": ("edgeplant.tasks.objects.task", "INSTANCES"),
    "segment": ("edgeplant.tasks.segment.task", "SEGMENT"),
    "joint": ("edgeplant.tasks.joint", "JOINT"),
    "lesion-vote": ("edgeplant.tasks.lesion_vote.task", "LESION_VOTE"),
}


def get_task(name: str) -> Task | TwoStageTask:
    if name not in TASKS:
        raise EdgeplantError(f"This release cannot run the task {name}. It has: {', '.join(TASKS)}.")
    module, attribute = TASKS[name]
    return getattr(importlib.import_module(module), attribute)


def network_task(name: str) -> Task:
    """The task of this name, where the caller knows it to have one network."""
    task = get_task(name)
    assert not isinstance(task, TwoStageTask)
    return task


def task_for(dataset: Dataset, wanted: str | None) -> Task | TwoStageTask:
    """The task that was asked for, or else the one that the annotations imply."""
    if wanted:
        return get_task(wanted)
    if dataset.kind == "labels":
        return get_task("classify")
    if dataset.kind == "masks":
        return get_task("segment")
    outlined = [shape.has_outline for sample in dataset.samples for shape in sample.shapes]
    return get_task("instances" if outlined and all(outlined) else "detect")
