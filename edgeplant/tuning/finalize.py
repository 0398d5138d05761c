"""The end of a search on one device: the winner chosen and tested, and what is worth keeping gathered."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeplant.data.dataset import Dataset
from edgeplant.data.model_classes import in_model_classes
from edgeplant.devices.retry import retried
from edgeplant.pipeline.evaluator import score_staged
from edgeplant.pipeline.export.confidence import fit_confidence, gives_one_label
from edgeplant.pipeline.export.staged import StagedBundle, copy_bundle
from edgeplant.pipeline.external import read_external
from edgeplant.report.confidence import mistakes_picture
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.profile import Profile
from edgeplant.store import run as runs
from edgeplant.store import study as studies
from edgeplant.store.recipe import Recipe
from edgeplant.store.score import Score
from edgeplant.store.study import Outcome
from edgeplant.store.trial import Trial
from edgeplant.tasks import get_task
from edgeplant.tuning import selection
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.transfer import Transfer
from edgeplant.tuning.trial_runner import TrialRunner
from edgeplant.tuning.variables import candidate_recipe
from edgeplant.tuning.winner import choose_winner, final_timing_s

_RESULTS = (
    studies.FRONT,
    studies.NICHES,
    studies.MOST_ACCURATE,
    studies.RUN,
    studies.WINNER_RECIPE,
    studies.MISTAKES,
    studies.BEST,
)


@dataclass(frozen=True)
class DeviceResult:
    """What a search found for one device."""

    trials: list[Trial]  # the finalists with their second timing
    outcome: Outcome
    staged: Path  # a folder with its `best/`, `front/` and the rest, for `publish`


def finalize(trials: Sequence[Trial], runner: TrialRunner, staging: Path, notes: Notes) -> DeviceResult:
    """Choose a device's winner, score it on test, and gather the results in the new folder `staging`."""
    settings = runner.recipe.search
    work = runner.worker.context.work

    def measure(finalists: Sequence[Trial]) -> list[Profile]:
        return runner.measure([work.bundle(trial.number) for trial in finalists], final_timing_s(settings.budget))

    on_disk = {t.number for t in trials if work.bundle(t.number).exists() and work.run(t.trained_in or 0).exists()}
    choice = choose_winner(trials, settings, on_disk, measure, notes)
    winner = choice.winner
    staging.mkdir(parents=True)
    test = _stage_winner(winner, runner, staging, notes) if winner else None
    front = selection.front(choice.trials, settings.limits, settings.axes)
    gone = [trial for trial in front if not work.bundle(trial.number).exists()]
    if gone:
        notes.add(f"{len(gone)} of the front's {len(front)} bundles are not kept. Raise search.max_disk_mb for more.")
    niches = selection.elites(choice.trials, settings).values()
    for kind, kept in ((studies.FRONT, front), (studies.NICHES, niches)):
        for trial in kept:
            bundle = staging / studies.BEST if trial is winner else work.bundle(trial.number)
            if bundle.exists():
                shutil.copytree(bundle, studies.front_folder(staging, trial.number, kind))
    if usable := runner.pool.usable():
        shutil.copytree(work.run(usable[0].trial), staging / studies.MOST_ACCURATE)
    nearest = None if winner else selection.nearest_miss(choice.trials, settings.limits)
    outcome = Outcome(
        winner=winner.number if winner else None,
        nearest_miss=nearest.number if nearest else None,
        front=tuple(trial.number for trial in front),
        test=test,
    )
    return DeviceResult(choice.trials, outcome, staging)


def publish(staged: Path, folder: Path) -> None:
    """Move staged results into a study's folder, in place of any earlier ones."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in _RESULTS:
        if (folder / name).exists():
            (folder / name).rename(staged / f"old-{name}")
        if (staged / name).exists():
            (staged / name).rename(folder / name)
    shutil.rmtree(staged)


def scores_on_device(runner: TrialRunner) -> bool:
    """Whether the test split goes to the device: one is named, and it can score photos."""
    return bool(runner.recipe.search.device) and runner.link.capabilities.scores_photos


def _stage_winner(winner: Trial, runner: TrialRunner, staging: Path, notes: Notes) -> Score | None:
    """Write the winner's bundle, run and recipe. Returns its test score, if it has one."""
    context = runner.worker.context
    if winner.final_profile:
        notes.add(*(f"In the winner's final timing, {warning}." for warning in winner.final_profile.warnings))
    bundle = copy_bundle(context.work.bundle(winner.number), staging / studies.BEST)
    if stand_in := bundle.manifest.export_info.stand_in:
        notes.add(f"Val scores and gates come from {stand_in} on the host, in float, standing in for the device.")
    bundle = _with_confidence(bundle, runner.recipe, context.dataset, notes)
    test = _score_on_test(bundle, runner, staging, notes)
    if test:
        bundle = bundle.with_score("test", test)
    bundle.save()

    assert winner.trained_in is not None
    run = runs.read_run(shutil.copytree(context.work.run(winner.trained_in), staging / studies.RUN))
    recipe = run.recipe.model_copy(update={"export": candidate_recipe(runner.recipe, winner.settings).export})
    if not recipe.external.val:  # the map was for `search.transfer`, which is not saved
        recipe = recipe.changed({"external.label_map": None})
    recipe.save(run.folder / runs.RECIPE, leave_out=("search",))
    recipe.save(staging / studies.WINNER_RECIPE, leave_out=("search",))
    return test


def _with_confidence(bundle: StagedBundle, recipe: Recipe, dataset: Dataset, notes: Notes) -> StagedBundle:
    task = get_task(str(recipe.task))
    if not gives_one_label(task, dataset):
        return bundle
    try:
        field_val = read_external(recipe.external, "val", task, dataset.classes)
        if field_val is None and recipe.search.transfer:
            transfer = Transfer(recipe, task, dataset.classes)
            field_val = in_model_classes(task.view(transfer.dataset), dataset.classes)
        return fit_confidence(bundle, recipe.confidence, dataset, field_val)
    except (EdgeplantError, KeyboardInterrupt) as error:
        notes.add(f"The winner's confidence was not fitted. {error}", interrupted=isinstance(error, KeyboardInterrupt))
        return bundle


def _score_on_test(bundle: StagedBundle, runner: TrialRunner, staging: Path, notes: Notes) -> Score | None:
    """The one look at the test split."""
    dataset = runner.worker.context.dataset
    if not dataset.split("test"):
        return None
    link = runner.link if scores_on_device(runner) else None
    try:
        evaluation = retried(lambda: score_staged(bundle, dataset, "test", link))
        if mistakes := evaluation.mistakes:
            write_atomic(staging / studies.MISTAKES, mistakes_picture(mistakes))
    except DeviceError:
        raise
    except (EdgeplantError, KeyboardInterrupt) as error:
        notes.add(f"The winner was not scored on test. {error}", interrupted=isinstance(error, KeyboardInterrupt))
        return None
    if left_out := len(dataset.split("test")) - evaluation.score.images:
        notes.add(f"{left_out} test photos could not be scored.")
    return evaluation.score
