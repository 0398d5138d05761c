"""Classification gives a photo one label, or several."""

from edgeplant.tasks.classify.task import CLASSIFY as TASK  # noqa: F401
