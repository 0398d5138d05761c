"""`search`: a dataset and a budget in; a study, with the fastest model that still scores well, out."""

from __future__ import annotations

import logging
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeplant import __version__
from edgeplant.data.unlabelled import digest_of
from edgeplant.pipeline.data import continuing, other_inputs, read_for_training
from edgeplant.pipeline.external import target_of
from edgeplant.report.study import Niches, write_report
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.progress import clock, countdown
from edgeplant.search import selection
from edgeplant.search.algorithms import ALGORITHMS
from edgeplant.search.budget import Budget
from edgeplant.search.qd import CELL
from edgeplant.store import study as studies
from edgeplant.store.recipe import resolve_recipe
from edgeplant.store.run import CHECKPOINT, WEIGHTS
from edgeplant.store.study import Study
from edgeplant.workflows.searching import finishing, spaces
from edgeplant.workflows.searching.cluster import Cluster, workers_of
from edgeplant.workflows.searching.exploring import Exploration, Step
from edgeplant.workflows.searching.notes import Notes
from edgeplant.workflows.searching.planning import plan_all
from edgeplant.workflows.searching.progress import LOCK, RECORD, WORK, Progress, set_up_of, sole_use
from edgeplant.workflows.searching.setting_up import set_up, whole_recipe
from edgeplant.workflows.searching.transfer import Transfer
from edgeplant.workflows.searching.workshop import FULL_DISK, Workshop, is_full_disk, new_worker

log = logging.getLogger("edgeplant")


def search(
    data: str | Path, out: str | Path, overrides: Mapping[str, Any] | None = None, started: float | None = None
) -> Study:
    """Search architecture and quantization together. With nothing inside the limits, the study has no `winner`.

    The budget counts from this call, or from `started`, by `time.monotonic`. Ctrl-C ends it early, with a result. If
    the device or the disk fails, it stops with a DeviceError. After either, or a kill, the same call goes on with what
    is left of the budget, and after any end a larger budget extends it.
    """
    started = time.monotonic() if started is None else started
    recipe, given = continuing(resolve_recipe(data, overrides)), Path(data).expanduser()
    if Path(out, studies.RECORD).expanduser().is_file() and not Path(out, RECORD).expanduser().is_file():
        raise EdgeplantError(f"{out} has no {WORK} folder, without which it cannot be extended. Choose another --out.")
    recipe = spaces.with_named_space(recipe)
    check_out(Path(out), [given] if given.exists() else [], LOCK)
    with ExitStack() as stack:
        worker = stack.enter_context(closing(new_worker()))
        task, dataset = read_for_training(recipe)
        second = Transfer(recipe, task, dataset.classes).dataset if recipe.search.transfer else None
        inputs = [*dataset.inputs, *(second.inputs if second else ()), *other_inputs(recipe)]
        folder, notes = check_out(Path(out), inputs, LOCK), Notes()
        parts, existed = plan_all(recipe, task, dataset, overrides or {}, notes, stack), folder.exists()
        recipe, fingerprint = parts[0].recipe, dataset.fingerprint() + (second.fingerprint() if second else "")
        fingerprint += digest_of(target_of(recipe.adapt.target, dataset)) if recipe.adapt.target else ""
        stack.enter_context(sole_use(folder))
        progress = Progress.open(
            folder, recipe, fingerprint, [x for p in parts for x in set_up_of(p.link.device, p.survey)]
        )
        if progress.has_spent(recipe.search):
            log.info("%s is finished. A larger --budget or more --trials would extend it.", out)
            study = studies.read_study(folder)
        else:
            budget = Budget(recipe.search.budget, started - progress.seconds)
            with _tidied(folder, progress, budget, existed):
                workshop = Workshop(
                    folder / WORK, recipe.changed({"search.space": parts[0].variables}), dataset, budget, worker
                )
                workshop.on_tick = lambda: progress.save(folder, budget.elapsed_s)
                with ExitStack() as running:
                    running.enter_context(closing(workshop))
                    running.enter_context(countdown("Searching", budget.left_s))
                    ray, on_gpus = recipe.search.ray, recipe.train.gpu != "none"
                    workers = running.enter_context(workers_of(ray, workshop, on_gpus)) if ray else []
                    exploration = set_up(folder, parts, workshop, workers[0] if workers else workshop, progress, notes)
                    cluster = Cluster[Step](workers, exploration.trainings) if workers else None
                    _explore(exploration, cluster and running.enter_context(closing(cluster)), notes)
                study = _finish(exploration, notes)
                progress.finished = None if notes.interrupted else [recipe.search.budget, recipe.search.trials]
                progress.save(folder, budget.elapsed_s)
    if not any(trial.state in ("complete", "dropped") for trial in study.trials):
        reason = study.trials[0].reason
        remedy = ". Raise --budget." * (reason == studies.OUT_OF_TIME)
        raise EdgeplantError(f"No trial succeeded; see {folder / studies.TABLE}. The first: {reason}{remedy}")
    return study


@contextmanager
def _tidied(folder: Path, progress: Progress, budget: Budget, existed: bool) -> Iterator[None]:
    """After a failure, note the time spent, or if nothing was learned, leave the folder as it was."""
    try:
        yield
    except BaseException as error:
        if progress.positions:
            progress.stops -= isinstance(error, KeyboardInterrupt) or is_full_disk(error)  # no fault of the candidate's
            with suppress(OSError):
                progress.save(folder, budget.elapsed_s)
        if progress.positions and (isinstance(error, DeviceError) or is_full_disk(error)):
            kind, cause = (type(error), error) if isinstance(error, DeviceError) else (DeviceError, FULL_DISK)
            raise kind(f"{cause} The search is stopped, and the same command resumes it.") from error
        if not (folder / studies.LOG).exists() and not any(
            path.name in (CHECKPOINT, WEIGHTS) for path in (folder / WORK).glob("run-*/**/*")
        ):
            shutil.rmtree(folder / WORK)
            (folder / studies.RECIPE).unlink(missing_ok=True)
            if not existed:
                folder.rmdir()
        raise


def _explore(exploration: Exploration, cluster: Cluster[Step] | None, notes: Notes) -> None:
    budget, recipe = exploration.budget, exploration.trainings.recipe
    try:
        exploration.run(cluster)
    except KeyboardInterrupt:
        if not exploration.trials:
            raise
        exploration.progress.stops -= 1
        notes.add(
            f"The search was interrupted after {clock(budget.elapsed_s)}. The same command goes on with it.",
            interrupted=True,
        )
        return
    if not exploration.trials:
        raise EdgeplantError("No candidate can be trained in this budget. Raise --budget, or set --limit.")
    if budget.left_s > 0.1 * budget.seconds + budget.overhead_s and len(exploration.trials) < (
        recipe.search.trials or 1e9
    ):
        notes.add("The search ended early: every candidate that fits the budget and the limits was tried.")


def _finish(exploration: Exploration, notes: Notes) -> Study:
    folder, lanes, workshop = exploration.folder, exploration.lanes, exploration.trainings.workshop
    recipe, dataset = whole_recipe([lane.runner.recipe for lane in lanes]), workshop.dataset
    if (folder / studies.RECORD).exists():
        notes.add("It had ended before, so an earlier winner has been scored on test too.")
    outcomes = [finishing.decide(lane.strategy.trials, lane.runner, notes) for lane in lanes]
    trials = sorted((trial for lane in lanes for trial in lane.strategy.trials), key=lambda trial: trial.number)
    study = Study(
        *(folder, recipe, tuple(trials)),
        metric=recipe.search.metric or next((t.score.main_metric for t in trials if t.score), workshop.task.metrics[0]),
        **vars(outcomes[0]),
        seconds=workshop.budget.elapsed_s,
        notes=tuple(dict.fromkeys(notes)),
        provenance={
            "dataset": dataset.fingerprint(),
            "classes": dataset.classes,
            "photos": dataset.split_sizes(),
            "skipped": len(dataset.skipped),
            "hardware": exploration.progress.hardware["description"],
            "tested_on_device": bool(outcomes[0].test) and lanes[0].runner.scores_on_device,
            "edgeplant": __version__,
        },
        devices={lane.runner.name: outcome for lane, outcome in zip(lanes, outcomes, strict=True) if lane.runner.name},
    )
    views = [(study.on(name), lane) for name, lane in zip(study.devices, lanes, strict=False)]
    for view, lane in [*views, (replace(study, trials=tuple(lanes[0].strategy.trials)), lanes[0])]:
        settings, outcome = lane.runner.recipe.search, outcomes[lanes.index(lane)]
        finishing.keep(view.folder, view.trials, outcome, lane.runner)
        misses = {
            trial.number: [miss.what for miss in selection.misses(trial, settings.limits)] for trial in view.trials
        }
        niches = Niches(CELL, selection.elites(view.trials, settings)) if settings.algorithm == "qd" else None
        shown = replace(view, recipe=lane.runner.recipe)
        write_report(shown, misses, ALGORITHMS[settings.algorithm].title, niches, whole=study)
    study.save()
    return study
