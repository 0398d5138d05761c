"""The end of a search on one device: the winner chosen, tested beside the reference, and the results gathered."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from edgeplant.data.dataset import Dataset
from edgeplant.data.model_classes import in_model_classes
from edgeplant.devices.retry import retried
from edgeplant.pipeline.export.confidence import fit_confidence, gives_one_label
from edgeplant.pipeline.export.reference_photo import write_reference_photo
from edgeplant.pipeline.export.staged import StagedBundle, copy_bundle
from edgeplant.pipeline.external import read_external
from edgeplant.report.confidence import mistakes_picture
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.profile import Profile
from edgeplant.store import run as runs
from edgeplant.store import study as studies
from edgeplant.store.recipe import Recipe, read_recipe
from edgeplant.store.search_settings import SearchSettings
from edgeplant.store.study import Outcome
from edgeplant.store.summaries import ModelSummary
from edgeplant.store.trial import Trial
from edgeplant.tasks import get_task
from edgeplant.tuning import held_out, selection
from edgeplant.tuning.advice import advice
from edgeplant.tuning.copies import Copies
from edgeplant.tuning.held_out import Tested
from edgeplant.tuning.model_summary import summarize
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.transfer import Transfer
from edgeplant.tuning.trial_runner import TrialRunner
from edgeplant.tuning.variables import candidate_recipe
from edgeplant.tuning.verdicts import speed_cost, why_lost
from edgeplant.tuning.winner import choose_winner, distinct, final_timing_s, judged

log = logging.getLogger("edgeplant")

_RESULTS = (
    studies.FRONT,
    studies.NICHES,
    studies.MOST_ACCURATE,
    studies.RUN,
    studies.WINNER_RECIPE,
    studies.MISTAKES,
    studies.REFERENCE,
    studies.FASTEST,
    studies.BEST,
)
_TITLES = {studies.BEST: "winner", studies.REFERENCE: "reference", studies.FASTEST: "fastest usable model"}


@dataclass(frozen=True)
class _Staged:
    folder: Path  # of a trial's finished bundle
    tested: Tested | None


@dataclass(frozen=True)
class DeviceResult:
    """What a search found for one device."""

    trials: list[Trial]  # the finalists with their second timing
    outcome: Outcome
    staged: Path  # a folder with its `best/`, `front/` and the rest, for `publish`


def finalize(
    trials: Sequence[Trial], runner: TrialRunner, staging: Path, notes: Notes, copies: Callable[[], Copies]
) -> DeviceResult:
    """Choose a device's winner, score it and the reference on test, and gather the results in the new `staging`.

    `copies` finds the test photos that are copies of train photos. It is called only once the choice is made.
    """
    recipe = runner.recipe
    settings = recipe.search
    work = runner.worker.context.work

    def measure(finalists: Sequence[Trial]) -> list[Profile]:
        return runner.measure([work.bundle(trial.number) for trial in finalists], final_timing_s(settings.budget))

    with_bundle = [trial for trial in trials if work.bundle(trial.number).exists()]
    on_disk = {trial.number for trial in with_bundle if work.run(trial.trained_in or 0).exists()}
    reference = _kept_reference(trials, with_bundle, notes)
    usable = selection.usable(with_bundle, settings, reference) if reference else []
    choice = choose_winner(trials, settings, on_disk, measure, notes, beside=distinct([reference, *usable[:1]]))
    winner = choice.winner
    fastest = _fastest(usable, choice.timings, settings)

    staging.mkdir(parents=True)
    staged: dict[int, _Staged] = {}
    for name, trial in ((studies.BEST, winner), (studies.REFERENCE, reference), (studies.FASTEST, fastest)):
        if trial and trial.number in staged:
            shutil.copytree(staged[trial.number].folder, staging / name)
        elif trial:
            staged[trial.number] = _stage_bundle(trial, staging / name, runner, notes, copies())
            if trial is winner:
                _stage_winner(trial, staged[trial.number].tested, runner, staging, notes)
    front = _stage_front(choice.trials, staged, runner, staging, notes)
    if weights := runner.pool.usable():
        runs.copy_run(work.run(weights[0].trial), staging / studies.MOST_ACCURATE)

    metric = study_metric(recipe, runner.worker.context.dataset)

    def summary(trial: Trial | None) -> ModelSummary | None:
        if trial is None:
            return None
        return summarize(trial, recipe, metric, choice.timings.get(trial.number), staged[trial.number].tested)

    as_judged = judged(choice.trials, settings)
    tested = staged[winner.number].tested if winner else None
    cost = None
    if winner and reference:
        gap = held_out.gap(staged[reference.number].tested, tested, metric)
        cost = speed_cost(winner, reference, as_judged, settings, metric, gap)
    nearest = None if winner else selection.nearest_miss(choice.trials, settings.limits)
    outcome = Outcome(
        winner=winner.number if winner else None,
        nearest_miss=nearest.number if nearest else None,
        front=tuple(trial.number for trial in front),
        test=tested.score if tested else None,
        reference=summary(reference),
        fastest=summary(fastest),
        winner_summary=summary(winner),
        speed_cost=cost,
        advice=tuple(advice(trials, recipe, reference, winner, runner.pool.by_trial)),
        why_lost=why_lost(as_judged, winner, settings, on_disk, choice.rejected),
    )
    return DeviceResult(choice.trials, outcome, staging)


def publish(staged: Path, folder: Path) -> None:
    """Move staged results into a study's folder, in place of any earlier ones."""
    folder.mkdir(parents=True, exist_ok=True)
    # A recipe names the study's other runs from its own folder, so it is written again in its new place.
    files = [*staged.rglob(runs.RECIPE), *staged.glob(studies.WINNER_RECIPE)]
    recipes = {folder / file.relative_to(staged): read_recipe(file) for file in files}
    for name in _RESULTS:
        if (folder / name).exists():
            (folder / name).rename(staged / f"old-{name}")
        if (staged / name).exists():
            (staged / name).rename(folder / name)
    for file, recipe in recipes.items():
        recipe.save(file, leave_out=("search",))
    shutil.rmtree(staged)


def study_metric(recipe: Recipe, dataset: Dataset) -> str:
    """The metric that the search goes by."""
    return recipe.search.metric or get_task(str(recipe.task)).main_metric(dataset)


def scores_on_device(runner: TrialRunner) -> bool:
    """Whether the test split goes to the device: one is named, and it can score photos."""
    return bool(runner.recipe.search.device) and runner.link.capabilities.scores_photos


def _kept_reference(trials: Sequence[Trial], with_bundle: Sequence[Trial], notes: Notes) -> Trial | None:
    """The reference. A study that an earlier release began may have deleted its bundle, and the next best serves."""
    best = selection.reference(trials)
    if best is None or best in with_bundle:
        return best
    kept = selection.reference(with_bundle)
    if kept and selection.points_below(kept, best) > 0:
        notes.add(f"Trial {best.number} is more accurate on val than the reference, but its bundle was deleted.")
    return kept


def _fastest(usable: Sequence[Trial], timings: Mapping[int, Profile], settings: SearchSettings) -> Trial | None:
    """The first of the usable trials, unless the final timing, which it was in, found another cheaper."""
    if not usable:
        return None
    if usable[0].number not in timings:
        return usable[0]
    timed = [replace(trial, final_profile=timings[trial.number]) for trial in usable if trial.number in timings]
    return selection.cheapest_first(timed, settings)[0]


def _stage_bundle(trial: Trial, folder: Path, runner: TrialRunner, notes: Notes, copies: Copies) -> _Staged:
    """Write a trial's bundle, with its confidence fitted and its test score."""
    context = runner.worker.context
    title = _TITLES[folder.name]
    bundle = copy_bundle(context.work.bundle(trial.number), folder)
    stand_in = bundle.manifest.export_info.stand_in
    if stand_in and folder.name == studies.BEST:
        notes.add(f"Val scores and gates come from {stand_in} on the host, in float, standing in for the device.")
    if (gate := trial.gate_result) and gate.doubt and folder.name == studies.BEST:
        notes.add(f"The winner passed its gate, but {gate.doubt}.")
    bundle = _with_confidence(bundle, title, runner.recipe, context.dataset, notes)
    tested = _score_on_test(bundle, title, runner, copies, notes)
    if tested:
        bundle = bundle.with_score("test", tested.score)
    write_reference_photo(bundle)
    bundle.save()
    return _Staged(folder, tested)


def _stage_winner(winner: Trial, tested: Tested | None, runner: TrialRunner, staging: Path, notes: Notes) -> None:
    """Write what only the winner has: its run, its recipe and the picture of its mistakes."""
    context = runner.worker.context
    if winner.final_profile:
        notes.add(*(f"In the winner's final timing, {warning}." for warning in winner.final_profile.warnings))
    if tested:
        _stage_mistakes(tested, staging, notes)
        if left_out := len(context.dataset.split("test")) - tested.score.images:
            notes.add(f"{left_out} test photos could not be scored.")

    assert winner.trained_in is not None
    runs.copy_run(context.work.run(winner.trained_in), staging / studies.RUN)
    run = runs.read_run(staging / studies.RUN)
    recipe = run.recipe.model_copy(update={"export": candidate_recipe(runner.recipe, winner.settings).export})
    if not recipe.external.val:  # the map was for `search.transfer`, which is not saved
        recipe = recipe.changed({"external.label_map": None})
    recipe.save(run.folder / runs.RECIPE, leave_out=("search",))
    recipe.save(staging / studies.WINNER_RECIPE, leave_out=("search",))


def _stage_mistakes(tested: Tested, staging: Path, notes: Notes) -> None:
    try:
        if mistakes := tested.evaluation.mistakes:
            write_atomic(staging / studies.MISTAKES, mistakes_picture(mistakes))
    except (EdgeplantError, KeyboardInterrupt) as error:
        notes.add(f"The winner's mistakes were not drawn. {error}", interrupted=isinstance(error, KeyboardInterrupt))


def _stage_front(
    trials: Sequence[Trial], staged: Mapping[int, _Staged], runner: TrialRunner, staging: Path, notes: Notes
) -> list[Trial]:
    """Copy the bundles of the front and of the niches, and return the front."""
    settings = runner.recipe.search
    work = runner.worker.context.work
    front = selection.front(trials, settings.limits, settings.axes)
    gone = [trial for trial in front if not work.bundle(trial.number).exists()]
    if gone:
        notes.add(f"{len(gone)} of the front's {len(front)} bundles are not kept. Raise search.max_disk_mb for more.")
    niches = selection.elites(trials, settings).values()
    for kind, kept in ((studies.FRONT, front), (studies.NICHES, niches)):
        for trial in kept:
            folder = studies.front_folder(staging, trial.number, kind)
            if trial.number in staged:
                shutil.copytree(staged[trial.number].folder, folder)
            elif work.bundle(trial.number).exists():
                shutil.copytree(work.bundle(trial.number), folder)
                write_reference_photo(StagedBundle.read(folder))
    return front


def _with_confidence(bundle: StagedBundle, title: str, recipe: Recipe, dataset: Dataset, notes: Notes) -> StagedBundle:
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
        notes.add(f"The {title}'s confidence was not fitted. {error}", interrupted=isinstance(error, KeyboardInterrupt))
        return bundle


def _score_on_test(
    bundle: StagedBundle, title: str, runner: TrialRunner, copies: Copies, notes: Notes
) -> Tested | None:
    """A trial's one look at the test split."""
    dataset = runner.worker.context.dataset
    if not dataset.split("test"):
        return None
    link = runner.link if scores_on_device(runner) else None
    log.info("Scoring the %s on test.", title)
    try:
        return retried(lambda: held_out.score_on_test(bundle, dataset, link, copies.names))
    except DeviceError:
        raise
    except (EdgeplantError, KeyboardInterrupt) as error:
        notes.add(f"The {title} was not scored on test. {error}", interrupted=isinstance(error, KeyboardInterrupt))
        return None
