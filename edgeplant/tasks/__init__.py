"""The tasks. A new one is an object that fits a protocol of base.py, and a row of TASKS in registry.py."""

from edgeplant.tasks.base import BaseTask, Pixels, Task, TwoStageTask, WeightsUnavailableError
from edgeplant.tasks.registry import TASKS, get_task, network_task, task_for
from edgeplant.tasks.settings import refuse_keys as refuse_keys
from edgeplant.tasks.tiling import check_tiles as check_tiles

SEGMENT_KEYS, VOTE_KEYS = ("severity.", "train.crop"), ("classifier.", "vote.", "export.classifier_")
LABEL_KEYS = ("confidence.",)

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
