"""The pipeline of a task with one network, put together."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.data.subsets import balanced_subset
from edgeplant.pipeline.adapt_settings import AdaptResolver
from edgeplant.pipeline.cost_probe import NetworkCostProbe
from edgeplant.pipeline.export.exporter import NetworkExporter
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.pipeline.export.writer import BundleWriter
from edgeplant.pipeline.inference import Answers, stage_answers
from edgeplant.pipeline.model_io import load_run
from edgeplant.pipeline.photos import DecodedPhotos
from edgeplant.pipeline.protocols import Pipeline, UnexportedModel
from edgeplant.pipeline.trainer import NetworkTrainer
from edgeplant.runtime.photos import read_photo
from edgeplant.store.model_settings import ExportSettings
from edgeplant.store.run import Run
from edgeplant.tasks import Task


@dataclass(frozen=True)
class SingleStagePipeline(Pipeline):
    """A pipeline whose exporter can also run its network in FP32, which a two-stage pipeline needs of its parts."""

    exporter: NetworkExporter


def single_stage_pipeline(task: Task, dataset: Dataset, work: Path) -> SingleStagePipeline:
    photos = DecodedPhotos(task, dataset)
    exporter = NetworkExporter(photos, work)
    trainer = NetworkTrainer(photos, exporter, AdaptResolver(task, dataset))
    return SingleStagePipeline(photos, trainer, exporter, NetworkCostProbe(photos))


@dataclass(frozen=True)
class SingleStageModel(UnexportedModel):
    """The model of a run with one network."""

    run: Run

    def load_answers(self) -> Answers:
        return partial(stage_answers, load_run(self.run).stage())

    def check_input_size(self, size_wh: tuple[int, int]) -> None:
        load_run(self.run, self.run.recipe.model.model_copy(update={"imgsz": size_wh}))

    def export_for_timing(self, samples: Sequence[Sample], frame_wh: tuple[int, int], folder: Path) -> StagedBundle:
        trained = load_run(self.run)

        def inputs(count: int) -> list[np.ndarray]:
            return [trained.preprocess(read_photo(sample.path))[0].copy() for sample in balanced_subset(samples, count)]

        writer = BundleWriter(trained, inputs, frame_wh, folder.with_suffix(".onnx"))
        return writer.write(ExportSettings(precision="fp32"), None, trained.postprocess, folder)
