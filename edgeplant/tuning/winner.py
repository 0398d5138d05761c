"""The final choice: the best few trials are timed again, interleaved, and the best of those wins."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from edgeplant.data.dataset import Dataset
from edgeplant.runtime.benchmark import CLOCK_UP_SECONDS, WARM_UP_CALLS
from edgeplant.runtime.engines.table import ENGINES
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.profile import Profile
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import SearchSettings
from edgeplant.store.trial import Trial
from edgeplant.tasks import get_task
from edgeplant.tuning import selection
from edgeplant.tuning.copies import copy_search_s
from edgeplant.tuning.notes import Notes
from edgeplant.tuning.variables import choices_of

log = logging.getLogger("edgeplant")

FINALISTS = 4
_START_S = 0.8  # to start one benchmark runner
_REPORT_S = 3.0
_LEAST_CALLS = 5  # that must fit in the final timing, for a trial to be timed beside the finalists
_NOT_TIMED_AGAIN = "The finalists were not timed again, so their first timings decide."

Measure = Callable[[Sequence[Trial]], list[Profile]]  # times these trials' bundles in turns


@dataclass(frozen=True)
class Choice:
    """The result of `choose_winner`."""

    winner: Trial | None  # None: no trial counts
    trials: list[Trial]  # all of them, the finalists with their second timing
    timings: dict[int, Profile]  # by trial: the second timings, of the finalists and of those timed beside them
    rejected: set[int]  # the finalists that failed their second timing


def final_timing_s(budget_s: float) -> float:
    """How long each finalist is timed again."""
    return min(5.0, max(0.5, budget_s / 400))


def finishing_s(recipe: Recipe, dataset: Dataset, trials: Sequence[Trial], decode_s: float) -> float:
    """About how long one device takes from the last of these trials to its report. `decode_s` is for one photo."""
    settings = recipe.search
    photos = len(dataset.split("test"))
    if get_task(str(recipe.task)).calibratable:
        photos += len(dataset.split("val"))  # which fit the confidence
    contenders = selection.contenders(trials, settings)
    beside = distinct([selection.reference(trials), selection.fastest_usable(trials, settings)])
    latencies_s = [_latency_s(trial) for trial in distinct([*contenders[:1], *beside])]
    scoring_s = photos * (sum(latencies_s) + decode_s * max(1, len(latencies_s)))

    finalists = {group[0].number for group in by_graph(contenders)[:FINALISTS]}
    others = [trial for trial in beside if trial.number not in finalists and _is_quick_to_time(trial, settings)]
    start_s = _START_S
    if any(ENGINES[name].accelerator for name in choices_of(settings.space or {}, recipe, "export.engine")):
        start_s += CLOCK_UP_SECONDS
    timing_s = (FINALISTS + len(others)) * (start_s + final_timing_s(settings.budget))
    timing_s += sum(WARM_UP_CALLS * _latency_s(trial) for trial in others)
    return timing_s + scoring_s + copy_search_s(dataset, settings.budget) + _REPORT_S


def choose_winner(
    trials: Sequence[Trial],
    settings: SearchSettings,
    on_disk: Collection[int],
    measure: Measure,
    notes: Notes,
    beside: Sequence[Trial] = (),
) -> Choice:
    """Choose among the trials whose run and bundle are `on_disk`. The tolerance counts from the best of all.

    A trial's first timing is short, and was taken at another moment than its rivals', so it only picks the finalists.
    If the second puts them all over a limit, or the device disagrees with their answers, the next get their turn.
    The trials `beside` are timed in turns with the finalists, to be compared with the winner. That decides nothing.
    """
    by_number = {trial.number: trial for trial in trials}
    eligible = set(on_disk)
    beside = [trial for trial in beside if _is_quick_to_time(trial, settings)]
    timings: dict[int, Profile] = {}
    rejected: set[int] = set()

    def choice(winner: Trial | None) -> Choice:
        if winner:
            _note_broken_tolerance(winner, judged(by_number.values(), settings), settings, notes)
        own = {number: trial.final_profile for number, trial in by_number.items() if trial.final_profile}
        return Choice(winner, list(by_number.values()), timings | own, rejected)

    while True:
        contenders = _eligible_contenders(judged(by_number.values(), settings), eligible, settings)
        if not contenders:
            return choice(None)
        if timed := [trial for trial in contenders if trial.final_profile]:
            return choice(timed[0])
        groups = by_graph(contenders)[:FINALISTS]
        finalists = [group[0] for group in groups]
        log.info("Timing the finalists again: trial %s.", ", ".join(str(trial.number) for trial in finalists))
        try:
            profiles = _timed_again(distinct([*finalists, *beside]), measure, notes)
        except KeyboardInterrupt:  # nothing this late may cost the whole search
            notes.add(_NOT_TIMED_AGAIN, interrupted=True)
            return choice(contenders[0])
        none_timed = not any(trial.number in profiles for trial in finalists)
        if none_timed and finalists[0].timed_in is None:  # which had passed the device's check
            notes.add(_NOT_TIMED_AGAIN)
            return choice(contenders[0])
        timings.update(profiles)
        for finalist, *same_graph in groups:
            if finalist.number in profiles:
                by_number[finalist.number] = replace(finalist, final_profile=profiles[finalist.number])
                eligible -= {trial.number for trial in same_graph}
            else:
                eligible.remove(finalist.number)
                rejected.add(finalist.number)


def distinct(trials: Iterable[Trial | None]) -> list[Trial]:
    """Each of these trials once, in order, without the Nones."""
    found: dict[int, Trial] = {}
    for trial in trials:
        if trial:
            found.setdefault(trial.number, trial)
    return list(found.values())


def by_graph(trials: Sequence[Trial]) -> list[list[Trial]]:
    """The trials in groups that share a timing, with their order kept."""
    groups: dict[int, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(_graph(trial), []).append(trial)
    return list(groups.values())


def _graph(trial: Trial) -> int:
    return trial.timed_in or trial.number


def judged(trials: Collection[Trial], settings: SearchSettings) -> list[Trial]:
    """The trials as the limits see them: a second timing that is over one holds for every trial of that graph."""
    over = {
        _graph(trial): trial.final_profile
        for trial in trials
        if trial.final_profile and selection.misses(trial, settings.limits)
    }
    return [replace(trial, final_profile=trial.final_profile or over.get(_graph(trial))) for trial in trials]


def _latency_s(trial: Trial) -> float:
    return (trial.latency_ms or 0.0) / 1000


def _is_quick_to_time(trial: Trial, settings: SearchSettings) -> bool:
    return _LEAST_CALLS * _latency_s(trial) <= final_timing_s(settings.budget)


def _eligible_contenders(trials: Sequence[Trial], eligible: Collection[int], settings: SearchSettings) -> list[Trial]:
    """Those of all the trials' contenders that can still be chosen, or if there is none, the nearest to being one."""
    if contenders := [trial for trial in selection.contenders(trials, settings) if trial.number in eligible]:
        return contenders
    left = [trial for trial in trials if trial.number in eligible]
    best = selection.best_feasible(trials, settings.limits)
    best_left = selection.best_feasible(left, settings.limits)
    if best is None or best_left is None:
        return []
    tolerance = max(0.0, settings.tolerance - selection.points_below(best_left, best))
    return selection.contenders(left, settings.model_copy(update={"tolerance": tolerance}))


def _note_broken_tolerance(winner: Trial, trials: Sequence[Trial], settings: SearchSettings, notes: Notes) -> None:
    best = selection.best_feasible(trials, settings.limits)
    if best and all(trial.number != winner.number for trial in selection.within_tolerance(trials, settings)):
        notes.add(
            f"The winner is {selection.points_below(winner, best):.1f} points below trial {best.number}, which is more "
            "than the tolerance. Every trial within it has been deleted, or failed its final timing."
        )


def _timed_again(finalists: Sequence[Trial], measure: Measure, notes: Notes) -> dict[int, Profile]:
    """The finalists' second timings, by trial. If they fail together, each is tried alone."""
    try:
        return dict(zip([trial.number for trial in finalists], measure(finalists), strict=True))
    except DeviceError:
        raise
    except EdgeplantError as error:
        if len(finalists) == 1:
            notes.add(f"Trial {finalists[0].number} failed its final timing. {error}")
            return {}
    profiles: dict[int, Profile] = {}
    for trial in finalists:
        profiles |= _timed_again([trial], measure, notes)
    return profiles
