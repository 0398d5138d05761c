"""`train`: a recipe in, a run out."""

from __future__ import annotations

import logging
import statistics
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgeplant.data.splits import assign_folds
from edgeplant.pipeline.data import (
    continuing,
    leak_warnings,
    other_inputs,
    read_for_training,
)
from edgeplant.pipeline.single_stage import ModelPipeline
from edgeplant.pipeline.two_stage import TwoStagePipeline, pipeline_for
from edgeplant.runtime.files import write_document
from edgeplant.runtime.outputs import check_out
from edgeplant.store import run as runs
from edgeplant.store.recipe import Recipe, refuse_other_keys, resolve_recipe
from edgeplant.store.run import Run
from edgeplant.training.hardware import Hardware, choose_hardware

log = logging.getLogger("edgeplant")
FOLDS_RECORD = "folds.json"
_NOT_FOR_TRAINING = ("format_version", "description", "search")


@dataclass(frozen=True)
class CrossValidation:
    runs: tuple[Run, ...]
    images: int  # every train and val photo is held out once
    mean: dict[str, float]  # of the folds' unexported scores
    std: dict[str, float]  # their sample standard deviation

    def to_dict(self) -> dict[str, Any]:
        folds = [{"run": run.folder.name, **run.unexported_val.to_dict()} for run in self.runs]
        return {"images": self.images, "mean": self.mean, "std": self.std, "folds": folds}


def train(data: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None) -> Run:
    """Train on DATA, or resume the unfinished run in `out`. `overrides` maps dotted recipe keys to values."""
    with _prepared(data, Path(out), overrides, runs.RECORD) as (recipe, pipeline, hardware):
        return pipeline.train(recipe, Path(out).expanduser(), hardware)


def cross_validate(
    data: str | Path, out: str | Path, folds: int, overrides: Mapping[str, Any] | None = None
) -> CrossValidation:
    """Train once for each of `folds` parts of train and val, and score on that part. Test stays out."""
    out, done = Path(out).expanduser(), []
    with _prepared(data, out, overrides, FOLDS_RECORD) as (recipe, pipeline, hardware):
        fold_of = assign_folds(pipeline.dataset, folds, recipe.data)
        if not (out / FOLDS_RECORD).exists():
            out.mkdir(parents=True, exist_ok=True)
            write_document(out / FOLDS_RECORD, runs.FORMAT_VERSION, {"finished": False})
        for fold in range(folds):
            log.info("Fold %d of %d.", fold + 1, folds)
            samples = tuple(
                replace(sample, split="val" if fold_of[sample.name] == fold else "train")
                for sample in pipeline.dataset.samples
                if sample.name in fold_of
            )
            part = pipeline.on(replace(pipeline.dataset, samples=samples))
            # The held-out part is what is reported, so it may not choose the epoch as well.
            done.append(part.train(recipe, out / f"fold-{fold + 1}", hardware, val_chooses=False))
    in_all = [name for name in done[0].unexported_val.metrics if all(name in r.unexported_val.metrics for r in done)]
    scores = {name: [run.unexported_val.metrics[name] for run in done] for name in in_all}
    mean, std = ({name: f(values) for name, values in scores.items()} for f in (statistics.mean, statistics.stdev))
    result = CrossValidation(tuple(done), len(fold_of), mean, std)
    write_document(out / FOLDS_RECORD, runs.FORMAT_VERSION, {"finished": True, **result.to_dict()})
    return result


@contextmanager
def _prepared(
    data: str | Path, out: Path, overrides: Mapping[str, Any] | None, marker: str
) -> Iterator[tuple[Recipe, ModelPipeline | TwoStagePipeline, Hardware]]:
    """Everything that can be refused is checked before the photos are decoded."""
    refuse_other_keys(overrides, "train", [key for key in Recipe.model_fields if key not in _NOT_FOR_TRAINING])
    recipe = continuing(resolve_recipe(data, overrides))
    check_out(out, [Path(data).expanduser()] if Path(data).expanduser().exists() else [], marker)
    hardware = choose_hardware(recipe.train)
    task, dataset = read_for_training(recipe)
    check_out(out, [*dataset.inputs, *other_inputs(recipe)], marker)
    task.check(recipe := recipe.with_defaults(task.defaults(recipe)))
    for warning in leak_warnings(dataset, recipe):
        log.warning("%s", warning)
    with tempfile.TemporaryDirectory() as work:
        pipeline = pipeline_for(task, dataset, Path(work))
        pipeline.prepare(recipe)
        yield recipe, pipeline, hardware
