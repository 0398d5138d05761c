"""One training from end to end: checked, and then run once or on each fold of a cross-validation."""

from __future__ import annotations

import logging
import shlex
import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Dataset
from edgeplant.data.splits import assign_folds
from edgeplant.pipeline.data import continuing, leak_warnings, other_inputs, read_for_training
from edgeplant.pipeline.external import refuse_idle_map
from edgeplant.pipeline.factory import pipeline_for
from edgeplant.pipeline.foreign import with_runs_for_files
from edgeplant.pipeline.protocols import Pipeline
from edgeplant.runtime.files import write_document
from edgeplant.runtime.outputs import check_out
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe, resolve_recipe, with_stored_rules
from edgeplant.store.run import Run, SplitLists
from edgeplant.tasks import Task, TwoStageTask
from edgeplant.training.hardware import choose_hardware

log = logging.getLogger("edgeplant")
FOLDS_RECORD = "folds.json"


@dataclass(frozen=True)
class CrossValidation:
    """The runs of a cross-validation, and their scores on the folds that they held out."""

    runs: tuple[Run, ...]
    images: int  # every train and val photo is held out once
    mean: dict[str, float]  # of the folds' unexported scores
    std: dict[str, float]  # their sample standard deviation

    def to_dict(self) -> dict[str, Any]:
        folds = [{"run": run.folder.name, **run.unexported_val.to_dict()} for run in self.runs]
        return {"images": self.images, "mean": self.mean, "std": self.std, "folds": folds}


def train_model(data: str | Path, out: Path, overrides: Mapping[str, Any]) -> Run:
    """Train on DATA into `out`, or resume the unfinished run there."""
    recipe, task, dataset = read_and_check(_recipe_for(data, out, overrides, runs.RECORD), out, runs.RECORD)
    return train_on(recipe, task, dataset, out.expanduser())


def train_folds(data: str | Path, out: Path, folds: int, overrides: Mapping[str, Any]) -> CrossValidation:
    """Train a run in `out` for each fold of train and val, or resume those there."""
    recipe, task, dataset = read_and_check(_recipe_for(data, out, overrides, FOLDS_RECORD), out, FOLDS_RECORD)
    hardware = choose_hardware(recipe.train)
    fold_runs = []
    with _prepared(recipe, task, dataset) as pipeline:
        dataset = pipeline.photos.dataset
        fold_of = assign_folds(dataset, folds, recipe.data)
        if not (out / FOLDS_RECORD).exists():
            out.mkdir(parents=True, exist_ok=True)
            write_document(out / FOLDS_RECORD, runs.FORMAT_VERSION, {"finished": False})
        for fold in range(folds):
            log.info("Fold %d of %d.", fold + 1, folds)
            trainer = pipeline.trainer.for_splits(_holding_out(fold, dataset, fold_of))
            # The held-out part is what is reported, so it may not choose the epoch as well.
            fold_runs.append(trainer.train(recipe, out / f"fold-{fold + 1}", hardware, val_chooses=False).run)
    result = _summarize(fold_runs, images=len(fold_of))
    write_document(out / FOLDS_RECORD, runs.FORMAT_VERSION, {"finished": True, **result.to_dict()})
    return result


def train_on(recipe: Recipe, task: Task | TwoStageTask, dataset: Dataset, out: Path) -> Run:
    """Train on what `read_and_check` gave, or resume the unfinished run in `out`."""
    with _prepared(recipe, task, dataset) as pipeline:
        return pipeline.trainer.train(recipe, out, choose_hardware(recipe.train)).run


def read_and_check(
    recipe: Recipe, out: Path, marker: str, splits: SplitLists | None = None
) -> tuple[Recipe, Task | TwoStageTask, Dataset]:
    """Read the dataset, complete the recipe, and check all that can be refused before any photo is decoded.

    The file `marker` shows that `out` may be resumed. Photos that `splits` names keep the split that it gives them.
    """
    choose_hardware(recipe.train)
    recipe = continuing(with_runs_for_files(recipe))
    recipe = with_stored_rules(recipe, out.expanduser() / runs.RECIPE, out.expanduser() / "fold-1" / runs.RECIPE)
    task, dataset = read_for_training(recipe)
    if splits is not None:
        dataset = dataset.with_splits(splits)
    check_out(out, [*dataset.inputs, *other_inputs(recipe)], marker)
    recipe = recipe.with_defaults(task.defaults(recipe))
    task.check(recipe)
    for warning in leak_warnings(dataset, recipe):
        log.warning("%s", warning)
    _warn_of_forgetting(recipe, dataset)
    return recipe, task, dataset


def _recipe_for(data: str | Path, out: Path, overrides: Mapping[str, Any], marker: str) -> Recipe:
    recipe = resolve_recipe(data, overrides)
    given = Path(data).expanduser()
    check_out(out, [given] if given.exists() else [], marker)
    refuse_idle_map(recipe, overrides)
    return recipe


def _warn_of_forgetting(recipe: Recipe, dataset: Dataset) -> None:
    """Warn where a run is continued without most of its photos, which is seldom what is meant."""
    start = recipe.train.init
    if start is None or not runs.is_run(start) or recipe.train.limit:
        return
    earlier = set(runs.read_run(start).splits()["train"].values())
    lacking = earlier - {sample.digest for sample in dataset.samples}
    if 2 * len(lacking) > len(earlier):
        log.warning(
            "This training lacks %d of the %d photos that %s learned from. The model may forget them, and these %d val "
            "photos will not show that. To learn from old and new together: edgeplant retrain %s --add DATA --out RUN",
            len(lacking),
            len(earlier),
            start,
            len(dataset.split("val")),
            shlex.quote(str(start)),
        )


@contextmanager
def _prepared(recipe: Recipe, task: Task | TwoStageTask, dataset: Dataset) -> Iterator[Pipeline]:
    """Yield the task's pipeline, with the photos decoded."""
    with tempfile.TemporaryDirectory() as work:
        pipeline = pipeline_for(task, dataset, Path(work))
        pipeline.trainer.prepare(recipe)
        yield pipeline


def _holding_out(fold: int, dataset: Dataset, fold_of: Mapping[str, int]) -> Dataset:
    """Make one fold val and the others train. Test, which is in no fold, stays out."""
    samples = tuple(
        replace(sample, split="val" if fold_of[sample.name] == fold else "train")
        for sample in dataset.samples
        if sample.name in fold_of
    )
    return replace(dataset, samples=samples)


def _summarize(fold_runs: Sequence[Run], images: int) -> CrossValidation:
    """Average the metrics that every fold has."""
    metrics = [run.unexported_val.metrics for run in fold_runs]
    shared = [name for name in metrics[0] if all(name in each for each in metrics)]
    return CrossValidation(
        runs=tuple(fold_runs),
        images=images,
        mean={name: statistics.mean(each[name] for each in metrics) for name in shared},
        std={name: statistics.stdev(each[name] for each in metrics) for name in shared},
    )
