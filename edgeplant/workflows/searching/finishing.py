"""The end of a search: finalists timed again, the winner tested, and what is worth keeping copied into place."""

from __future__ import annotations

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgeplant.devices.retry import retried
from edgeplant.pipeline.eval_model import open_bundle
from edgeplant.pipeline.evaluator import score_split
from edgeplant.pipeline.export.confidence import fit_confidence
from edgeplant.pipeline.external import read_external
from edgeplant.pipeline.inference import in_model_classes
from edgeplant.report.confidence import mistakes_picture
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.files import write_atomic
from edgeplant.runtime.manifest import read_manifest
from edgeplant.runtime.profile import Profile
from edgeplant.search import selection
from edgeplant.store import run as runs
from edgeplant.store import study as studies
from edgeplant.store.score import Score
from edgeplant.store.study import Outcome, Trial
from edgeplant.workflows.searching.notes import Notes
from edgeplant.workflows.searching.spaces import candidate
from edgeplant.workflows.searching.transfer import Transfer
from edgeplant.workflows.searching.trials import TrialRunner
from edgeplant.workflows.searching.workshop import Workshop

log = logging.getLogger("edgeplant")
FINALISTS = 4
_START_S, _REPORT_S = 0.8, 3.0  # to start one runner, and to write the report


def final_timing_s(budget_s: float) -> float:
    """For each finalist."""
    return min(5.0, max(0.5, budget_s / 400))


def set_reserve(workshop: Workshop, winners_ms: Sequence[float]) -> None:
    """Keep back the time that finishing takes, with a winner of about this latency on each device."""
    photos, timing_s = len(workshop.dataset.split("test")), _START_S + final_timing_s(workshop.budget.seconds)
    photos += len(workshop.dataset.split("val")) * (workshop.task.name == "classify")  # which fit the confidence
    each_s = (FINALISTS * timing_s + photos * (workshop.decode_s + ms / 1000) + _REPORT_S for ms in winners_ms)
    workshop.budget.reserve_s = sum(each_s)


def decide(trials: list[Trial], runner: TrialRunner, notes: Notes) -> Outcome:
    """One device's result. The finalists' timings are noted in `trials`."""
    settings = runner.recipe.search
    winner = choose_winner(trials, runner, notes)
    for warning in winner.final_profile.warnings if winner and winner.final_profile else ():
        notes.add(f"In the winner's final timing, {warning}.")
    if winner and (stand_in := read_manifest(runner.bundle_of(winner.number)).provenance["stand_in"]):
        notes.add(f"Val scores and gates come from {stand_in} on the host, in float, standing in for the device.")
    front = tuple(trial.number for trial in selection.front(trials, settings.limits, settings.axes))
    if gone := sum(not runner.bundle_of(number).exists() for number in front):
        notes.add(f"{gone} of the front's {len(front)} bundles are not kept. Raise search.max_disk_mb for more.")
    nearest = None if winner else selection.nearest_miss(trials, settings.limits)
    if winner:
        _fit_confidence(winner, runner, notes)
    test = score_winner(winner, runner, notes) if winner else None
    return Outcome(winner.number if winner else None, nearest.number if nearest else None, front, test)


def choose_winner(trials: list[Trial], runner: TrialRunner, notes: Notes) -> Trial | None:
    """Time the cheapest contenders again, interleaved, and note that in `trials`.

    A trial's first timing is short, and was taken at another moment than its rivals', so it only picks the finalists.
    If the second puts them all over a limit, or the device disagrees with their answers, the next get their turn.
    """
    settings, runs_of = runner.recipe.search, runner.trainings.run_of
    kept = {t.number for t in trials if runner.bundle_of(t.number).exists() and runs_of(t.trained_in or 0).exists()}
    while standing := selection.contenders([trial for trial in trials if trial.number in kept], settings):
        if timed := [trial for trial in standing if trial.final_profile]:
            return timed[0]
        graphs: dict[int, list[Trial]] = {}  # of those that share a timing, the best comes first
        for trial in standing:
            graphs.setdefault(trial.timed_in or trial.number, []).append(trial)
        finalists = [twins[0] for twins in graphs.values()][:FINALISTS]
        log.info("Timing the finalists again: trial %s.", ", ".join(str(trial.number) for trial in finalists))
        try:
            profiles = _timed_again(finalists, runner, notes)
        except KeyboardInterrupt:  # nothing this late may cost the whole search
            notes.add("The finalists were not timed again, so their first timings decide.", interrupted=True)
            return standing[0]
        if not profiles and finalists[0].timed_in is None:  # which had passed the device's check
            notes.add("The finalists were not timed again, so their first timings decide.")
            return standing[0]
        for trial, twins in zip(finalists, graphs.values(), strict=False):
            if trial.number in profiles:
                trials[trials.index(trial)] = replace(trial, final_profile=profiles[trial.number])
            kept -= {each.number for each in (twins[1:] if trial.number in profiles else [trial])}
    return None


def _timed_again(finalists: Sequence[Trial], runner: TrialRunner, notes: Notes) -> dict[int, Profile]:
    """By trial. If they fail together, each is tried alone."""
    folders = [runner.bundle_of(trial.number) for trial in finalists]
    try:
        profiles = runner.measure(folders, final_timing_s(runner.recipe.search.budget))
    except DeviceError:
        raise
    except EdgeplantError as error:
        if len(finalists) > 1:
            return {
                number: each for trial in finalists for number, each in _timed_again([trial], runner, notes).items()
            }
        notes.add(f"Trial {finalists[0].number} failed its final timing. {error}")
        return {}
    return {trial.number: profile for trial, profile in zip(finalists, profiles, strict=True)}


def _fit_confidence(winner: Trial, runner: TrialRunner, notes: Notes) -> None:
    recipe, workshop = runner.recipe, runner.workshop
    if workshop.task.name == "classify" and not workshop.dataset.multi_label:
        try:
            task, classes = workshop.task, workshop.dataset.classes
            field_val = read_external(recipe.external, "val", task, classes)
            if field_val is None and recipe.search.transfer:
                field_val = in_model_classes(task.view(Transfer(recipe, task, classes).dataset), classes)
            fit_confidence(runner.bundle_of(winner.number), recipe.confidence, workshop.dataset, field_val)
        except (EdgeplantError, KeyboardInterrupt) as error:
            notes.add(
                f"The winner's confidence was not fitted. {error}", interrupted=isinstance(error, KeyboardInterrupt)
            )


def score_winner(winner: Trial, runner: TrialRunner, notes: Notes) -> Score | None:
    """The one look at the test split."""
    dataset, bundle = runner.workshop.dataset, runner.bundle_of(winner.number)
    if not dataset.split("test"):
        return None
    link = runner.link if runner.scores_on_device else None
    try:
        evaluation = retried(lambda: score_split(open_bundle(bundle, link), dataset, "test"))
        if mistakes := evaluation.mistakes:
            write_atomic(_mistakes_of(winner, runner), mistakes_picture(mistakes))
    except DeviceError:
        raise
    except (EdgeplantError, KeyboardInterrupt) as error:
        notes.add(f"The winner was not scored on test. {error}", interrupted=isinstance(error, KeyboardInterrupt))
        return None
    if left_out := len(dataset.split("test")) - evaluation.score.images:
        notes.add(f"{left_out} test photos could not be scored.")
    return evaluation.score


def _mistakes_of(winner: Trial, runner: TrialRunner) -> Path:
    return runner.workshop.folder / f"{winner.number}-{studies.MISTAKES}"


def keep(folder: Path, trials: Sequence[Trial], outcome: Outcome, runner: TrialRunner) -> None:
    """Put the winner's bundle, run and recipe, the front and the niches in place of any earlier ones."""
    staging, settings = runner.workshop.folder / "staging", runner.recipe.search
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    niches = selection.elites(trials, settings).values() if settings.algorithm == "qd" else ()
    for kind, numbers in ((studies.FRONT, outcome.front), (studies.NICHES, [trial.number for trial in niches])):
        for number in (number for number in numbers if runner.bundle_of(number).exists()):
            shutil.copytree(runner.bundle_of(number), studies.front_folder(staging, number, kind))
    for winner in (trial for trial in trials if trial.number == outcome.winner):
        assert winner.trained_in is not None
        run = runs.read_run(shutil.copytree(runner.trainings.run_of(winner.trained_in), staging / studies.RUN))
        recipe = run.recipe.model_copy(update={"export": candidate(runner.recipe, winner.settings).export})
        recipe.save(run.folder / runs.RECIPE, leave_out=("search",))
        recipe.save(staging / studies.WINNER_RECIPE, leave_out=("search",))
        manifest = read_manifest(best := shutil.copytree(runner.bundle_of(winner.number), staging / studies.BEST))
        replace(manifest, scores=manifest.scores | ({"test": outcome.test.to_dict()} if outcome.test else {})).save(
            best
        )
        if _mistakes_of(winner, runner).exists():
            shutil.copy(_mistakes_of(winner, runner), staging / studies.MISTAKES)
    for training in runner.trainings.kept()[:1]:
        shutil.copytree(runner.trainings.run_of(training.trial), staging / studies.MOST_ACCURATE)
    folder.mkdir(parents=True, exist_ok=True)
    for name in (
        studies.FRONT,
        studies.NICHES,
        studies.MOST_ACCURATE,
        studies.RUN,
        studies.WINNER_RECIPE,
        studies.MISTAKES,
        studies.BEST,
    ):
        if (folder / name).exists():
            (folder / name).rename(staging / f"old-{name}")
        if (staging / name).exists():
            (staging / name).rename(folder / name)
    shutil.rmtree(staging)
