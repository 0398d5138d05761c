"""The choice between a task of one network and a task of two. Other code uses the protocols, and does not ask."""

from __future__ import annotations

from pathlib import Path

from edgeplant.data.dataset import Dataset
from edgeplant.data.model_classes import in_model_classes
from edgeplant.pipeline.protocols import Pipeline, UnexportedModel
from edgeplant.pipeline.single_stage import SingleStageModel, single_stage_pipeline
from edgeplant.pipeline.two_stage import TwoStageModel, two_stage_pipeline
from edgeplant.store.run import Run
from edgeplant.tasks import Task, TwoStageTask, get_task


def pipeline_for(task: Task | TwoStageTask, dataset: Dataset, work: Path, run: Run | None = None) -> Pipeline:
    """Build a task's pipeline, with its scratch files in `work`. With `run`, the dataset is read in its classes."""
    if isinstance(task, TwoStageTask):
        return two_stage_pipeline(task, dataset, work, run)
    if run is not None:
        dataset = in_model_classes(dataset, run.classes)
    return single_stage_pipeline(task, dataset, work)


def model_of(run: Run) -> UnexportedModel:
    """Return a run's model. No weights are loaded yet."""
    if isinstance(get_task(run.task), TwoStageTask):
        return TwoStageModel(run)
    return SingleStageModel(run)
