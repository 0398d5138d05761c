"""Several adaptations of one run, and the choice among them."""

from __future__ import annotations

import itertools
import logging
import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeplant.data.dataset import Sample
from edgeplant.metrics.agreement import agreement
from edgeplant.pipeline.adaptation_job import AdaptationJob, prepare_adaptation
from edgeplant.pipeline.adapter import fingerprint_of, target_answers
from edgeplant.pipeline.data import warn_of_leak
from edgeplant.pipeline.external import read_external
from edgeplant.pipeline.model_io import load_run
from edgeplant.pipeline.validator import Validator
from edgeplant.report.sweep import sweep_plot
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.files import write_atomic
from edgeplant.store import sweep as sweeps
from edgeplant.store.adapt_settings import UNADAPTED, AdaptSettings
from edgeplant.store.recipe import Recipe
from edgeplant.store.section import normal_key
from edgeplant.store.sweep import AXES, Candidate, Sweep

log = logging.getLogger("edgeplant")
Grid = Mapping[str, Sequence[Any]]  # the values to try, by the name of an axis
MOST_CANDIDATES = 64
_FEWEST_FOR_AGREEMENT = 3
# How far an axis that the grid leaves out is varied.
_LOWER_THRESHOLD_SHARE = 0.6
_EPOCHS_FACTOR = 2
_LR_FACTOR = 3


def sweep_adaptations(
    run: Path, target: str | Path, out: Path, grid: Grid, overrides: Mapping[str, Any], data: str | Path | None
) -> Sweep:
    """Adapt a run in each way of the grid, and make `out` the best one's run. The same call resumes."""
    grid, overrides = _take_axes(grid, overrides)
    _check_count(math.prod(len(values) for values in grid.values()))
    job = prepare_adaptation(run, target, out, overrides, data, sweeps.RECORD)
    recipes = _candidate_recipes(job, grid)

    prepared = job.prepared
    labelled = read_external(job.recipe.external, "val", prepared.task, job.source.classes)
    val = prepared.readable(labelled.samples if labelled else (), [prepared.task.preprocess(job.recipe.model)])
    warn_of_leak(val, {sample.digest for sample in prepared.target}, "external val photos")
    if not val and len(recipes) < _FEWEST_FOR_AGREEMENT:
        raise EdgeplantError(
            "Agreement can choose among three candidates or more. Give more values, or --external-val."
        )
    asked = {
        "photos": [fingerprint_of(prepared, job.source), labelled.fingerprint() if labelled else None],
        "candidates": [recipe.adapt.model_dump(include=set(AXES)) for recipe in recipes],
    }
    folder = out.expanduser()
    if finished := sweeps.begin_sweep(folder, asked, recipes[0]):
        log.info("%s is already swept.", out)
        return finished

    candidates, watched_photos = _try_each(job, recipes, val, folder / sweeps.CANDIDATES)
    result = Sweep(folder, candidates, watched_photos, asked)
    shutil.copytree(folder / sweeps.CANDIDATES / str(result.chosen.number), folder, dirs_exist_ok=True)
    write_atomic(folder / sweeps.PLOT, sweep_plot(result))
    result.save()
    shutil.rmtree(folder / sweeps.CANDIDATES)
    return result


def _take_axes(grid: Grid, overrides: Mapping[str, Any]) -> tuple[Grid, dict[str, Any]]:
    """Move each override of an axis into the grid, as its only value. Other keys keep their spelling."""
    others = dict(overrides)
    as_typed = {normal_key(key): key for key in overrides}
    axes: dict[str, Sequence[Any]] = {}
    for name in AXES:
        if key := as_typed.get(f"adapt.{name}"):
            axes[name] = [others.pop(key)]
    axes |= {name: values for name, values in grid.items() if values}
    for name in axes:
        if name not in AXES:
            raise EdgeplantError(f"A sweep has no {name}. {suggest(name, AXES)}")
    return axes, others


def _try_each(
    job: AdaptationJob, recipes: Sequence[Recipe], val: Sequence[Sample], folder: Path
) -> tuple[tuple[Candidate, ...], int]:
    """Adapt by each recipe. Returns the candidates, and the number of target photos that their agreement is on."""
    task = job.prepared.task
    candidates = []
    answers = []
    for number, recipe in enumerate(recipes, 1):
        log.info("Candidate %d of %d.", number, len(recipes))
        adapted = job.adapt(recipe, folder / str(number))
        validator = Validator(recipe, job.prepared, load_run(adapted).network.to(job.hardware.device))
        answers.append(target_answers(validator, adapted))
        val_score = task.score(validator.results(val), val, adapted.postprocess) if val else None
        candidates.append(Candidate.of(number, adapted, val_score))
    agreements = agreement(answers, [candidate.method for candidate in candidates], task.similarity)
    scored = (replace(each, agreement=value) for each, value in zip(candidates, agreements, strict=True))
    return tuple(scored), len(answers[0])


def _candidate_recipes(job: AdaptationJob, grid: Grid) -> list[Recipe]:
    """Cross the grid's axes, and vary those that it leaves out one at a time, from the first candidate."""

    def resolve(row: Mapping[str, Any]) -> Recipe:
        return job.resolve({f"adapt.{name}": value for name, value in row.items()})

    axes = {"method": _methods_to_try(job), **grid}
    rows = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    first = rows[0]
    for name, values in _neighbours(resolve(first).adapt).items():
        if name not in grid:
            rows += [first | {name: value} for value in values]
    # Rows that differ only in what their method does not use resolve to the same settings.
    distinct = {recipe.adapt.model_dump_json(): recipe for recipe in map(resolve, rows)}
    recipes = list(distinct.values())
    for name in grid:
        if all(getattr(recipe.adapt, name) is None for recipe in recipes):
            raise EdgeplantError(f"--{name} applies to none of the sweep's methods. Leave it out.")
    _check_count(len(recipes))
    return recipes


def _methods_to_try(job: AdaptationJob) -> list[Any]:
    """List the default, no adaptation, and each method alone, on top of `bn` where the default has that."""
    default = job.resolve({}).adapt
    base = default.methods & {"bn"}
    singly = [[*base, name] for name in job.resolver.default_methods(job.recipe, job.network) if name != "bn"]
    return [default.method, UNADAPTED, *base, *singly]


def _neighbours(settings: AdaptSettings) -> dict[str, list[Any]]:
    """Return a lower and a higher value of each number that the settings use."""
    values: dict[str, list[Any]] = {}
    if threshold := settings.threshold:
        values["threshold"] = [round(threshold * _LOWER_THRESHOLD_SHARE, 2), round((1 + threshold) / 2, 2)]
    if epochs := settings.epochs:
        values["epochs"] = [math.ceil(epochs / _EPOCHS_FACTOR), epochs * _EPOCHS_FACTOR]
    if lr := settings.lr:
        values["lr"] = [float(f"{lr * factor:.3g}") for factor in (1 / _LR_FACTOR, _LR_FACTOR)]
    return values


def _check_count(count: int) -> None:
    if count > MOST_CANDIDATES:
        raise EdgeplantError(
            f"The sweep has {count} candidates, and the limit is {MOST_CANDIDATES}. Give fewer values."
        )
