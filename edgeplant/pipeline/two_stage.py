"""A Maker for a task of two networks: each is made by its own, and the whole is scored on val."""

from __future__ import annotations

import logging
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from edgeplant.data.dataset import Dataset
from edgeplant.pipeline.export.compose import join
from edgeplant.pipeline.export.exporter import gated
from edgeplant.pipeline.inference import Predictor, in_model_classes
from edgeplant.pipeline.model_io import load_run
from edgeplant.pipeline.single_stage import ModelPipeline
from edgeplant.pipeline.trainer import begin, provenance_of
from edgeplant.report.plots import stacked
from edgeplant.runtime.bundle import as_scored
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.manifest import Manifest
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result
from edgeplant.runtime.vote import CLASSIFIER, FINDER
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run
from edgeplant.tasks import Task, TwoStageTask, network_task
from edgeplant.training.hardware import Hardware
from edgeplant.training.loop import TrainerCallbacks

log = logging.getLogger("edgeplant")


def pipeline_for(
    task: Task | TwoStageTask, dataset: Dataset, work: Path, run: Run | None = None
) -> ModelPipeline | TwoStagePipeline:
    """With `run`, the dataset is read in that run's classes."""
    if isinstance(task, TwoStageTask):
        return TwoStagePipeline(task, dataset, work, run)
    return ModelPipeline(task, in_model_classes(dataset, run.classes) if run else dataset, work)


class TwoStagePipeline:
    """Its methods are Maker's. Its run holds a run of each part, in a folder of that part's name."""

    def __init__(self, task: TwoStageTask, dataset: Dataset, work: Path, run: Run | None = None) -> None:
        self.task, self.dataset, self.work, self._run = task, dataset, work, run
        self.borrowed = self.takes_one_size = False
        self._pipelines: dict[
            tuple[str, str], ModelPipeline
        ] = {}  # by part and task, since a search may try several finders
        self._trained: dict[str, Path] = {}  # a part's recipe -> its run, which later pairs can share

    def on(self, dataset: Dataset) -> TwoStagePipeline:
        return TwoStagePipeline(self.task, dataset, self.work)

    def load(self, recipes: Sequence[Recipe], train_photos: int | None = None) -> None:
        finder, _ = self._parts(recipes[0])[FINDER]
        finder.load([self.task.recipes(recipe)[FINDER] for recipe in recipes], train_photos)
        self._drop_unreadable(finder)

    def build(self, recipe: Recipe) -> None:
        for part in self.task.recipes(recipe).values():
            network_task(str(part.task)).network(part.model, 2)

    def prepare(self, recipe: Recipe) -> None:
        for pipeline, part in reversed(self._parts(recipe).values()):  # the crops decode quickest
            pipeline.prepare(part)
        self._drop_unreadable(pipeline)

    def warn(self, recipe: Recipe) -> None:
        for pipeline, part in self._parts(recipe).values():
            pipeline.warn(part)

    def epoch_seconds(self, recipe: Recipe, hardware: Hardware) -> float:
        return sum(pipeline.epoch_seconds(part, hardware) for pipeline, part in self._parts(recipe).values())

    def draft(self, recipe: Recipe, folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=self.work) as parts:
            for name, (pipeline, part) in self._parts(recipe).items():
                pipeline.draft(part, Path(parts, name))
            join(Path(parts, FINDER), Path(parts, CLASSIFIER), recipe.vote.rule(), folder)

    def train(
        self,
        recipe: Recipe,
        out: Path,
        hardware: Hardware,
        val_chooses: bool = True,
        callbacks: TrainerCallbacks | None = None,
    ) -> Run:
        """A vote's score is not its parts', so `callbacks` sees none of their epochs."""
        callbacks = callbacks and TrainerCallbacks(callbacks.before_batch)
        if finished := begin(recipe := recipe.model_copy(update={"task": self.task.name}), self.dataset, out):
            return finished
        done, self.borrowed = {}, False
        for name, (pipeline, part) in self._parts(recipe).items():
            key = part.model_dump_json(exclude={"export"})
            if key in self._trained and self._trained[key].exists() and not (out / name).exists():
                shutil.copytree(self._trained[key], out / name)
                self.borrowed = True
            done[name], self._trained[key] = (
                pipeline.train(part, out / name, hardware, val_chooses, callbacks),
                out / name,
            )
        finder, classes = done[FINDER], done[CLASSIFIER].classes
        val = in_model_classes(self.dataset, classes)
        predict = recipe.vote.rule().between(load_run(run).stage() for run in done.values())
        score = self.task.score(_results(predict, val, "Scoring"), val.split("val"), finder.postprocess)
        curves = {name: (run.folder / runs.CURVES).read_bytes() for name, run in done.items()}
        write_atomic(out / runs.CURVES, stacked(curves))
        facts = finder.history, finder.best_epoch, provenance_of(self.dataset, hardware)
        (run := Run(out, recipe, self.task.name, classes, finder.postprocess, score, *facts)).save()
        return run

    def bundle(self, run: Run, recipe: Recipe, folder: Path) -> Manifest:
        """The gate judges the whole. Each part's own is kept in the provenance."""
        in_fp32, parts = [], self._parts(recipe)
        with tempfile.TemporaryDirectory(dir=self.work) as work:
            for name, (pipeline, part) in parts.items():
                exporter = pipeline.exporter(runs.read_run(run.folder / name), part)
                in_fp32.append(
                    exporter.fp32_stage(exporter.bundle(part.export, Path(work, name)).models[0].postprocess)
                )
            manifest = join(Path(work, FINDER), Path(work, CLASSIFIER), vote := recipe.vote.rule(), folder)
        self._drop_unreadable(parts[FINDER][0])
        val = in_model_classes(self.dataset, run.classes)
        ours = _results(as_scored(folder).predict, val, "Scoring the vote")
        fp32 = _results(vote.between(in_fp32), val, "Scoring the vote in FP32")
        score, before = (self.task.score(results, val.split("val"), run.postprocess) for results in (ours, fp32))
        manifest = gated(manifest, score, before, list(map(self.task.agree, ours, fp32)), recipe.export.max_drop)
        manifest.save(folder)
        return manifest

    def _parts(self, recipe: Recipe) -> dict[str, tuple[ModelPipeline, Recipe]]:
        recipes = self.task.recipes(recipe)
        for name, part in recipes.items():
            if (name, str(part.task)) not in self._pipelines:
                work = Path(tempfile.mkdtemp(dir=self.work))
                dataset = self.task.dataset_of(name, recipe, self.dataset, work)
                if self._run:
                    dataset = in_model_classes(dataset, runs.read_run(self._run.folder / name).classes)
                self._pipelines[name, str(part.task)] = ModelPipeline(network_task(str(part.task)), dataset, work)
        return {name: (self._pipelines[name, str(part.task)], part) for name, part in recipes.items()}

    def _drop_unreadable(self, finder: ModelPipeline) -> None:
        self.dataset = self.dataset.without(
            entry for entry in finder.dataset.skipped if entry not in self.dataset.skipped
        )


def _results(predict: Predictor, dataset: Dataset, title: str) -> list[Result]:
    val = dataset.split("val")
    return [predict(read_photo(sample.path)) for sample in track(val, title, len(val))]
