"""A whole study, from its recipe to its report."""

from __future__ import annotations

import functools
import logging
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgeplant import __version__
from edgeplant.data.dataset import Dataset
from edgeplant.data.unlabelled import digest_of
from edgeplant.pipeline.data import other_inputs, read_for_training
from edgeplant.pipeline.external import pool_of, target_of
from edgeplant.runtime.child import Child
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.outputs import check_out
from edgeplant.runtime.progress import clock, countdown
from edgeplant.store import study as studies
from edgeplant.store.recipe import Recipe, read_recipe, with_stored_rules
from edgeplant.store.run import CHECKPOINT, WEIGHTS
from edgeplant.store.study import Study
from edgeplant.tuning import state as states
from edgeplant.tuning.budget import Budget
from edgeplant.tuning.copies import find_copies
from edgeplant.tuning.descendants import with_descendants
from edgeplant.tuning.disk import DiskFullError, is_disk_full
from edgeplant.tuning.executors import Executor
from edgeplant.tuning.executors.client import WorkerContext
from edgeplant.tuning.executors.local import SubprocessClient, SubprocessExecutor, spawn_worker
from edgeplant.tuning.executors.ray import ray_executor
from edgeplant.tuning.finalize import finalize, publish, scores_on_device, study_metric
from edgeplant.tuning.loop import SearchLoop
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.planning import DevicePlan, plan_devices
from edgeplant.tuning.reporting import report_on
from edgeplant.tuning.startup import start_loop, study_recipe
from edgeplant.tuning.state import Allowance, DeviceIdentity, ResumeState
from edgeplant.tuning.status import final_status
from edgeplant.tuning.transfer import Transfer
from edgeplant.tuning.trial_runner import TrialRunner
from edgeplant.tuning.variables import with_named_space, with_variables
from edgeplant.tuning.work_folder import LOCK, WORK, lock_study

log = logging.getLogger("edgeplant")


def run_study(recipe: Recipe, source: Path, out: Path, overrides: Mapping[str, Any], started: float) -> Study:
    """Start, resume or extend the study in `out`.

    `source` is the dataset or recipe file that the user named, `overrides` are the settings that flags fixed, and
    `started` is when the budget began, by `time.monotonic`.
    """
    if (out.expanduser() / studies.RECORD).is_file() and not (out.expanduser() / states.RECORD).is_file():
        raise EdgeplantError(f"{out} has no {WORK} folder, without which it cannot be extended. Choose another --out.")
    recipe = with_stored_rules(with_named_space(recipe), out.expanduser() / studies.RECIPE)
    check_out(out, [source] if source.exists() else [], LOCK)
    with ExitStack() as stack:
        spawned = stack.enter_context(closing(spawn_worker()))
        task, dataset = read_for_training(recipe)
        if not _began_with_default_space(out.expanduser()):
            recipe = with_descendants(recipe, task, dataset)
        datasets = [dataset]
        if recipe.search.transfer:
            datasets.append(Transfer(recipe, task, dataset.classes).dataset)
        folder = check_out(out, [*(path for each in datasets for path in each.inputs), *other_inputs(recipe)], LOCK)
        existed = folder.exists()
        fingerprint = _fingerprint(recipe, datasets)
        states.refuse_other_data(folder, recipe, fingerprint)
        notes = Notes()
        plans = plan_devices(recipe, task, dataset, overrides, notes, stack)
        recipe = plans[0].recipe
        work = stack.enter_context(lock_study(folder))
        devices = [DeviceIdentity.of(plan.link.device, plan.survey) for plan in plans]
        state = states.open_state(folder, recipe, fingerprint, devices)
        if state.finished and state.finished.covers(recipe.search):
            log.info("%s is finished. A larger --budget or more --trials would extend it.", out)
            return _unless_all_failed(studies.read_study(folder))
        state.finished = None
        budget = Budget(
            recipe.search.budget, started - state.seconds, lambda: sum(plan.link.paused_s for plan in plans)
        )
        context = WorkerContext(
            work=work,
            recipe=with_variables(recipe, plans[0].variables),
            dataset=dataset,
            budget=budget,
            on_tick=lambda: state.save(folder, budget.elapsed_s),
        )
        with _left_resumable(folder, state, budget, existed):
            loop = _search(folder, plans, context, spawned, state, notes)
            study = _finish(folder, loop, context, state, notes)
            if not notes.interrupted:
                state.finished = Allowance(recipe.search.budget, recipe.search.trials)
            state.save(folder, budget.elapsed_s)
    return _unless_all_failed(study)


def _began_with_default_space(folder: Path) -> bool:
    """Whether the folder holds such a study. One that a release without descendants began keeps to its own space."""
    return (folder / studies.RECIPE).is_file() and read_recipe(folder / studies.RECIPE).search.space_file is None


def _fingerprint(recipe: Recipe, datasets: Sequence[Dataset]) -> str:
    """A fingerprint of every photo that the search reads."""
    fingerprint = "".join(dataset.fingerprint() for dataset in datasets)
    if recipe.adapt.target:
        fingerprint += digest_of(target_of(recipe.adapt.target, datasets[0]))
    if recipe.train.pool:
        fingerprint += digest_of(pool_of(recipe.train.pool, datasets[0]))
    return fingerprint


def _search(
    folder: Path, plans: Sequence[DevicePlan], context: WorkerContext, spawned: Child, state: ResumeState, notes: Notes
) -> SearchLoop:
    """Run trials until the budget or the space is used up, or the user interrupts."""
    budget = context.budget
    settings = context.recipe.search
    with ExitStack() as stack:
        worker = SubprocessClient(context, spawned)
        stack.callback(context.work.remove_temporary)
        stack.callback(worker.stop)
        stack.enter_context(countdown("Searching", budget.left_s, lambda: budget.elapsed_s))
        local = SubprocessExecutor(worker)
        executor: Executor = local
        if settings.ray:
            executor = stack.enter_context(ray_executor(settings.ray, context))
        loop = start_loop(folder, plans, worker, executor, state, notes)
        try:
            loop.run(executor, local)
        except KeyboardInterrupt:
            if not loop.trials:
                raise
            state.stops -= 1  # it was no fault of the candidate's
            notes.add(
                f"The search was interrupted after {clock(budget.elapsed_s)}. The same command goes on with it.",
                interrupted=True,
            )
            return loop
    if not loop.trials:
        raise EdgeplantError("No candidate can be trained in this budget. Raise --budget, or set --limit.")
    if budget.left_s > 0.1 * budget.seconds + budget.overhead_s and len(loop.trials) < (settings.trials or math.inf):
        bounds = "the budget and the limits" if settings.limits.any_set else "the budget"
        notes.add(f"The search ended early: every candidate that fits {bounds} was tried.")
    return loop


def _finish(folder: Path, loop: SearchLoop, context: WorkerContext, state: ResumeState, notes: Notes) -> Study:
    """Choose each device's winner, and write the study with its reports."""
    assert state.hardware is not None
    runners = loop.runners
    dataset = context.dataset
    recipe = study_recipe([runner.recipe for runner in runners])
    if (folder / studies.RECORD).exists():
        notes.add("It had ended before, so an earlier winner has been scored on test too.")
    staging = context.work.staging
    shutil.rmtree(staging, ignore_errors=True)
    copies = functools.cache(lambda: find_copies(dataset, recipe.search.budget, notes))
    loop.show("Choosing the winner.")
    results = [
        finalize(loop.scheduler.trials_of(index), runner, staging / str(index), notes, copies)
        for index, runner in enumerate(runners)
    ]
    budget = context.budget
    if loop.went_into_overtime and budget.elapsed_s > budget.seconds:
        notes.add(
            f"The search ran over its budget of {clock(budget.seconds)}, to {clock(budget.elapsed_s)}. The time was up "
            "before any trial had given a model, so it went on to finish one, and compared little. "
            "The same command with a larger --budget goes on from here."
        )
    first = results[0].outcome
    study = Study(
        folder=folder,
        recipe=recipe,
        trials=tuple(sorted((trial for result in results for trial in result.trials), key=lambda trial: trial.number)),
        metric=study_metric(recipe, dataset),
        **vars(first),
        seconds=budget.elapsed_s,
        notes=tuple(dict.fromkeys(notes.lines)),
        provenance={
            "dataset": dataset.fingerprint(),
            "classes": dataset.classes,
            "photos": dataset.split_sizes(),
            "skipped": len(dataset.skipped),
            "hardware": state.hardware.description,
            "tested_on_device": bool(first.test) and scores_on_device(runners[0]),
            "test_copies": copies().to_dict() if any(result.outcome.reference for result in results) else None,
            "edgeplant": __version__,
        },
        devices={runner.name: result.outcome for runner, result in zip(runners, results, strict=True) if runner.name},
    )
    for runner, result in zip(runners, results, strict=True):
        if runner.name:
            part = study.on(runner.name)
            publish(shutil.copytree(result.staged, staging / "copy"), part.folder)
            report_on(replace(part, recipe=runner.recipe), study, _can_deploy(runner))
    publish(results[0].staged, folder)  # the study's own folder repeats the first device's
    report_on(replace(study, recipe=runners[0].recipe, trials=tuple(results[0].trials)), study, _can_deploy(runners[0]))
    shutil.rmtree(staging)
    study.save()
    for runner, result in zip(runners, results, strict=True):
        if runner.link.capabilities.shows_searches:
            runner.link.show_search(final_status(result.trials, result.outcome, runner))
    return study


def _can_deploy(runner: TrialRunner) -> bool:
    capabilities = runner.link.capabilities
    return capabilities.is_remote and capabilities.takes_deployments


def _unless_all_failed(study: Study) -> Study:
    if any(trial.state in ("complete", "dropped") for trial in study.trials):
        return study
    first = study.trials[0]
    message = f"No trial succeeded; see {study.folder / studies.TABLE}. The first: {first.reason}"
    if first.ran_out_of_time:
        message += ". Raise --budget."
    raise EdgeplantError(message)


@contextmanager
def _left_resumable(folder: Path, state: ResumeState, budget: Budget, existed: bool) -> Iterator[None]:
    """After a failure, note the time spent, or if nothing was learned, leave the folder as it was."""
    try:
        yield
    except BaseException as error:
        if state.has_begun:
            if isinstance(error, KeyboardInterrupt) or is_disk_full(error):
                state.stops -= 1  # it was no fault of the candidate's
            with suppress(OSError):
                state.save(folder, budget.elapsed_s)
            resumes = "The search is stopped, and the same command resumes it."
            if isinstance(error, DeviceError):
                raise type(error)(f"{error} {resumes}") from error
            if is_disk_full(error):
                raise DiskFullError(f"{DiskFullError()} {resumes}") from error
        if not _has_results(folder):
            shutil.rmtree(folder / WORK)
            (folder / studies.RECIPE).unlink(missing_ok=True)
            if not existed:
                folder.rmdir()
        raise


def _has_results(folder: Path) -> bool:
    """Whether a study has a trial or a part of a training that is worth resuming."""
    if (folder / studies.LOG).exists():
        return True
    return any(path.name in (CHECKPOINT, WEIGHTS) for path in (folder / WORK).glob("run-*/**/*"))
