"""Keeping a study's disk use bounded: only what may still win, be on the front or be learned from stays."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgeplant.store.search_settings import SearchSettings
from edgeplant.store.trial import Trial
from edgeplant.tuning import selection
from edgeplant.tuning.weights_pool import WeightsPool
from edgeplant.tuning.winner import FINALISTS, by_graph
from edgeplant.tuning.work_folder import WorkFolder


@dataclass(frozen=True)
class DeviceTrials:
    """One device's trials, with the settings by which they are judged."""

    trials: Sequence[Trial]
    settings: SearchSettings


def delete_artifacts(
    work: WorkFolder,
    pool: WeightsPool,
    devices: Sequence[DeviceTrials],
    pinned: Iterable[int] = (),
    likely_parents: Iterable[int] = (),
) -> None:
    """Delete the runs and bundles that are of no more use, and past `search.max_disk_mb` the less useful too.

    The finalists, the best trial inside the limits, the bundles of the reference and of the fastest usable trial, the
    latest and the most accurate weights, and the `pinned` trainings stay whatever their size. A run keeps those that
    it started from and was taught by, without which its recipe could not be repeated.
    """
    usable = pool.usable()
    if not usable:
        return

    def runs_of(training: int | None) -> set[Path]:
        return {work.run(number) for number in pool.lineage(training)}

    def all_of(trial: Trial) -> set[Path]:
        return {work.bundle(trial.number)} | runs_of(trial.trained_in)

    kept: set[Path] = set()
    for training in (usable[0].trial, max(pool.by_trial), *pinned):
        kept |= runs_of(training)
    wanted: list[set[Path]] = []  # the most useful first; each is kept whole or not at all
    for device in devices:
        trials = device.trials
        settings = device.settings
        contenders = selection.contenders(trials, settings)
        for finalist, *_ in by_graph(contenders)[:FINALISTS]:
            kept |= all_of(finalist)
        if best := selection.best_feasible(trials, settings.limits):  # the last to fall out of the tolerance
            kept |= all_of(best)
        wanted += [all_of(trial) for trial in selection.possible_winners(trials, settings)]
        fastest = selection.possible_fastest(trials, settings)
        kept |= {work.bundle(trial.number) for trial in (*selection.possible_references(trials), *fastest[:1])}
        wanted += [{work.bundle(trial.number)} for trial in fastest]
        front = selection.front(trials, settings.limits, settings.axes)
        promising = [trial for trial in trials if selection.is_promising(trial, trials, settings)]
        wanted += [{work.bundle(trial.number)} for trial in (*front, *selection.elites(trials, settings).values())]
        wanted += [all_of(trial) for trial in (*front, *contenders, *selection.feasible(promising, settings.limits))]
        wanted += [runs_of(trial.trained_in) for trial in promising]
    wanted += [runs_of(training) for training in likely_parents]

    sizes = {path: _size_bytes(path) for path in work.artifacts()}
    room = 1e6 * pool.recipe.search.max_disk_mb - sum(sizes.get(path, 0) for path in kept)
    for paths in wanted:
        more = sum(sizes.get(path, 0) for path in paths - kept)
        if more <= room:
            kept |= paths
            room -= more
    for path in sizes.keys() - kept:
        _delete(path)


def _delete(folder: Path) -> None:
    """Rename it first, so that a kill leaves no run or bundle half there."""
    gone = folder.with_name("gone")
    shutil.rmtree(gone, ignore_errors=True)
    shutil.rmtree(folder.rename(gone))


def _size_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))
