"""`adapt --sweep`: several adaptations of one run, and the choice among them."""

from __future__ import annotations

import itertools
import logging
import math
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeplant.pipeline.adapter import default_methods, fingerprint_of, methods_for, target_answers
from edgeplant.pipeline.data import leak_warning
from edgeplant.pipeline.external import read_external, readable
from edgeplant.pipeline.model_io import load_run
from edgeplant.pipeline.trainer import Validator
from edgeplant.report.sweep import sweep_plot
from edgeplant.runtime.errors import EdgeplantError, suggest
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.results import Result
from edgeplant.store import sweep as sweeps
from edgeplant.store.adapt_settings import UNADAPTED
from edgeplant.store.recipe import Recipe
from edgeplant.store.section import normal_key
from edgeplant.store.sweep import AXES, Candidate, Sweep
from edgeplant.tasks import Task
from edgeplant.workflows._adapt import Start, prepare

log = logging.getLogger("edgeplant")
MOST_CANDIDATES = 64


def sweep(
    run: str | Path,
    target: str | Path,
    out: str | Path,
    grid: Mapping[str, Sequence[Any]] | None = None,
    overrides: Mapping[str, Any] | None = None,
    data: str | Path | None = None,
) -> Sweep:
    """Adapt in several ways, and make `out` the best one's run, with the results beside it. The same call resumes.

    `grid` gives values of `method`, `threshold`, `epochs` and `lr`, which are crossed. Those that it leaves out are
    varied one at a time. The score on `external.val` chooses, or without that the candidates' agreement.
    """
    overrides, as_typed = dict(overrides or {}), {normal_key(key): key for key in overrides or {}}
    fixed = {name: [overrides.pop(key)] for name in AXES if (key := as_typed.get(f"adapt.{name}"))}
    grid = fixed | {name: values for name, values in (grid or {}).items() if values}
    for name in grid.keys() - set(AXES):
        raise EdgeplantError(f"A sweep has no {name}. {suggest(name, AXES)}")
    _check_count(math.prod(map(len, grid.values())))
    start, folder = prepare(run, target, Path(out), overrides, data, sweeps.RECORD), Path(out).expanduser()
    recipes, prepared, task = _candidates(start, grid), start.prepared, start.prepared.task
    labelled = read_external(start.recipe.external, "val", task, start.source.classes)
    val = readable(prepared, labelled.samples if labelled else (), [task.preprocess(start.recipe.model)])
    if leak := leak_warning(val, {sample.digest for sample in prepared.target}, "external val photos"):
        log.warning("%s", leak)
    if not val and len(recipes) < 3:
        raise EdgeplantError(
            "Agreement can choose among three candidates or more. Give more values, or --external-val."
        )
    asked = {
        "photos": [fingerprint_of(prepared, start.source), labelled and labelled.fingerprint()],
        "candidates": [recipe.adapt.model_dump(include=set(AXES)) for recipe in recipes],
    }
    if finished := sweeps.begin_sweep(folder, asked, recipes[0]):
        log.info("%s is already swept.", out)
        return finished

    candidates, answers = [], []
    for number, recipe in enumerate(recipes, 1):
        log.info("Candidate %d of %d.", number, len(recipes))
        done = start.adapt(recipe, folder / sweeps.CANDIDATES / str(number))
        validator = Validator(recipe, prepared, load_run(done).network.to(start.hardware.device))
        answers.append(target_answers(validator, done))
        field_val = task.score(validator.results(val), val, done.postprocess) if val else None
        candidates.append(Candidate.of(number, done, field_val))
    candidates = [
        replace(each, agreement=own)
        for each, own in zip(candidates, agreement(task, answers, [each.method for each in candidates]), strict=True)
    ]
    result = Sweep(folder, tuple(candidates), len(answers[0]), asked)
    shutil.copytree(folder / sweeps.CANDIDATES / str(result.chosen.number), folder, dirs_exist_ok=True)
    write_atomic(folder / sweeps.PLOT, sweep_plot(result))
    result.save()
    shutil.rmtree(folder / sweeps.CANDIDATES)
    return result


def agreement(task: Task, answers: Sequence[Sequence[Result]], methods: Sequence[str]) -> list[float]:
    """How alike each candidate's answers are to the others'.

    Models that are right agree, and those that are wrong are so in different ways (Hu and others, 2024). Each method
    has the same say, however many candidates it has, and candidates that answer all alike count as one.
    """
    alike = np.eye(len(answers))
    for first, second in itertools.combinations(range(len(answers)), 2):
        alike[first, second] = alike[second, first] = np.mean(
            list(map(task.similarity, answers[first], answers[second]))
        )
    same, kin = alike == 1, np.equal.outer(methods, methods)
    voters = ~same & ~np.triu(same, 1).any(axis=0)  # [candidate, voter]
    # A method's own candidates agree by descent, so they vote only where there are no others.
    voters &= ~kin | ~(voters & ~kin).any(axis=1, keepdims=True)
    weights = voters / np.maximum(voters.astype(int) @ kin, 1)
    return ((alike * weights).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-9)).tolist()


def _candidates(start: Start, grid: Mapping[str, Sequence[Any]]) -> list[Recipe]:
    def recipe(**settings: Any) -> Recipe:
        return start.resolve_adapt_settings({f"adapt.{name}": value for name, value in settings.items()})

    default = recipe().adapt
    offered = start.prepared.task.adaptation_defaults(start.prepared.dataset.multi_label)[0]
    offered, base = methods_for(offered, start.recipe, start.network), default.methods & {"bn"}
    singly = [[*base, name] for name in default_methods(offered, start.recipe) if name != "bn"]
    methods = [default.method, UNADAPTED, *base, *singly]
    axes = {"method": methods, **grid}
    rows = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    first = recipe(**rows[0]).adapt
    others = {
        "threshold": first.threshold and [round(first.threshold * 0.6, 2), round((1 + first.threshold) / 2, 2)],
        "epochs": first.epochs and [math.ceil(first.epochs / 2), first.epochs * 2],
        "lr": first.lr and [float(f"{first.lr * factor:.3g}") for factor in (1 / 3, 3)],
    }
    rows += [rows[0] | {name: value} for name in others if name not in grid for value in others[name] or ()]
    recipes = list({each.adapt.model_dump_json(): each for each in (recipe(**row) for row in rows)}.values())
    for name in grid:
        if all(getattr(each.adapt, name) is None for each in recipes):
            raise EdgeplantError(f"--{name} applies to none of the sweep's methods. Leave it out.")
    _check_count(len(recipes))
    return recipes


def _check_count(count: int) -> None:
    if count > MOST_CANDIDATES:
        raise EdgeplantError(
            f"The sweep has {count} candidates, and the limit is {MOST_CANDIDATES}. Give fewer values."
        )
