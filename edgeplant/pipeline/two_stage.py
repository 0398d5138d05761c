"""The pipeline of a task with two networks: each part has a pipeline of its own, and the whole is scored on val.

Its run holds a run of each part, in a folder of that part's name.
"""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from edgeplant.data.dataset import Dataset, Sample
from edgeplant.data.model_classes import in_model_classes
from edgeplant.metrics.gate import compare_with_fp32
from edgeplant.pipeline.export.compose import join
from edgeplant.pipeline.export.staged import StagedBundle
from edgeplant.pipeline.inference import Answers, Predictor, from_file, photo_answers
from edgeplant.pipeline.model_io import load_run
from edgeplant.pipeline.protocols import (
    CostProbe,
    EpochCost,
    Exporter,
    Pipeline,
    Trainer,
    TrainResult,
    UnexportedModel,
)
from edgeplant.pipeline.run_folder import RunCache, begin, describe_run
from edgeplant.pipeline.single_stage import SingleStageModel, SingleStagePipeline, single_stage_pipeline
from edgeplant.report.plots import stacked
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.photos import read_photo
from edgeplant.runtime.progress import track
from edgeplant.runtime.results import Result
from edgeplant.runtime.vote import CLASSIFIER, FINDER
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe
from edgeplant.store.run import Run
from edgeplant.tasks import TwoStageTask, network_task
from edgeplant.training.hardware import Hardware
from edgeplant.training.loop import TrainerCallbacks


def two_stage_pipeline(task: TwoStageTask, dataset: Dataset, work: Path, run: Run | None = None) -> Pipeline:
    photos = TwoStagePhotos(task, dataset, work, run)
    return Pipeline(photos, TwoStageTrainer(photos), TwoStageExporter(photos), TwoStageCostProbe(photos))


@dataclass(frozen=True)
class Part:
    """The finder or the classifier, as a task of its own."""

    pipeline: SingleStagePipeline
    recipe: Recipe


class TwoStagePhotos:
    """The `Photos` of two networks. With `run`, each part's dataset is read in the classes of that run's part."""

    def __init__(self, task: TwoStageTask, dataset: Dataset, work: Path, run: Run | None = None) -> None:
        self.task = task
        self.dataset = dataset
        self.work = work
        self._run = run
        # By part and task, since a search may try finders of several tasks.
        self._pipelines: dict[tuple[str, str], SingleStagePipeline] = {}

    def load(self, recipes: Sequence[Recipe], train_photos: int | None = None) -> None:
        finder = self.parts(recipes[0])[FINDER]
        finder.pipeline.photos.load([self.task.recipes(recipe)[FINDER] for recipe in recipes], train_photos)
        self.drop_unreadable(finder)

    def warnings(self, recipe: Recipe) -> list[str]:
        parts = self.parts(recipe).values()
        return [warning for part in parts for warning in part.pipeline.photos.warnings(part.recipe)]

    def parts(self, recipe: Recipe) -> dict[str, Part]:
        """Return the finder and the classifier, by name. Each one's dataset is made on first use."""
        parts = {}
        for name, part_recipe in self.task.recipes(recipe).items():
            key = name, str(part_recipe.task)
            if key not in self._pipelines:
                self._pipelines[key] = self._new_pipeline(name, str(part_recipe.task), recipe)
            parts[name] = Part(self._pipelines[key], part_recipe)
        return parts

    def drop_unreadable(self, finder: Part) -> None:
        """Leave out the photos that the finder, which reads them whole, could not decode."""
        unreadable = finder.pipeline.photos.dataset.skipped
        self.dataset = self.dataset.without(entry for entry in unreadable if entry not in self.dataset.skipped)

    def val(self, classes: Sequence[str]) -> tuple[Sample, ...]:
        """Return the val photos, labelled in a model's classes."""
        return in_model_classes(self.dataset, classes, any_healthy=True).split("val")

    def _new_pipeline(self, name: str, task_name: str, recipe: Recipe) -> SingleStagePipeline:
        work = Path(tempfile.mkdtemp(dir=self.work))
        dataset = self.task.dataset_of(name, recipe, self.dataset, work)
        if self._run is not None:
            dataset = in_model_classes(dataset, _part_of(self._run, name).classes)
        return single_stage_pipeline(network_task(task_name), dataset, work)


class TwoStageTrainer(Trainer):
    """The `Trainer` of two networks."""

    def __init__(self, photos: TwoStagePhotos) -> None:
        self._photos = photos
        self._task = photos.task
        self._part_runs = RunCache()  # which later pairs can share

    def check_weights(self, recipe: Recipe) -> None:
        for part_recipe in self._task.recipes(recipe).values():
            network_task(str(part_recipe.task)).network(part_recipe.model, classes=2)

    def prepare(self, recipe: Recipe) -> None:
        parts = self._photos.parts(recipe)
        for part in (parts[CLASSIFIER], parts[FINDER]):  # the crops decode quickest
            part.pipeline.trainer.prepare(part.recipe)
        self._photos.drop_unreadable(parts[FINDER])

    def train(
        self,
        recipe: Recipe,
        out: Path,
        hardware: Hardware,
        val_chooses: bool = True,
        callbacks: TrainerCallbacks | None = None,
    ) -> TrainResult:
        if callbacks is not None:  # a vote's score is not its parts', so their epochs are not shown
            callbacks = TrainerCallbacks(callbacks.before_batch, is_out_of_time=callbacks.is_out_of_time)
        recipe = recipe.model_copy(update={"task": self._task.name})
        if finished := begin(recipe, self._photos.dataset, out):
            return TrainResult(finished)
        part_runs = {}
        reused_weights = False
        for name, part in self._photos.parts(recipe).items():
            if self._part_runs.restore(part.recipe, out / name):
                reused_weights = True
            part_runs[name] = part.pipeline.trainer.train(part.recipe, out / name, hardware, val_chooses, callbacks).run
            self._part_runs.add(part.recipe, out / name)
        return TrainResult(self._finish(recipe, part_runs, out, hardware), reused_weights)

    def for_splits(self, dataset: Dataset) -> TwoStageTrainer:
        return TwoStageTrainer(TwoStagePhotos(self._task, dataset, self._photos.work))

    def _finish(self, recipe: Recipe, part_runs: dict[str, Run], out: Path, hardware: Hardware) -> Run:
        finder = part_runs[FINDER]
        classes = part_runs[CLASSIFIER].classes
        val = self._photos.val(classes)
        predict = recipe.vote.rule().between(load_run(run).stage() for run in part_runs.values())
        score = self._task.score(_results(predict, val, "Scoring"), val, finder.postprocess)
        curves = {name: (run.folder / runs.CURVES).read_bytes() for name, run in part_runs.items()}
        write_atomic(out / runs.CURVES, stacked(curves))
        run = Run(
            folder=out,
            recipe=recipe,
            task=self._task.name,
            classes=classes,
            postprocess=finder.postprocess,
            unexported_val=score,
            history=finder.history,
            best_epoch=finder.best_epoch,
            provenance=describe_run(self._photos.dataset, hardware).to_dict(),
        )
        run.save()
        return run


class TwoStageExporter(Exporter):
    """The `Exporter` of two networks. The gate judges the whole, and each part's own is kept in the provenance."""

    def __init__(self, photos: TwoStagePhotos) -> None:
        self._photos = photos

    def draft(self, recipe: Recipe, folder: Path) -> StagedBundle:
        with tempfile.TemporaryDirectory(dir=self._photos.work) as scratch:
            bundles = {
                name: part.pipeline.exporter.draft(part.recipe, Path(scratch, name))
                for name, part in self._photos.parts(recipe).items()
            }
            return join(bundles[FINDER], bundles[CLASSIFIER], recipe.vote.rule(), folder)

    def export(self, run: Run, recipe: Recipe, folder: Path) -> StagedBundle:
        task = self._photos.task
        parts = self._photos.parts(recipe)
        vote = recipe.vote.rule()
        bundles = {}
        fp32_stages = []
        with tempfile.TemporaryDirectory(dir=self._photos.work) as scratch:
            for name, part in parts.items():
                builder = part.pipeline.exporter.builder_for(_part_of(run, name), part.recipe)
                bundles[name] = builder.build(part.recipe.export, Path(scratch, name))
                fp32_stages.append(builder.fp32_stage(bundles[name].manifest.models[0].postprocess))
            bundle = join(bundles[FINDER], bundles[CLASSIFIER], vote, folder)

        self._photos.drop_unreadable(parts[FINDER])
        val = self._photos.val(run.classes)
        results = _results(bundle.open().predict, val, "Scoring the vote")
        fp32_results = _results(vote.between(fp32_stages), val, "Scoring the vote in FP32")
        score = task.score(results, val, run.postprocess)
        fp32_score = task.score(fp32_results, val, run.postprocess)
        agreement = sum(map(task.agree, results, fp32_results)) / len(val)
        gate = compare_with_fp32(score, fp32_score, agreement, recipe.export.max_drop, similarity=agreement)
        return bundle.with_score("val", score).with_gate(gate)


class TwoStageCostProbe(CostProbe):
    """The `CostProbe` of two networks."""

    def __init__(self, photos: TwoStagePhotos) -> None:
        self._photos = photos

    def epoch_cost(self, recipe: Recipe, hardware: Hardware) -> EpochCost:
        parts = self._photos.parts(recipe).values()
        return EpochCost(sum(part.pipeline.probe.epoch_cost(part.recipe, hardware).seconds for part in parts))


@dataclass(frozen=True)
class TwoStageModel(UnexportedModel):
    """The model of a run with two networks. Its input size is the finder's."""

    run: Run

    def load_answers(self) -> Answers:
        stages = [load_run(_part_of(self.run, name)).stage() for name in (FINDER, CLASSIFIER)]
        return partial(photo_answers, from_file(self.run.recipe.vote.rule().between(stages)))

    def check_input_size(self, size_wh: tuple[int, int]) -> None:
        SingleStageModel(_part_of(self.run, FINDER)).check_input_size(size_wh)

    def export_for_timing(self, samples: Sequence[Sample], frame_wh: tuple[int, int], folder: Path) -> StagedBundle:
        finder, classifier = (
            SingleStageModel(_part_of(self.run, name)).export_for_timing(samples, frame_wh, Path(f"{folder}-{name}"))
            for name in (FINDER, CLASSIFIER)
        )
        return join(finder, classifier, self.run.recipe.vote.rule(), folder)


def _part_of(run: Run, name: str) -> Run:
    return runs.read_run(run.folder / name)


def _results(predict: Predictor, samples: Sequence[Sample], title: str) -> list[Result]:
    return [predict(read_photo(sample.path)) for sample in track(samples, title, len(samples))]
