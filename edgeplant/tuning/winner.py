"""The final choice: the best few trials are timed again, interleaved, and the best of those wins."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from edgeplant.data.dataset import Dataset
from edgeplant.runtime.errors import DeviceError, EdgeplantError
from edgeplant.runtime.profile import Profile
from edgeplant.store.recipe import Recipe
from edgeplant.store.search_settings import SearchSettings
from edgeplant.store.trial import Trial
from edgeplant.tasks import get_task
from edgeplant.tuning import selection
from edgeplant.tuning.notes import Notes

log = logging.getLogger("edgeplant")

FINALISTS = 4
_START_S = 0.8  # to start one benchmark runner
_REPORT_S = 3.0
_NOT_TIMED_AGAIN = "The finalists were not timed again, so their first timings decide."

Measure = Callable[[Sequence[Trial]], list[Profile]]  # times these trials' bundles in turns


@dataclass(frozen=True)
class Choice:
    winner: Trial | None  # None: no trial counts
    trials: list[Trial]  # all of them, the finalists with their second timing


def final_timing_s(budget_s: float) -> float:
    """How long each finalist is timed again."""
    return min(5.0, max(0.5, budget_s / 400))


def finishing_s(recipe: Recipe, dataset: Dataset, photo_s: float) -> float:
    """About how long one device takes from its last trial to its report, if its winner needs `photo_s` a photo."""
    photos = len(dataset.split("test"))
    if get_task(str(recipe.task)).calibratable:
        photos += len(dataset.split("val"))  # which fit the confidence
    return FINALISTS * (_START_S + final_timing_s(recipe.search.budget)) + photos * photo_s + _REPORT_S


def choose_winner(
    trials: Sequence[Trial], settings: SearchSettings, on_disk: Collection[int], measure: Measure, notes: Notes
) -> Choice:
    """Choose among the trials whose run and bundle are `on_disk`.

    A trial's first timing is short, and was taken at another moment than its rivals', so it only picks the finalists.
    If the second puts them all over a limit, or the device disagrees with their answers, the next get their turn.
    """
    by_number = {trial.number: trial for trial in trials}
    eligible = set(on_disk)

    def choice(winner: Trial | None) -> Choice:
        return Choice(winner, list(by_number.values()))

    while True:
        contenders = selection.contenders([t for t in by_number.values() if t.number in eligible], settings)
        if not contenders:
            return choice(None)
        if timed := [trial for trial in contenders if trial.final_profile]:
            return choice(timed[0])
        groups = _by_graph(contenders)[:FINALISTS]
        finalists = [group[0] for group in groups]
        log.info("Timing the finalists again: trial %s.", ", ".join(str(trial.number) for trial in finalists))
        try:
            profiles = _timed_again(finalists, measure, notes)
        except KeyboardInterrupt:  # nothing this late may cost the whole search
            notes.add(_NOT_TIMED_AGAIN, interrupted=True)
            return choice(contenders[0])
        if not profiles and finalists[0].timed_in is None:  # which had passed the device's check
            notes.add(_NOT_TIMED_AGAIN)
            return choice(contenders[0])
        for finalist, *same_graph in groups:
            if finalist.number in profiles:
                by_number[finalist.number] = replace(finalist, final_profile=profiles[finalist.number])
                eligible -= {trial.number for trial in same_graph}
            else:
                eligible.remove(finalist.number)


def _by_graph(trials: Sequence[Trial]) -> list[list[Trial]]:
    """The trials in groups that share a timing, with their order kept."""
    groups: dict[int, list[Trial]] = {}
    for trial in trials:
        groups.setdefault(trial.timed_in or trial.number, []).append(trial)
    return list(groups.values())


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
