"""One training from end to end: checked, and then run once or on each fold of a cross-validation."""

from __future__ import annotations

import logging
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
from edgeplant.pipeline.protocols import Pipeline
from edgeplant.runtime.files import write_document
from edgeplant.runtime.outputs import check_out
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe, resolve_recipe, with_stored_rules
from edgeplant.store.run import Run
from edgeplant.training.hardware import Hardware, choose_hardware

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
    with _prepared(data, out, overrides, runs.RECORD) as (recipe, pipeline, hardware):
        return pipeline.trainer.train(recipe, out.expanduser(), hardware).run


def train_folds(data: str | Path, out: Path, folds: int, overrides: Mapping[str, Any]) -> CrossValidation:
    """Train a run in `out` for each fold of train and val, or resume those there."""
    fold_runs = []
    with _prepared(data, out, overrides, FOLDS_RECORD) as (recipe, pipeline, hardware):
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


@contextmanager
def _prepared(
    data: str | Path, out: Path, overrides: Mapping[str, Any], marker: str
) -> Iterator[tuple[Recipe, Pipeline, Hardware]]:
    """Check all that can be refused, and then decode the photos. The file `marker` shows that `out` may be resumed."""
    recipe = continuing(resolve_recipe(data, overrides))
    given = Path(data).expanduser()
    check_out(out, [given] if given.exists() else [], marker)
    recipe = with_stored_rules(recipe, out.expanduser() / runs.RECIPE, out.expanduser() / "fold-1" / runs.RECIPE)
    hardware = choose_hardware(recipe.train)
    refuse_idle_map(recipe, overrides)
    task, dataset = read_for_training(recipe)
    check_out(out, [*dataset.inputs, *other_inputs(recipe)], marker)
    recipe = recipe.with_defaults(task.defaults(recipe))
    task.check(recipe)
    for warning in leak_warnings(dataset, recipe):
        log.warning("%s", warning)
    with tempfile.TemporaryDirectory() as work:
        pipeline = pipeline_for(task, dataset, Path(work))
        pipeline.trainer.prepare(recipe)
        yield recipe, pipeline, hardware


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
