"""The tasks. A new one is an object that fits a protocol of base.py, and a row of TASKS in registry.py."""

from edgeplant.tasks.base import BaseTask, Pixels, Task, TwoStageTask, WeightsUnavailableError
from edgeplant.tasks.registry import TASKS, get_task, network_task, task_for

__all__ = [
    "TASKS",
    "BaseTask",
    "Pixels",
    "Task",
    "TwoStageTask",
    "WeightsUnavailableError",
    "get_task",
    "network_task",
    "task_for",
]
